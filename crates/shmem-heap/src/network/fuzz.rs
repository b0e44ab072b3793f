//! What ranks on other hosts send, for the fuzzer.

use std::sync::{Arc, LazyLock};

use xlane_core::Rank;
use xlane_core::fuzz::Parser;
use xlane_device::host::HostMemory;

use super::memory::{Request, Server, Spot};
use super::news::{News, Newsroom};
use super::{encode, nothing};
use crate::atomic::Update;
use crate::control::Control;
use crate::hosts::{Hosts, Locality};
use crate::team::Entry;

/// Requests, which are carried out on a heap, and news, which is written on desks.
pub const PARSERS: &[Parser] = &[
    Parser { check: carry_out, seeds: sound_requests },
    Parser { check: take_in, seeds: sound_news },
];

const ME: Rank = Rank(0);
const FAR: Rank = Rank(1);
const HEAP_BYTES: u64 = 256;
/// An open team has this word on its seat.
const TEAM: u64 = 1 << 63 | 1;

static CONTROL: LazyLock<Arc<Control>> = LazyLock::new(|| {
    let file = Control::create(2).unwrap();
    let control = Control::map(file.export().unwrap(), 2).unwrap();
    Entry::Seat { seat: 0, word: TEAM }.write_on(&control.desk(ME).roll);
    Arc::new(control)
});

fn carry_out(request: &[u8]) {
    let heap = Arc::new(HostMemory::from_buffer(vec![0_u8; HEAP_BYTES as usize]));
    let (shares, bell) = (&[Some(heap), None], &CONTROL.desk(ME).data_bell.0);
    let answer = Server { shares, bell }.carry_out(request);
    assert!(answer.unwrap_or_default().len() as u64 <= HEAP_BYTES);
}

fn sound_requests() -> Vec<Vec<u8>> {
    let word = Spot { segment: 0, offset: 16, bytes: 8 };
    let put = Request::Put { to: word, signal: Some((word, Update::Add(1))) };
    let requests = [put, Request::Get(word), Request::Update(word, Update::CompareSwap(0, 1))];
    requests.iter().map(|request| encode(request, b"eight by"[..].into())).collect()
}

fn take_in(news: &[u8]) {
    let localities = ["here", "there"].map(|name| Locality::here(name.into(), true).unwrap());
    let newsroom = Newsroom::new(ME, 2, &Hosts::new(ME, localities.iter()), CONTROL.clone());
    let _ = newsroom.take_in(news);
    let own_seat = CONTROL.desk(ME).roll.seats[0].load(std::sync::atomic::Ordering::Relaxed);
    assert!(own_seat == TEAM && !newsroom.has_left(ME), "a far rank has spoken for this one");
}

fn sound_news() -> Vec<Vec<u8>> {
    let letter = xlane_net::fuzz::encode(&(TEAM - 1, 3_usize, 1_u64, [2_u64; 7]));
    let post = News::Post { letter: postcard::from_bytes(&letter).unwrap(), relays_seat: 0 };
    let [seat, loss] = [Entry::Seat { seat: 3, word: TEAM }, Entry::Mourned(ME)].map(News::Roll);
    let news = [post, seat, loss, News::Farewell];
    let staged =
        |news: &News| if let News::Post { .. } = news { b"staged"[..].into() } else { nothing() };
    news.iter().map(|news| encode(&(FAR, news), staged(news))).collect()
}

//! What a stranger or a peer can send, for the fuzzer.

use std::fmt::{Debug, Display};
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::str::FromStr;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use xlane_core::fuzz::Parser;
use xlane_core::{Deadline, Error, ErrorKind, Rank};

use crate::handshake::{Handshake, Role};
use crate::rendezvous::UniqueId;
use crate::rendezvous::wire::{Hello, Reply, Request};
use crate::{Address, Connection, Secret};

/// What a socket takes with nobody reading.
const SOCKET_BYTES: usize = 16 << 10;

/// The handshake, the rendezvous, and addresses and ids as text.
pub const PARSERS: &[Parser] = &[
    Parser { check: shake_hands, seeds: hellos },
    Parser { check: rendezvous, seeds: rendezvous_frames },
    Parser { check: names, seeds: sound_names },
];

/// `value`, as it is in a frame.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).unwrap()
}

/// The values that `bytes` start with, each of which must survive being sent on.
pub fn values<T: Serialize + DeserializeOwned>(mut bytes: &[u8]) -> impl Iterator<Item = T> {
    std::iter::from_fn(move || {
        let value;
        (value, bytes) = postcard::take_from_bytes(bytes).ok()?;
        assert_survives(&value);
        Some(value)
    })
}

fn assert_survives<T: Serialize + DeserializeOwned>(value: &T) {
    let sent = encode(value);
    assert_eq!(encode(&postcard::from_bytes::<T>(&sent).unwrap()), sent);
}

/// A socket whose other end, which comes second, has sent `bytes` and no more.
fn fed(bytes: &[u8]) -> (UnixStream, UnixStream) {
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    theirs.write_all(&bytes[..bytes.len().min(SOCKET_BYTES)]).unwrap();
    theirs.shutdown(Shutdown::Write).unwrap();
    (ours, theirs)
}

fn soon() -> Deadline {
    Deadline::after(Duration::from_secs(60))
}

/// Plays `role` to an end that says `bytes`, and gives all that it answered.
fn answer(role: Role, bytes: &[u8]) -> Vec<u8> {
    let ((ours, mut theirs), secret) = (fed(bytes), &Secret::new("fuzz").unwrap());
    let handshake = Handshake { socket: ours.as_fd(), secret, local: true, deadline: soon() };
    let refusal = handshake.run(role).expect_err("a stranger has passed");
    assert_ne!(refusal.kind(), ErrorKind::Timeout);
    ours.shutdown(Shutdown::Write).unwrap();
    let mut said = Vec::new();
    theirs.read_to_end(&mut said).unwrap();
    said
}

fn shake_hands(bytes: &[u8]) {
    const HELLO_BYTES: usize = 45;
    answer(Role::Client, bytes);
    let mut after_hello = answer(Role::Server, bytes).into_iter().skip(HELLO_BYTES);
    assert!(after_hello.all(|byte| byte == 0), "a stranger was given a proof");
}

fn hellos() -> Vec<Vec<u8>> {
    let hello = answer(Role::Client, &[]);
    vec![answer(Role::Client, &hello), hello]
}

fn rendezvous(bytes: &[u8]) {
    fn receive_all<T: Serialize + DeserializeOwned>(bytes: &[u8]) {
        let mut connection = Connection::new(fed(bytes).0.into(), true);
        while let Ok(value) = connection.receive::<T>(soon()) {
            assert_survives(&value);
        }
    }
    match bytes {
        [0, frames @ ..] => receive_all::<Hello>(frames),
        [1, frames @ ..] => receive_all::<Request>(frames),
        [_, frames @ ..] => receive_all::<Reply>(frames),
        [] => {}
    }
}

fn rendezvous_frames() -> Vec<Vec<u8>> {
    let hello = encode(&Hello { meeting: u128::MAX, rank: Rank(1), ranks: 2 });
    let requests = [Request::Gather(vec![7; 3]), Request::Descriptor { root: Rank(0) }];
    let replies = [Reply::Parts(vec![vec![7]; 2]), Reply::Failed(Error::new(ErrorKind::Io, "no"))];
    let kinds =
        [vec![hello], requests.iter().map(encode).collect(), replies.iter().map(encode).collect()];
    let frame = |value: Vec<u8>| [(value.len() as u32).to_le_bytes().into(), value].concat();
    let stream = |(kind, values): (u8, Vec<Vec<u8>>)| {
        [kind].into_iter().chain(values.into_iter().flat_map(frame)).collect()
    };
    (0..).zip(kinds).map(stream).collect()
}

fn names(bytes: &[u8]) {
    fn assert_reads_as_printed<T: FromStr<Err = Error> + Display + Debug + PartialEq>(name: T) {
        assert_eq!(name.to_string().parse(), Ok(name));
    }
    let text = String::from_utf8_lossy(bytes);
    let advertised = Address::advertised(([127, 0, 0, 1], 9).into(), Some(&text));
    text.parse::<Address>().into_iter().chain(advertised).for_each(assert_reads_as_printed);
    text.parse::<UniqueId>().into_iter().for_each(assert_reads_as_printed);
}

fn sound_names() -> Vec<Vec<u8>> {
    let addresses = ["127.0.0.1:7000", "[fe80::1%eth0]:1", "prefill-0.local:65535"];
    let id = |address: &str| UniqueId::generate_at(address.parse().unwrap()).unwrap().to_string();
    addresses.iter().flat_map(|&address| [address.into(), id(address).into()]).collect()
}

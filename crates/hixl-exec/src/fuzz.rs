//! What engines say to each other, for the fuzzer.

use std::time::Duration;

use xlane_core::fuzz::Parser;
use xlane_core::{CopyRange, Error, ErrorKind, Importer, Priority, Result};
use xlane_net::fuzz::{encode, values};
use zerocopy::{FromBytes, IntoBytes};

use crate::memory::{Bounds, Key};
use crate::plan::{CHUNK_PIECES, Chunk, Cursor, Plan};
use crate::wire::*;
use crate::{Access, Path, Transport};

/// Frames, chunks, tickets, and what a connection starts with.
pub const PARSERS: &[Parser] = &[
    Parser { check: frames, seeds: sound_frames },
    Parser { check: chunk, seeds: sound_chunks },
    Parser { check: ticket, seeds: || vec![offer().to_ticket()] },
    Parser { check: |bytes| values::<Join>(bytes).for_each(drop), seeds: sound_joins },
    Parser { check: greeting, seeds: || vec![encode(&Greeting::ours())] },
];

const KEY: Key = Key { slot: 1, generation: 2 };
const PLACE: Place = Place { address: 1 << 40, offset: 64, home: Home::Pool(3) };
const RANGES: [CopyRange; 3] = [
    CopyRange { src: 0, dst: 100, len: 8 },
    CopyRange { src: 8, dst: 108, len: 8 },
    CopyRange { src: 110, dst: 4, len: 40 },
];

fn grant() -> Bounds {
    Bounds { granted: Some([0..64, 100..200].into_iter().collect()), ..Bounds::whole("kv", 256) }
}

fn offer() -> Offer {
    Offer { life: 7 << 100, key: KEY, access: Access::READ_WRITE, place: PLACE, bounds: grant() }
}

/// The plan of a piece list, which must keep within the bounds that admitted it.
fn admit(ranges: &[u8], src: &Bounds, dst: &Bounds) -> Result<Plan> {
    let plan = Plan::new(decode_ranges(ranges)?, src, dst)?;
    assert_eq!(plan.bytes(), decode_ranges(ranges)?.map(|range| range.len).sum());
    for range in plan.ranges() {
        for (bounds, start) in [(src, range.src), (dst, range.dst)] {
            let (end, all) = (start + range.len, 0..bounds.size);
            let allowed =
                bounds.granted.as_ref().map_or(std::slice::from_ref(&all), |it| it.ranges());
            assert!(
                end <= bounds.size && allowed.iter().any(|it| it.start <= start && end <= it.end)
            );
        }
    }
    Ok(plan)
}

fn frames(mut bytes: &[u8]) {
    while let Some(encoded) = Frame::needed(bytes).ok().and_then(|len| bytes.split_off(..len)) {
        let Ok(frame) = Frame::decode(encoded) else { continue };
        let mut again = Vec::new();
        frame.encode(&mut again);
        assert_eq!(Frame::decode(&again).as_ref(), Ok(&frame));
        let _ = match frame {
            Frame::Read { head, .. } => admit(head.ranges, &grant(), &Bounds::peers(u64::MAX)),
            Frame::Write { head, source, .. } => {
                admit(head.ranges, &Bounds::peers(source.size), &grant())
            }
            Frame::Found { offer: Ok(offer), .. } => {
                admit(RANGES.as_bytes(), &offer.bounds, &grant())
            }
            _ => continue,
        };
    }
}

fn sound_frames() -> Vec<Vec<u8>> {
    let (id, ranges, bytes) = (2, RANGES.as_bytes(), &b"bytes"[..]);
    let head = Head { id, priority: Priority::Bulk, key: KEY, pieces: 3, ranges };
    let source = Source { place: PLACE, size: 256, region: KEY, write: KEY };
    let frames = [
        Frame::Lookup { id, name: "kv" },
        Frame::Found { id, offer: Ok(offer()) },
        Frame::Read { head, inline: true },
        Frame::Write { head, source, inline: Some(bytes), notification: Some(bytes) },
        Frame::More { id, ranges },
        Frame::Answer { id, verdict: Ok(Path::Ring) },
        Frame::Vouch { id, verdict: Err(Error::new(ErrorKind::Revoked, "closed")) },
        Frame::Fence { link: 5 << 100, id: Some(id) },
        Frame::Credit { queue: Queue::Channel(128), bytes: 4096 },
        Frame::Borrow(Borrow { region: KEY, pledge: KEY, backend: "cuda", importer: Importer(9) }),
        Frame::Lent { region: KEY, pledge: KEY, export: Ok(bytes.into()) },
        Frame::Expose { id, address: 1 << 40, key: bytes },
        Frame::Call { id, tag: 130, payload: bytes },
        Frame::Sample { id },
    ];
    let stream = |frame: Frame<'_>| {
        let mut stream = Vec::new();
        [frame, Frame::Heartbeat].iter().for_each(|frame| frame.encode(&mut stream));
        stream
    };
    frames.map(stream).into()
}

/// A chunk's header, and then the piece list of its transfer.
fn chunk(bytes: &[u8]) {
    let Ok((header, ranges)) = ChunkHeader::read_from_prefix(bytes) else { return };
    let Ok(plan) = admit(ranges, &Bounds::peers(u64::MAX), &grant()) else { return };
    let start = Cursor { piece: header.piece as usize, offset: header.offset };
    let chunk = Chunk { start, len: header.len.into() };
    if plan.check(chunk).is_ok() {
        let parts = plan.ranges_of(chunk);
        assert!(parts.clone().count() <= CHUNK_PIECES);
        assert!(parts.clone().all(|part| grant().allow(part.dst, part.len)));
        assert_eq!(parts.map(|part| part.len).sum::<u64>(), chunk.len);
    }
}

fn sound_chunks() -> Vec<Vec<u8>> {
    let header = ChunkHeader { id: 2, offset: 3, piece: 0, len: 30, padding: [0; _] };
    vec![[header.as_bytes(), RANGES.as_bytes()].concat()]
}

fn ticket(bytes: &[u8]) {
    if let Ok(offer) = Offer::from_ticket(bytes) {
        let _ = admit(RANGES.as_bytes(), &offer.bounds, &offer.bounds);
        assert_eq!(Offer::from_ticket(&offer.to_ticket()), Ok(offer));
    }
}

fn greeting(bytes: &[u8]) {
    for refusal in values::<Greeting>(bytes).filter_map(|greeting| greeting.check().err()) {
        assert!(!refusal.to_string().contains(char::is_control), "{refusal:?}");
    }
}

fn sound_joins() -> Vec<Vec<u8>> {
    let (address, peer_timeout) = ("[::1]:7000".parse().unwrap(), Duration::from_secs(10));
    let (transport, boot) = (Transport::Auto, "boot".into());
    let card = Card { life: 7, address, transport, peer_timeout, life_address: 8, boot };
    let joins =
        [Join::Link { id: 5, card, key: KEY, streams: 2 }, Join::Stream { link: 5, index: 1 }];
    joins.iter().map(encode).collect()
}

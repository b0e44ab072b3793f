//! The messages between two clusters. `docs/kv-cache.md` describes the format.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use hixl_exec::Path;
use serde::{Deserialize, Serialize};
use xlane_core::{ErrorKind, Priority};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::error::ensure;
use crate::layout::{Extent, Place, Window};
use crate::{CacheId, ClusterId, Error, Fault, Key, Operation, RegionRange, Result, Role};

pub(crate) const VERSION: u32 = 1;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Header {
    exchange: U64,
    version: U32,
    body_bytes: U32,
    blocks: U32,
}

const HEADER_BYTES: usize = size_of::<Header>();
const _: () = assert!(HEADER_BYTES == 20);

/// A request or a question, by the number that its asker gave it. Both ends of a link ask, so
/// each message also says which end that was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Exchange {
    Ours(u64),
    Theirs(u64),
}

impl Exchange {
    /// For the messages that concern the link itself.
    pub(crate) const LINK: Self = Self::Ours(0);

    fn sent(self) -> u64 {
        match self {
            Self::Ours(number) => number << 1 | 1,
            Self::Theirs(number) => number << 1,
        }
    }

    fn received(word: u64) -> Self {
        if word & 1 == 1 { Self::Theirs(word >> 1) } else { Self::Ours(word >> 1) }
    }
}

// Variants and fields cross the wire by position. `End` stays first in every version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Body {
    /// Its sender's last word on an exchange. It is never answered.
    End(Result<Option<Path>>),
    Hello(Card),
    Role(Role),
    Request(Request),
    /// The destination of a push has passed it.
    Accept(Extent),
    Source(Source),
    /// Layers that may now be read, counted from the first that moves.
    Ready(Range<u32>),
    Ask(Ask),
}

/// Who a cluster is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Card {
    pub(crate) id: ClusterId,
    pub(crate) role: Role,
    /// Differs after a restart.
    pub(crate) life: u64,
    pub(crate) address: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Request {
    pub(crate) operation: Operation,
    pub(crate) target: Target,
    pub(crate) window: Window,
    pub(crate) terms: Terms,
    /// The asker's own end.
    pub(crate) extent: Extent,
}

/// The end of a request that its answerer owns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Target {
    /// The message's blocks: of a paged cache, or else one batch index.
    Cache {
        id: CacheId,
        paged: bool,
    },
    Key(Key),
    Ranges(Vec<RegionRange>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub(crate) timeout: Duration,
    pub(crate) priority: Priority,
    pub(crate) reshard: bool,
    pub(crate) by_layer: bool,
    pub(crate) keep_lease: bool,
}

/// Where the data lies, in the message's blocks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Source {
    pub(crate) extent: Extent,
    pub(crate) places: Arc<[Place]>,
    /// One for each region, and empty for those that the request does not touch.
    pub(crate) tickets: Vec<Ticket>,
    /// Whether every layer may be read now.
    pub(crate) ready: bool,
}

pub(crate) type Ticket = Vec<u8>;

/// A question that one `End` answers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Ask {
    Check,
    Renew(Key),
    Release(Key),
    Unlink { force: bool },
}

#[derive(Debug, PartialEq)]
pub(crate) struct Message {
    pub(crate) exchange: Exchange,
    pub(crate) body: Body,
    pub(crate) blocks: Arc<[u32]>,
}

/// What can be told of a message that cannot be read.
#[derive(Debug)]
pub(crate) struct Damaged {
    pub(crate) exchange: Exchange,
    pub(crate) error: Error,
    /// Answering an `End` could start an endless exchange of complaints.
    pub(crate) is_end: bool,
}

pub(crate) fn encode(exchange: Exchange, body: &Body, blocks: &[u32]) -> Vec<u8> {
    let mut bytes = postcard::to_extend(body, vec![0; HEADER_BYTES]).expect("a Vec has room");
    let header = Header {
        exchange: exchange.sent().into(),
        version: VERSION.into(),
        body_bytes: ((bytes.len() - HEADER_BYTES) as u32).into(),
        blocks: (blocks.len() as u32).into(),
    };
    bytes[..HEADER_BYTES].copy_from_slice(header.as_bytes());
    bytes.extend(blocks.iter().flat_map(|block| block.to_le_bytes()));
    bytes
}

pub(crate) fn decode(bytes: &[u8]) -> Result<Message, Damaged> {
    let exchange = Exchange::received(bytes.first_chunk().copied().map_or(0, u64::from_le_bytes));
    match decode_parts(bytes) {
        Ok((body, blocks)) => Ok(Message { exchange, body, blocks }),
        Err(error) => Err(Damaged { exchange, error, is_end: bytes.get(HEADER_BYTES) == Some(&0) }),
    }
}

fn decode_parts(bytes: &[u8]) -> Result<(Body, Arc<[u32]>)> {
    let short = |part: &str| {
        Fault::ShortRequest
            .error(format_args!("a message of {} bytes ends in its {part}", bytes.len()))
    };
    let (header, rest) = Header::ref_from_prefix(bytes).map_err(|_| short("header"))?;
    if header.version != VERSION {
        let (ours, theirs) = (VERSION.into(), header.version.get().into());
        return Err(xlane_core::Error::version_mismatch("the cache protocol", ours, theirs).into());
    }
    let (body, list) =
        rest.split_at_checked(header.body_bytes.get() as usize).ok_or_else(|| short("body"))?;
    let count = header.blocks.get() as usize;
    ensure!(
        list.len() == count * size_of::<u32>(),
        SlotCount,
        "a message counts {count} blocks, of 4 bytes each, and has {} bytes for them",
        list.len()
    );
    let body = postcard::from_bytes(body).map_err(|cause| match cause {
        postcard::Error::DeserializeUnexpectedEnd => short("body"),
        _ => Error::new(ErrorKind::Protocol, format_args!("cannot read a message: {cause}")),
    })?;
    Ok((body, list.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::Basis;
    use crate::{CacheSpec, DType, Order, Strides, Tensor};

    /// A change that fails these tests needs a new [`VERSION`].
    #[track_caller]
    fn assert_pinned(body: Body, expected: &[&[u8]]) {
        let bytes = encode(Exchange::Ours(1), &body, &[]);
        assert_eq!(bytes[HEADER_BYTES..], expected.concat());
        assert_eq!(decode(&bytes).unwrap().body, body);
    }

    #[test]
    fn the_frame_is_pinned() {
        let bytes = encode(Exchange::Ours(0x81), &Body::Ready(1..300), &[5, 0x0102]);
        let header = [[3, 1, 0, 0], [0; 4], [1, 0, 0, 0], [4, 0, 0, 0], [2, 0, 0, 0]];
        let (body, blocks) = ([6, 1, 0xac, 2], [5, 0, 0, 0, 2, 1, 0, 0]);
        assert_eq!(bytes, [header.as_flattened(), &body, &blocks].concat());
        let Message { exchange, blocks, .. } = decode(&bytes).unwrap();
        assert_eq!((exchange, &*blocks), (Exchange::Theirs(0x81), &[5, 0x0102][..]));
    }

    #[test]
    fn the_short_messages_are_pinned() {
        let card = Card { id: ClusterId(7), role: Role::Decoder, life: 9, address: "h:1".into() };
        assert_pinned(Body::End(Ok(Some(Path::Tcp))), &[&[0, 0, 1, 4]]);
        assert_pinned(Body::End(Err(Fault::Expired.error("no"))), &[&[0, 1, 1, 4, 5, 2], b"no"]);
        assert_pinned(Body::Hello(card), &[&[1, 7, 1, 9, 3], b"h:1"]);
        assert_pinned(Body::Role(Role::Mix), &[&[2, 2]]);
        assert_pinned(Body::Ask(Ask::Check), &[&[7, 0]]);
        assert_pinned(Body::Ask(Ask::Renew(Key::request("k"))), &[&[7, 1], b"\x01k\x00"]);
        assert_pinned(
            Body::Ask(Ask::Release(Key::prefix("k", "m"))),
            &[&[7, 2], b"\x01k\x01\x01m"],
        );
        assert_pinned(Body::Ask(Ask::Unlink { force: true }), &[&[7, 3, 1]]);
    }

    #[test]
    fn the_messages_of_a_transfer_are_pinned() {
        let spec = CacheSpec::paged(3, [Tensor::new(DType::BF16, 8, 64)], 100, 16);
        let spec = spec.order(Order::HeadMajor).shard(1, 4);
        let extent =
            Extent { spec, tokens: 5..32, basis: Basis::Caller, layers: 0..2, layers_stated: true };
        let extent_bytes = &[3, 1, 11, 8, 64, 100, 16, 1, 1, 1, 4, 5, 32, 2, 0, 2, 1];
        assert_pinned(Body::Accept(extent.clone()), &[&[4], extent_bytes]);

        let places = [Place { region: 0, offset: 6, strides: Strides::new(9, 8, 7) }].into();
        let source =
            Source { extent: extent.clone(), places, tickets: vec![vec![42]], ready: true };
        assert_pinned(
            Body::Source(source),
            &[&[5], extent_bytes, &[1, 0, 6, 9, 8, 7, 1, 1, 42, 1]],
        );

        let (timeout, priority) = (Duration::new(30, 5), Priority::Urgent);
        let terms = Terms { timeout, priority, reshard: true, by_layer: false, keep_lease: true };
        for (target, target_bytes) in [
            (Target::Cache { id: CacheId(9), paged: true }, &[0, 9, 1][..]),
            (Target::Key(Key::request("k")), &[1, 1, b'k', 0]),
            (Target::Ranges(vec![RegionRange::new("r", 3, 4)]), &[2, 1, 1, b'r', 3, 4]),
        ] {
            let (window, extent) = (Window { tokens: None, layers: Some(1..3) }, extent.clone());
            let request = Request { operation: Operation::Push, target, window, terms, extent };
            let (window_bytes, terms_bytes) = (&[0, 1, 1, 3], &[30, 5, 1, 1, 0, 1]);
            let expected = [&[3, 1], target_bytes, window_bytes, terms_bytes, extent_bytes];
            assert_pinned(Body::Request(request), &expected);
        }
    }
}

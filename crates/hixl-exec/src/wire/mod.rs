//! Everything that engines say to each other. Any change here needs a new [`VERSION`].

use std::time::Duration;

use serde::{Deserialize, Serialize};
use xlane_core::{CopyRange, Error, ErrorKind, Importer, Priority, Result, limits};
use xlane_net::Address;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::memory::{Bounds, Key};
use crate::{Access, Path, Transport};

/// The version of the frames, of tickets and of the shared pages.
pub(crate) const VERSION: u64 = 4;
/// The most pieces in a frame. Longer lists are cut up, so that other frames can pass them.
pub(crate) const FRAME_PIECES: usize = 2048;
/// The longest frame: a message, with room for the request that it may be attached to.
const FRAME_BYTES: limits::Limit =
    limits::Limit::new(limits::MESSAGE_BYTES.max() + (128 << 10), "bytes in a frame");

/// One life of one engine. It is random, so a restart never reuses it.
pub(crate) type Life = u128;
/// The random name of one end of a link. See [`far_end`].
pub(crate) type LinkId = u128;
/// A request's number on its link: even from the end that dialled, odd from the other.
pub(crate) type RequestId = u64;
/// The number of one of the [fabric](crate::fabric) servers that an end of a link starts in turn.
pub(crate) type Epoch = u64;

/// The first frame on every connection. Its shape must outlast any [`VERSION`].
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Greeting {
    version: u64,
    pub(crate) release: String,
}

impl Greeting {
    pub(crate) fn ours() -> Self {
        Self { version: VERSION, release: env!("CARGO_PKG_VERSION").into() }
    }

    pub(crate) fn check(&self) -> Result<()> {
        check_version("the transfer protocol", self.version).map_err(|why| {
            let (theirs, ours) = (self.release.escape_debug(), Self::ours().release);
            why.context(format_args!("xlane {theirs} there and {ours} here"))
        })
    }
}

/// Who an engine is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Card {
    pub(crate) life: Life,
    pub(crate) address: Address,
    pub(crate) transport: Transport,
    pub(crate) peer_timeout: Duration,
    /// Where the engine's life can be read in its own address space.
    pub(crate) life_address: u64,
    /// The same for all the processes and containers of one kernel.
    pub(crate) boot: String,
}

/// What a new connection is for.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Join {
    /// The first connection of a link. Over TCP, `streams` pairs of others will follow.
    Link {
        id: LinkId,
        card: Card,
        key: Key,
        streams: u8,
    },
    Stream {
        link: LinkId,
        index: u8,
    },
}

/// Where memory is, for a receiver on the same host.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Place {
    pub(crate) address: u64,
    /// How far that is into the allocation.
    pub(crate) offset: u64,
    pub(crate) home: Home,
}

/// What kind of allocation a [`Place`] is in.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Home {
    Caller,
    /// The pool with this number.
    Pool(u64),
    /// Device memory, which the region with this key owns.
    Device(Key),
}

impl Place {
    pub(crate) fn pool(self) -> Option<u64> {
        if let Home::Pool(pool) = self.home { Some(pool) } else { None }
    }
}

/// A request for the means to import a region's device memory.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Borrow<'a> {
    pub(crate) region: Key,
    /// The borrower's word, which it revokes once it has closed the import.
    pub(crate) pledge: Key,
    pub(crate) backend: &'a str,
    pub(crate) importer: Importer,
}

/// A region or grant, as its owner describes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Offer {
    pub(crate) life: Life,
    pub(crate) key: Key,
    pub(crate) access: Access,
    pub(crate) place: Place,
    pub(crate) bounds: Bounds,
}

/// Which of an engine's queues a payload is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Queue {
    Notifications,
    Channel(u8),
}

/// The source of a write. It is good only while both of its keys are.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Source {
    pub(crate) place: Place,
    pub(crate) size: u64,
    pub(crate) region: Key,
    pub(crate) write: Key,
}

/// What every request for data begins with.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Head<'a> {
    pub(crate) id: RequestId,
    pub(crate) priority: Priority,
    /// The receiver's region or grant.
    pub(crate) key: Key,
    /// How many pieces there are in all. Those not in `ranges` follow in [`Frame::More`].
    pub(crate) pieces: u32,
    #[serde(borrow, with = "serde_bytes")]
    pub(crate) ranges: &'a [u8],
}

/// What travels on a link's control pipe, each after a little-endian `u32` length.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Frame<'a> {
    Heartbeat,
    Goodbye,
    /// Asks for a region by name. Answered by `Found`.
    Lookup {
        id: RequestId,
        name: &'a str,
    },
    /// Asks for the pool that a grant is in. Answered by `Found`, with the region that owns the
    /// pool, since the grant's own ranges might not fit in a frame.
    Redeem {
        id: RequestId,
        key: Key,
    },
    Found {
        id: RequestId,
        offer: Result<Offer>,
    },
    /// Asks for bytes: in `Data` if `inline`, else on the lanes. A failure comes as `Answer`.
    Read {
        #[serde(borrow)]
        head: Head<'a>,
        inline: bool,
    },
    /// Asks the receiver to fetch bytes, unless they are `inline`. Always answered by `Answer`.
    Write {
        #[serde(borrow)]
        head: Head<'a>,
        source: Source,
        #[serde(borrow, with = "serde_bytes")]
        inline: Option<&'a [u8]>,
        #[serde(borrow, with = "serde_bytes")]
        notification: Option<&'a [u8]>,
    },
    More {
        id: RequestId,
        #[serde(with = "serde_bytes")]
        ranges: &'a [u8],
    },
    /// The write is accepted, and its bytes are wanted on the lanes.
    Go {
        id: RequestId,
    },
    Data {
        id: RequestId,
        #[serde(with = "serde_bytes")]
        bytes: &'a [u8],
    },
    /// A notification on its own or, with no payload, a ping. Answered by `Answer`.
    Notify {
        id: RequestId,
        #[serde(borrow, with = "serde_bytes")]
        payload: Option<&'a [u8]>,
    },
    Answer {
        id: RequestId,
        verdict: Result<Path>,
    },
    /// The sender has given up its request.
    Abort {
        id: RequestId,
    },
    /// The sender has given up a write on another link, or with no `id` that whole link.
    Fence {
        link: LinkId,
        id: Option<RequestId>,
    },
    Message {
        tag: u8,
        #[serde(with = "serde_bytes")]
        payload: &'a [u8],
    },
    /// The receiver may send this much more to the queue.
    Credit {
        queue: Queue,
        bytes: u64,
    },
    /// The pool is closed, and should be unmapped.
    Unshare {
        pool: u64,
    },
    /// Answered by `Lent`, or by `Recall` if the region has closed.
    Borrow(#[serde(borrow)] Borrow<'a>),
    Lent {
        region: Key,
        pledge: Key,
        export: Result<Vec<u8>>,
    },
    /// The region is closed, and its memory cannot be freed until the import is.
    Recall {
        region: Key,
    },
    /// How to reach the sender's server on the fabric or, with nothing, that it has stopped.
    Serving {
        epoch: Epoch,
        #[serde(borrow, with = "serde_bytes")]
        server: Option<&'a [u8]>,
    },
    /// The sender has closed a client in mid-get, and needs a new server.
    Lost {
        epoch: Epoch,
    },
    /// The source of a request may be got. Its offsets count from `address`.
    Expose {
        id: RequestId,
        address: u64,
        #[serde(with = "serde_bytes")]
        key: &'a [u8],
    },
    /// Every get of the request has completed. Answered by `Vouch`, or by the request's failure.
    Taken {
        id: RequestId,
    },
    /// The source was still live after `Taken`. A failure may come at any time.
    Vouch {
        id: RequestId,
        verdict: Result<()>,
    },
    /// A message for the channel's handler. Answered by `Reply`.
    Call {
        id: RequestId,
        tag: u8,
        #[serde(with = "serde_bytes")]
        payload: &'a [u8],
    },
    Reply {
        id: RequestId,
        #[serde(borrow)]
        reply: Result<&'a serde_bytes::Bytes>,
    },
    /// Asks, at most once, for a [sample](crate::checkup::sample). Answered by `Found`.
    Sample {
        id: RequestId,
    },
}

impl<'a> Frame<'a> {
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend([0; 4]);
        postcard::to_io(self, &mut *out).expect("a frame always encodes into a vector");
        let len = (out.len() - start - 4) as u32;
        out[start..][..4].copy_from_slice(&len.to_le_bytes());
    }

    /// How long the frame at the start of `bytes` is, as far as they show.
    pub(crate) fn needed(bytes: &[u8]) -> Result<usize> {
        let len = bytes.first_chunk().map_or(0, |len| u32::from_le_bytes(*len));
        FRAME_BYTES.check(len.into())?;
        Ok(4 + len as usize)
    }

    /// Decodes the [`needed`](Self::needed) bytes of a frame.
    pub(crate) fn decode(bytes: &'a [u8]) -> Result<Self> {
        postcard::from_bytes(bytes.get(4..).unwrap_or_default()).map_err(violation)
    }
}

impl Offer {
    pub(crate) fn to_ticket(&self) -> Vec<u8> {
        postcard::to_stdvec(&(VERSION, self)).expect("an offer always encodes into a vector")
    }

    pub(crate) fn from_ticket(ticket: &[u8]) -> Result<Self> {
        let bad = |_| Error::new(ErrorKind::InvalidArgument, "these bytes are not a whole ticket");
        let (version, offer) = postcard::take_from_bytes(ticket).map_err(bad)?;
        check_version("tickets", version)?;
        postcard::from_bytes(offer).map_err(bad)
    }
}

/// What precedes a chunk's bytes on a lane. A trailer follows them, whose first byte is [`VALID`],
/// or anything else if the source was withdrawn meanwhile and the bytes are filler.
///
/// Both are padded. On AMD's Zen 3 the kernel copies 17 times slower if a destination lies 1 to 31
/// bytes further into its page than the source, as a short header would put an aligned block.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct ChunkHeader {
    pub(crate) id: RequestId,
    pub(crate) offset: u64,
    pub(crate) piece: u32,
    pub(crate) len: u32,
    pub(crate) padding: [u8; 232],
}

const _: () = assert!(size_of::<ChunkHeader>() == 256);

pub(crate) const TRAILER_BYTES: usize = 32;

pub(crate) const VALID: u8 = 0xA5;

/// The name of a link's other end. The two differ because an engine may dial itself.
pub(crate) fn far_end(link: LinkId) -> LinkId {
    link ^ 1
}

pub(crate) fn decode_ranges(bytes: &[u8]) -> Result<impl ExactSizeIterator<Item = CopyRange>> {
    match bytes.as_chunks::<{ size_of::<CopyRange>() }>() {
        (rows, []) => Ok(rows.iter().map(|row| zerocopy::transmute!(*row))),
        _ => Err(violation("a piece list ends in the middle of a piece")),
    }
}

pub(crate) fn check_version(format: &str, theirs: u64) -> Result<()> {
    if theirs == VERSION { Ok(()) } else { Err(Error::version_mismatch(format, VERSION, theirs)) }
}

pub(crate) fn violation(what: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Protocol, format_args!("the peer broke the protocol: {what}"))
}

#[cfg(test)]
mod tests;

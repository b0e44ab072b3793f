//! The plain data that passes between a test and its nodes.

use std::ops::Range;
use std::time::Duration;

use hixl_exec::{Error, Path, Priority, Rank, Transport};
use serde::{Deserialize, Serialize};
pub use serde_bytes::ByteBuf;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The region that a node fills and checks.
pub const KV: &str = "kv";
/// The bytes of one block of a node's cache, with all its layers and tensors.
pub const CACHE_BLOCK: u64 = 32 << 10;

/// How a node builds its engine. `None` leaves the engine's own default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each is the builder's setting of the same name")]
pub struct Settings {
    pub listen: Option<String>,
    pub advertise: Option<String>,
    pub secret: Option<String>,
    pub tls: Option<bool>,
    pub transport: Transport,
    pub caller_path: Option<Path>,
    pub device_path: Option<Path>,
    pub hixl_endpoint: Option<String>,
    pub threads: Option<usize>,
    pub tcp_streams: Option<usize>,
    pub peer_timeout: Option<Duration>,
    /// Not the builder's: what [`Unit::First`] is.
    pub device: Option<TestDevice>,
    /// Not the builder's: the layers that UCX may use, as in `UCX_TLS`. It is kept to loopback.
    pub ucx_layers: Option<String>,
}

/// Where a region's memory comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Backing {
    /// The engine allocates it.
    Pool,
    /// A zeroed `Vec`, whose pages cost nothing until they are written.
    Buffer,
    /// The caller's memory on huge pages, which are the quickest to fault in.
    HugePages,
    /// A pool whose pages cost nothing until they are used.
    SparsePool,
    /// The same, but as the caller's memory, and so larger than a `Vec` can be.
    SparseMapping,
    /// The engine allocates it on a device.
    Device(Unit),
    /// The caller allocates it on one device, and registers it as another's, or the same one's.
    #[expect(missing_docs)]
    CallersDevice { made_by: Unit, registered_on: Unit },
    /// Host memory that the first device allocated.
    Pinned,
    /// The caller's host memory, which the first device then pinned.
    PinnedLater,
}

/// One of a node's devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Unit {
    /// The host itself.
    Host,
    /// The [`TestDevice`].
    First,
    /// The one with the next ordinal.
    Second,
}

/// The device that holds a test's device memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TestDevice {
    /// `ascend:0`, on the stand-in for ACL.
    StandIn,
    /// Hardware, by its name.
    Real(String),
}

impl TestDevice {
    /// The one that `XLANE_TEST_DEVICE` names, or else the stand-in.
    pub fn chosen() -> Self {
        std::env::var("XLANE_TEST_DEVICE").map_or(Self::StandIn, Self::Real)
    }
}

/// Which end makes a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Op {
    /// The destination does.
    Read,
    /// The source does.
    Write,
}

/// A piece, told by its direction, so that one list serves a read and a write alike.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, FromBytes, IntoBytes, Immutable,
)]
#[repr(C)]
pub struct Run {
    /// The offset in the source.
    pub from: u64,
    /// The offset in the destination.
    pub to: u64,
    /// The number of bytes.
    pub len: u64,
}

impl Run {
    /// The same `range` at both ends.
    pub const fn over(range: Range<u64>) -> Self {
        Self { from: range.start, to: range.start, len: range.end - range.start }
    }
}

/// A node's handle on a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeerId(pub(crate) usize);

/// A node's handle on another's region or grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RemoteId(pub(crate) usize);

/// A node's handle on a transfer or a batch that it has started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PendingId(pub(crate) usize);

/// A read or a write.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "these are the arguments of `Peer::read` and `Peer::write`")]
pub struct Transfer {
    pub op: Op,
    pub peer: PeerId,
    pub local: String,
    pub remote: RemoteId,
    #[serde(with = "crate::frame::runs")]
    pub runs: Vec<Run>,
    pub timeout: Duration,
    pub priority: Priority,
    #[serde(with = "serde_bytes")]
    pub notification: Option<Vec<u8>>,
}

/// A [`hixl_exec::Receipt`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the fields are the original's")]
pub struct Receipt {
    pub bytes: u64,
    pub pieces: u64,
    pub path: Path,
}

/// A [`hixl_exec::Task`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the fields are the original's")]
pub struct Task {
    pub key: String,
    pub rank: Rank,
    #[serde(with = "crate::frame::runs")]
    pub runs: Vec<Run>,
    pub timeout: Duration,
}

/// A [`hixl_exec::TaskError`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the fields are the original's")]
pub struct TaskError {
    pub key: String,
    pub rank: Rank,
    pub address: Option<String>,
    pub error: Error,
}

/// A [`fsm_comm::LeaseEnd`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the variants are the original's")]
pub enum Ending {
    Released,
    Filled,
    Expired,
    Withdrawn,
    Failed,
}

/// What a node can be told to lose.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Leak {
    /// So many bytes from the allocator, which are never touched.
    Heap(usize),
    /// So many bytes from the kernel, which are.
    Pages(usize),
    /// One end of a pipe.
    Descriptor,
    /// A mapping of a pool.
    Mapping,
    /// A thread that sleeps.
    Thread,
    /// An open file in `/dev/shm`.
    SharedFile,
}

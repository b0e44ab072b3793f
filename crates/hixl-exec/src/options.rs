//! The plain data that describes a transfer and its result.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use xlane_core::Priority;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// One run of bytes in a transfer. A slice of them is laid out as rows of three `u64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Piece {
    /// The offset in the local region.
    pub local: u64,
    /// The offset in the remote region.
    pub remote: u64,
    /// The number of bytes, which may be zero.
    pub len: u64,
}

bitflags::bitflags! {
    /// What peers may do with a region or a grant. Its owner may always do both.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
    pub struct Access: u8 {
        /// Peers may read.
        const READ = 1;
        /// Peers may write.
        const WRITE = 1 << 1;
        /// Peers may read and write.
        const READ_WRITE = Self::READ.bits() | Self::WRITE.bits();
    }
}

/// How to run a transfer. A bare [`Duration`] converts to a timeout with the defaults.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) timeout: Duration,
    pub(crate) priority: Priority,
    pub(crate) notification: Option<Vec<u8>>,
}

impl Options {
    /// A bulk transfer with no notification, which is stopped after `timeout`.
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, priority: Priority::Bulk, notification: None }
    }

    /// An urgent transfer overtakes bulk ones between chunks. Those keep one turn in nine.
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// Gives the peer `payload` as a notification, once all the data has arrived.
    pub fn notify(self, payload: impl Into<Vec<u8>>) -> Self {
        Self { notification: Some(payload.into()), ..self }
    }
}

impl From<Duration> for Options {
    fn from(timeout: Duration) -> Self {
        Self::new(timeout)
    }
}

/// A transfer that is done: every byte has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// The bytes moved.
    pub bytes: u64,
    /// The pieces that were left once adjacent ones had merged and empty ones were dropped.
    pub pieces: u64,
    /// How the bytes moved.
    pub path: Path,
}

/// How the bytes of a transfer moved. On every path but [`Ipc`](Self::Ipc), [`Hixl`](Self::Hixl)
/// and [`Local`](Self::Local), device memory is also staged through pinned buffers.
// Paths cross the wire by position: append, never reorder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Path {
    /// One copy inside this process.
    Local,
    /// One copy, from the source's pooled memory, which the receiver maps.
    Pooled,
    /// One copy, by the kernel, with `process_vm_readv`.
    CrossMemory,
    /// Two copies that overlap in time, through a shared ring.
    Ring,
    /// Over TCP.
    Tcp,
    /// One copy, by the receiver's device, from device memory that it has imported.
    Ipc,
    /// By HIXL's gets, from one NPU's memory straight into another's.
    Hixl,
    /// By UCX's gets, on whichever of its layers it chose.
    Ucx,
}

/// What links an engine makes and accepts, or what one link is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Transport {
    /// Shared memory where the peer can be reached that way, and TCP otherwise.
    #[default]
    Auto,
    /// Shared memory only.
    Shm,
    /// TCP only.
    Tcp,
    /// Ascend's fabric for all data, which must be in an NPU's memory, and TCP for control. Both
    /// ends have to ask for it. It has never run on an NPU.
    Hixl,
    /// UCX for all data, which must be in host memory, and TCP for control. Both ends have to ask
    /// for it. It has never run on an RDMA card.
    Ucx,
}

impl Transport {
    pub(crate) const ALL: [Self; 5] = [Self::Auto, Self::Shm, Self::Tcp, Self::Hixl, Self::Ucx];

    /// Whether it is a [fabric](crate::fabric), which both ends have to ask for.
    pub(crate) fn is_fabric(self) -> bool {
        !matches!(self, Self::Auto | Self::Shm | Self::Tcp)
    }
}

/// How an engine fetches memory that a peer on this host registered rather than allocated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CallerPath {
    /// Whichever suits the transfer's pieces.
    #[default]
    Auto,
    /// [`Path::CrossMemory`], unless the kernel refuses it.
    CrossMemory,
    /// [`Path::Ring`]. The engine then never calls `process_vm_readv`.
    Ring,
}

/// How an engine fetches device memory of a peer on this host into device memory of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DevicePath {
    /// Whichever suits the transfer's pieces, and staging if the memory cannot be imported.
    #[default]
    Auto,
    /// [`Path::Ipc`]. If the memory cannot be imported, the transfer fails and says why.
    Ipc,
    /// [`Path::Ring`], through pinned buffers. The engine then imports nothing.
    Staged,
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Local => "local",
            Self::Pooled => "pooled",
            Self::CrossMemory => "cma",
            Self::Ring => "ring",
            Self::Tcp => "tcp",
            Self::Ipc => "ipc",
            Self::Hixl => "hixl",
            Self::Ucx => "ucx",
        })
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Auto => "auto",
            Self::Shm => "shm",
            Self::Tcp => "tcp",
            Self::Hixl => "hixl",
            Self::Ucx => "ucx",
        })
    }
}

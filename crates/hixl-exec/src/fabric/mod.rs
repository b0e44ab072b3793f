//! Fabrics: libraries that let one process *get* another's memory. An engine has at most one, and
//! then all its data moves that way. A fabric implements [`Fabric`], and the rest is written once.
//!
//! | Source | | Destination |
//! | --- | --- | --- |
//! | admits the read, or is told `Go` for its write | `Serving`, `Expose` → | gets the pieces |
//! | checks that the source is still live | ← `Taken` | has the last byte |
//! | | `Vouch` → | counts the transfer as done |
//!
//! A get cannot be stopped alone. The destination closes its whole client and says `Lost`, the
//! source starts a new server, and the gets that are still wanted are made again.

mod bell;
mod carrier;
mod enrolment;
mod getter;
mod hixl;
mod lender;
mod queue;
mod ucx;

use std::any::Any;
use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use bell::Bell;
pub(crate) use carrier::Carrier;
pub(crate) use enrolment::Enrolment;
pub(crate) use hixl::Hixl;
pub(crate) use lender::Lender;
pub(crate) use queue::Queue;
pub(crate) use ucx::Ucx;
use xlane_core::{CopyRange, Result};

use crate::Path;
use crate::memory::Backing;

/// One engine's use of a fabric.
pub(crate) trait Fabric: Send + Sync {
    /// What receipts say.
    fn path(&self) -> Path;

    /// How many clients a link should have, each with a thread, if the user allows `streams`.
    fn clients(&self, streams: usize) -> usize;

    /// About how much a client is asked for between two waits.
    fn round_bytes(&self) -> u64;

    /// Registers a new region, which is the `size` bytes at `address`. `Unsupported` does not
    /// refuse the region, only its transfers.
    fn register(&self, memory: &Backing, address: u64, size: u64) -> Result<Arc<dyn Registration>>;

    /// Serves one link's gets, on a thread of its own, until `stop` rings. It first gives `ready`
    /// what the peer needs to [`connect`](Self::connect).
    fn serve(&self, ready: &dyn Fn(&[u8]), stop: &Bell) -> Result<()>;

    /// Makes a client of the peer's server. It may block for some seconds: nothing waits for it.
    fn connect(&self, server: &[u8]) -> Result<Box<dyn Client>>;

    /// The engine has closed, though its regions may stay open.
    fn close(&self) {}
}

/// A region's registration. It is dropped once no client of this engine gets into the region.
pub(crate) trait Registration: Any + Send + Sync {
    /// What a peer needs to get from the region.
    fn key(&self) -> Cow<'_, [u8]>;

    /// Whether this owns the memory. If so, it outlives its region for as long as a peer may still
    /// be getting. If not, closing the region stops each server that such a peer uses.
    fn keeps_memory(&self) -> bool;

    /// Drops it on the thread that closes the region, which unlike the others may wait.
    fn release(self: Arc<Self>) {}
}

/// A connection to one server. After any error it is only closed.
pub(crate) trait Client: Send {
    /// Gets ready for a [`Batch`] with these two, if `local` keeps its memory. It is called between
    /// rounds, and may block for some seconds: nothing waits for it.
    fn prepare(&mut self, _local: &dyn Registration, _key: &[u8]) -> Result<()> {
        Ok(())
    }

    /// Starts the gets of `batch`. Their destinations stay valid until [`wait`](Self::wait) or
    /// [`close`](Self::close) has said `true`.
    fn start(&mut self, batch: Batch<'_>) -> Result<()>;

    /// Waits up to `patience`, and says whether every get has completed.
    fn wait(&mut self, patience: Duration) -> Result<bool>;

    /// Forces the connection closed, waits up to `patience`, and says whether nothing more can
    /// land. It is called until it does, and only then is the client dropped.
    fn close(&mut self, patience: Duration) -> bool;
}

/// Gets from one region of the peer into one of this engine.
pub(crate) struct Batch<'a> {
    pub(crate) local: &'a dyn Registration,
    /// The [`Registration::key`] of the peer's region.
    pub(crate) key: &'a [u8],
    /// In addresses: `src` is the peer's, and `dst` is ours. There are 1 to 1,022, and none is empty.
    pub(crate) gets: &'a [CopyRange],
}

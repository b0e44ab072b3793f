use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::Path;
use crate::link::Link;
use crate::memory::Registry;

const FLOWS: usize = Flow::Served as usize + 1;
pub(crate) const PATHS: [Path; Path::Ucx as usize + 1] = {
    use Path::*;
    [Local, Pooled, CrossMemory, Ring, Tcp, Ipc, Hixl, Ucx]
};

/// Counts since an engine started, or since one link was made.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Reads that this end made and that are done.
    pub reads: u64,
    /// Writes that this end made and that are done.
    pub writes: u64,
    /// Reads and writes of this end that were refused, failed or are unconfirmed.
    pub failures: u64,
    /// Bytes in `reads`.
    pub bytes_read: u64,
    /// Bytes in `writes`.
    pub bytes_written: u64,
    /// Bytes that peers' writes left here. Their reads are not counted, as most go unseen.
    pub bytes_received: u64,
    /// Bytes copied between the engine's own regions.
    pub bytes_copied: u64,
    /// Notifications that arrived, read or not.
    pub notifications: u64,
    /// Messages sent on any channel.
    pub messages_sent: u64,
    /// Messages that arrived on any channel, read or not.
    pub messages_received: u64,
    /// Reads, writes and notifications that this end has under way now.
    pub pending: u64,
    /// Links that are open now.
    pub peers: u64,
    /// The engine's regions that are open now.
    pub regions: u64,
    /// The engine's grants that are live now.
    pub grants: u64,
    /// The engine's closed regions whose device memory cannot be freed yet, because a peer has
    /// not closed its import or a copy is stuck.
    pub quarantined_regions: u64,
    /// Bytes in `quarantined_regions`.
    pub quarantined_bytes: u64,
    by_path: [u64; PATHS.len()],
}

impl Stats {
    /// How many of the bytes read, written, received and copied went by `path`.
    pub fn bytes_by(&self, path: Path) -> u64 {
        self.by_path[path as usize]
    }
}

/// Which way counted bytes went.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Flow {
    Read,
    Written,
    Received,
    Copied,
    /// Read by a peer, on a path where this end takes part. Only the metrics have these.
    Served,
}

#[derive(Clone, Copy)]
pub(crate) enum Event {
    Moved(Flow, Path, u64),
    Failed,
    Notified,
    MessageSent,
    MessageReceived,
}

#[derive(Default)]
pub(crate) struct Counters {
    transfers: [AtomicU64; FLOWS],
    bytes: [[AtomicU64; PATHS.len()]; FLOWS],
    failures: AtomicU64,
    notifications: AtomicU64,
    messages_sent: AtomicU64,
    messages_received: AtomicU64,
}

impl Counters {
    pub(crate) fn record(&self, event: Event) {
        let count = match event {
            Event::Moved(flow, path, bytes) => {
                self.bytes[flow as usize][path as usize].fetch_add(bytes, Ordering::Relaxed);
                &self.transfers[flow as usize]
            }
            Event::Failed => &self.failures,
            Event::Notified => &self.notifications,
            Event::MessageSent => &self.messages_sent,
            Event::MessageReceived => &self.messages_received,
        };
        count.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn transfers(&self, flow: Flow) -> u64 {
        self.transfers[flow as usize].load(Ordering::Relaxed)
    }

    pub(crate) fn bytes(&self, flow: Flow, path: Path) -> u64 {
        self.bytes[flow as usize][path as usize].load(Ordering::Relaxed)
    }

    /// The counts, with the present state of `links` and `registry`.
    pub(crate) fn snapshot(&self, links: &[Arc<Link>], registry: &Registry) -> Stats {
        let (regions, grants) = registry.counts();
        let (quarantined_regions, quarantined_bytes) = registry.quarantine.counts();
        let get = |counter: &AtomicU64| counter.load(Ordering::Relaxed);
        let bytes = |flow: Flow| self.bytes[flow as usize].iter().map(get).sum();
        let flows = [Flow::Read, Flow::Written, Flow::Received, Flow::Copied];
        Stats {
            reads: self.transfers(Flow::Read),
            writes: self.transfers(Flow::Written),
            failures: get(&self.failures),
            bytes_read: bytes(Flow::Read),
            bytes_written: bytes(Flow::Written),
            bytes_received: bytes(Flow::Received),
            bytes_copied: bytes(Flow::Copied),
            notifications: get(&self.notifications),
            messages_sent: get(&self.messages_sent),
            messages_received: get(&self.messages_received),
            by_path: PATHS.map(|path| flows.iter().map(|&flow| self.bytes(flow, path)).sum()),
            pending: links.iter().map(|link| link.pending_transfers()).sum(),
            peers: links.iter().filter(|link| link.is_established()).count() as u64,
            regions,
            grants,
            quarantined_regions,
            quarantined_bytes,
        }
    }
}

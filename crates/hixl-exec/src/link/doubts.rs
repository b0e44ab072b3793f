//! Keeping a failed write from landing on top of a later one.
//!
//! On one link that follows from order: the target handles the abort, and waits for the write to
//! go quiet, before it sees the next request. But the later write may take another link to the
//! same peer, most often one made after the first was lost. So an engine remembers the writes
//! whose end it has not heard of, and puts a fence for each in front of writes on other links.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use xlane_core::limits;

use super::Link;
use crate::wire::{Frame, Life, LinkId, RequestId, far_end};

/// No answer ever comes for a lost link, so only this many of the latest are remembered.
const MOST_LINKS: usize = 2 * limits::PEERS.max() as usize;

#[derive(Default)]
pub(crate) struct Doubts {
    /// Counts the doubts ever raised. It changes only under the lock.
    latest: AtomicU64,
    links: Mutex<HashMap<LinkId, Doubt>>,
}

struct Doubt {
    peer: Life,
    raised: u64,
    /// `None` once the link is down: every write on it is in doubt.
    writes: Option<HashSet<RequestId>>,
}

impl Doubts {
    /// Call before the write's failure is reported.
    pub(crate) fn raise(&self, link: &Link, write: RequestId) {
        let mut links = self.links.lock();
        let raised = self.latest.fetch_add(1, Ordering::Release) + 1;
        let fresh = || Doubt { peer: link.peer.life, raised, writes: Some(HashSet::new()) };
        let doubt = links.entry(link.id).or_insert_with(fresh);
        doubt.raised = raised;
        match &mut doubt.writes {
            Some(writes) if link.check().is_ok() => drop(writes.insert(write)),
            writes => *writes = None,
        }
        if links.len() > MOST_LINKS {
            let oldest = links.values().map(|doubt| doubt.raised).min();
            links.retain(|_, doubt| Some(doubt.raised) != oldest);
        }
    }

    /// The target has answered, so the write is over.
    pub(super) fn resolve(&self, link: LinkId, write: RequestId) {
        if self.latest.load(Ordering::Acquire) == 0 {
            return;
        }
        let mut links = self.links.lock();
        let writes = links.get_mut(&link).and_then(|doubt| doubt.writes.as_mut());
        if writes.is_some_and(|writes| writes.remove(&write) && writes.is_empty()) {
            links.remove(&link);
        }
    }

    /// Sends on `link` the fences that it has not carried yet. Call before each write.
    pub(crate) fn fence_before_write(&self, link: &Link) {
        if link.doubts_told.load(Ordering::Acquire) == self.latest.load(Ordering::Acquire) {
            return;
        }
        let links = self.links.lock();
        let told = link.doubts_told.load(Ordering::Relaxed);
        for (&other, doubt) in &*links {
            if other != link.id && doubt.peer == link.peer.life && doubt.raised > told {
                let fence = |id| link.send(&Frame::Fence { link: far_end(other), id });
                match &doubt.writes {
                    Some(writes) => writes.iter().copied().map(Some).for_each(fence),
                    None => fence(None),
                }
            }
        }
        link.doubts_told.store(self.latest.load(Ordering::Relaxed), Ordering::Release);
    }
}

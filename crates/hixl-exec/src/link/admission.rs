//! Checking the peer's reads and writes, all of each before a byte of it moves.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use xlane_core::{Error, ErrorKind, Priority, Result};

use super::Link;
use crate::memory::{Bounds, Node};
use crate::plan::Plan;
use crate::transfer::{self, Op, Spec};
use crate::wire::{Head, RequestId, Source, decode_ranges, violation};

/// Locked while a request is admitted and started, so that whoever stops one cannot miss it.
#[derive(Default)]
pub(super) struct Admission {
    /// Requests whose piece lists are still arriving.
    partial: FxHashMap<RequestId, Partial>,
    /// Writes that the peer has given up, as it told us on another link.
    fenced: FxHashSet<RequestId>,
}

pub(super) enum Wanted {
    Read { inline: bool },
    Write { source: Source, notification: Option<Vec<u8>> },
}

struct Partial {
    wanted: Wanted,
    priority: Priority,
    node: Arc<Node>,
    plan: Plan,
    missing: u64,
}

impl Link {
    pub(super) fn admit(
        self: &Arc<Self>,
        head: Head<'_>,
        wanted: Wanted,
        inline: Option<&[u8]>,
    ) -> Result<()> {
        let mut admission = self.admission.lock();
        let Head { id, priority, key, pieces, ranges } = head;
        self.peers_own(id)?;
        let op = if let Wanted::Read { .. } = wanted { Op::Read } else { Op::Write };
        let checked = self.core.registry.keyed(key).and_then(|node| {
            op.check_allowed(node.access, &node.bounds)?;
            node.check_carried()?;
            Ok((node, Plan::with_room(pieces.into())?))
        });
        match checked {
            Ok((node, plan)) => {
                let partial = Partial { wanted, priority, node, plan, missing: pieces.into() };
                self.extend(&mut admission, id, partial, ranges, inline)
            }
            Err(refusal) => {
                self.refuse(id, wanted, refusal);
                Ok(())
            }
        }
    }

    pub(super) fn admit_more(self: &Arc<Self>, id: RequestId, ranges: &[u8]) -> Result<()> {
        let mut admission = self.admission.lock();
        let Some(partial) = admission.partial.remove(&id) else { return Ok(()) };
        self.extend(&mut admission, id, partial, ranges, None)
    }

    fn extend(
        self: &Arc<Self>,
        admission: &mut Admission,
        id: RequestId,
        mut partial: Partial,
        ranges: &[u8],
        inline: Option<&[u8]>,
    ) -> Result<()> {
        let ranges = decode_ranges(ranges)?;
        let missing = partial.missing.checked_sub(ranges.len() as u64);
        partial.missing = missing.ok_or_else(|| violation("it sent more pieces than it said"))?;

        let ours = &partial.node.bounds;
        let checked = match &partial.wanted {
            _ if admission.fenced.contains(&id) => Err(given_up()),
            Wanted::Read { .. } => partial.plan.extend(ranges, ours, &Bounds::peers(u64::MAX)),
            Wanted::Write { source, .. } => {
                partial.plan.extend(ranges, &Bounds::peers(source.size), ours)
            }
        };
        if let Err(refusal) = checked.and_then(|()| self.check()) {
            self.refuse(id, partial.wanted, refusal);
        } else if partial.missing > 0 {
            admission.partial.insert(id, partial);
        } else {
            let Partial { wanted, priority, node, plan, .. } = partial;
            let spec = Spec { id, priority, node, plan };
            match wanted {
                Wanted::Read { inline } => transfer::serve_read(self, spec, inline),
                Wanted::Write { source, notification } => {
                    transfer::serve_write(self, spec, source, inline, notification);
                }
            }
        }
        Ok(())
    }

    fn refuse(self: &Arc<Self>, id: RequestId, wanted: Wanted, refusal: Error) {
        let notification = match wanted {
            Wanted::Read { .. } => None,
            Wanted::Write { notification, .. } => notification,
        };
        transfer::answer(self, id, Err(refusal), notification);
    }

    /// Stops a request of the peer's, which says so on this link and so after the request itself.
    pub(super) fn abort(self: &Arc<Self>, id: RequestId) {
        let mut admission = self.admission.lock();
        admission.fenced.remove(&id);
        if let Some(partial) = admission.partial.remove(&id) {
            self.refuse(id, partial.wanted, given_up());
        }
        self.request(id).iter().for_each(|request| request.stop_soon(given_up()));
    }

    /// Stops a write of the peer's, which says so on another link, perhaps before it has come.
    pub(crate) fn fence(&self, id: RequestId) {
        let Ok(id) = self.peers_own(id) else { return };
        let mut admission = self.admission.lock();
        admission.fenced.insert(id);
        self.request(id).iter().for_each(|request| request.stop_soon(given_up()));
    }

    /// Once the link is down: waits for the request being admitted, and forgets the partial ones.
    pub(super) fn end_admission(&self) {
        *self.admission.lock() = Admission::default();
    }
}

fn given_up() -> Error {
    Error::new(ErrorKind::Cancelled, "given up by the end that asked for it")
}

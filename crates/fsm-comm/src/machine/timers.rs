//! Every deadline of the machine.

use std::collections::BTreeSet;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::{CallId, LeaseId, LinkId};
use crate::{ClusterId, RequestId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Timer {
    /// A link has not come up.
    Handshake(LinkId),
    /// An unlink has not finished.
    Unlink(ClusterId),
    /// A question has not been answered.
    Ask(CallId),
    /// A request has not ended.
    Request(RequestId),
    /// A lease's time is up, or after that, its grace.
    Lease(LeaseId),
}

#[derive(Default)]
pub(super) struct Timers {
    in_order: BTreeSet<(Instant, Timer)>,
    deadlines: FxHashMap<Timer, Instant>,
}

impl Timers {
    /// Starts `timer`, or moves it.
    pub(super) fn set(&mut self, timer: Timer, deadline: Instant) {
        self.cancel(timer);
        self.deadlines.insert(timer, deadline);
        self.in_order.insert((deadline, timer));
    }

    /// Starts `timer`, or moves it if that makes it earlier.
    pub(super) fn hasten(&mut self, timer: Timer, deadline: Instant) {
        self.set(timer, self.deadlines.get(&timer).map_or(deadline, |&old| old.min(deadline)));
    }

    pub(super) fn cancel(&mut self, timer: Timer) {
        if let Some(deadline) = self.deadlines.remove(&timer) {
            self.in_order.remove(&(deadline, timer));
        }
    }

    pub(super) fn next(&self) -> Option<Instant> {
        self.in_order.first().map(|&(deadline, _)| deadline)
    }

    pub(super) fn pop_due(&mut self, now: Instant) -> Option<Timer> {
        let &(_, timer) = self.in_order.first().filter(|(deadline, _)| *deadline <= now)?;
        self.cancel(timer);
        Some(timer)
    }
}

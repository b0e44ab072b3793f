//! A ledger and a policy on a real clock. It decides on the thread that brings it news, so urgent
//! work suspends the rest with no wake-up on the way; its own thread only keeps appointments.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use xlane_core::meter::{self, Enrolled, Sheet};
use xlane_core::{Deadline, Error, Result};

use super::meters::Meters;
use super::{Authority, Identity};
use crate::policy::{Ledger, Report};
use crate::{Hints, Policy, QueueId, QueueState};

/// However soon a policy asks to be called again, it is not called more often than this.
const SHORTEST_APPOINTMENT: Duration = Duration::from_micros(20);

/// A queue as its scheduler sees it.
pub(crate) trait Member: Send + Sync {
    /// Called under the scheduler's lock, so it must not report.
    fn hold(&self, is_held: bool);

    /// Takes on hints that someone other than its owner has set.
    #[cfg_attr(not(feature = "machine"), expect(dead_code))]
    fn adopt(&self, hints: Hints);
}

pub(crate) struct Arbiter {
    shared: Arc<Shared>,
    _metrics: Enrolled,
}

struct Shared {
    start: Instant,
    state: Mutex<State>,
    appointed: Condvar,
}

struct State {
    ledger: Ledger,
    policy: Box<dyn Policy>,
    members: BTreeMap<QueueId, Arc<dyn Member>>,
    meters: Meters,
    until: Option<Duration>,
    is_closed: bool,
}

impl Arbiter {
    pub(crate) fn start(policy: Box<dyn Policy>) -> Result<Self> {
        let (ledger, members, meters) = Default::default();
        let state =
            Mutex::new(State { ledger, policy, members, meters, until: None, is_closed: false });
        let shared = Arc::new(Shared { start: Instant::now(), state, appointed: Condvar::new() });
        let (theirs, thread) =
            (shared.clone(), thread::Builder::new().name("xlane-schedule".into()));
        let started = thread.spawn(move || theirs.keep_appointments());
        started.map_err(|cause| Error::io("cannot start a scheduler", cause))?;
        let theirs = shared.clone();
        Ok(Self { shared, _metrics: meter::enrol(move |sheet| theirs.report(sheet)) })
    }

    pub(crate) fn set_policy(&self, policy: Box<dyn Policy>) {
        self.change(|state, _| state.policy = policy);
    }

    pub(crate) fn queues(&self) -> Vec<QueueState> {
        self.shared.state.lock().ledger.queues(self.shared.start.elapsed()).to_vec()
    }

    /// Changes a queue's hints over its owner's head, if there is such a queue.
    #[cfg(feature = "machine")]
    pub(crate) fn set_hints(&self, id: QueueId, hints: Hints) -> Option<()> {
        let member = self.change(|state, now| {
            let report = Report { hints, ..state.ledger.report_of(id)? };
            state.ledger.report(now, id, report);
            state.members.get(&id).cloned()
        });
        member.map(|member| member.adopt(hints))
    }

    /// Removes `id` only if it is still that of `member`, and has not joined anew.
    #[cfg(feature = "machine")]
    pub(crate) fn evict(&self, id: QueueId, member: &Arc<dyn Member>) {
        self.change(|state, now| {
            if state.members.get(&id).is_some_and(|current| Arc::ptr_eq(current, member)) {
                state.remove(now, id);
            }
        });
    }

    fn change<T>(&self, change: impl FnOnce(&mut State, Duration) -> T) -> T {
        let mut state = self.shared.state.lock();
        let (now, before) = (self.shared.start.elapsed(), state.until);
        let result = change(&mut state, now);
        state.decide(now);
        // An appointment that is later, or off, is found out when the old one comes.
        if state.until.is_some_and(|until| before.is_none_or(|before| until < before)) {
            self.shared.appointed.notify_one();
        }
        result
    }
}

impl State {
    fn decide(&mut self, now: Duration) {
        let (changes, until) = self.ledger.decide(now, &*self.policy);
        self.until = until.map(|until| until.max(now + SHORTEST_APPOINTMENT));
        for (id, is_held) in changes {
            self.members[&id].hold(is_held);
            if !is_held && let Some(queue) = self.ledger.queue(now, id) {
                self.meters.released(queue);
            }
        }
    }

    fn remove(&mut self, now: Duration, id: QueueId) {
        self.ledger.queue(now, id).inspect(|queue| self.meters.leave(queue));
        self.ledger.leave(now, id);
        self.members.remove(&id);
    }
}

impl Shared {
    fn report(&self, sheet: &mut Sheet) {
        let mut state = self.state.lock();
        let queues = state.ledger.queues(self.start.elapsed()).to_vec();
        let meters = state.meters.clone();
        // An urgent queue may be waiting for a decision.
        drop(state);
        meters.report(&queues, sheet);
    }

    fn keep_appointments(&self) {
        let mut state = self.state.lock();
        while !state.is_closed {
            let now = self.start.elapsed();
            let left = state.until.unwrap_or(Duration::MAX).saturating_sub(now);
            if left.is_zero() {
                state.decide(now);
            } else {
                self.appointed.wait_until(&mut state, Deadline::after(left).instant());
            }
        }
    }
}

impl Authority for Arbiter {
    fn join(&self, id: QueueId, identity: &Identity, member: Arc<dyn Member>) {
        self.change(|state, now| {
            state.remove(now, id);
            state.meters.join(id, identity);
            state.ledger.join(now, id, identity.name.clone(), identity.device.clone());
            state.members.insert(id, member);
        });
    }

    fn report(&self, id: QueueId, report: Report) {
        self.change(|state, now| state.ledger.report(now, id, report));
    }

    fn leave(&self, id: QueueId) {
        self.change(|state, now| state.remove(now, id));
    }

    fn arbiter(&self) -> Option<&Arbiter> {
        Some(self)
    }
}

impl Drop for Arbiter {
    fn drop(&mut self) {
        self.shared.state.lock().is_closed = true;
        self.shared.appointed.notify_one();
    }
}

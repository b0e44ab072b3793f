//! A ledger and a policy on a real clock. It decides on the thread that brings it news, so urgent
//! work suspends the rest with no wake-up on the way; its own thread only keeps appointments.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use xlane_core::{Deadline, Error, Result};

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

pub(crate) struct Arbiter(Arc<Shared>);

struct Shared {
    start: Instant,
    state: Mutex<State>,
    appointed: Condvar,
}

struct State {
    ledger: Ledger,
    policy: Box<dyn Policy>,
    members: BTreeMap<QueueId, Arc<dyn Member>>,
    until: Option<Duration>,
    is_closed: bool,
}

impl Arbiter {
    pub(crate) fn start(policy: Box<dyn Policy>) -> Result<Self> {
        let (ledger, members) = Default::default();
        let state = Mutex::new(State { ledger, policy, members, until: None, is_closed: false });
        let shared = Arc::new(Shared { start: Instant::now(), state, appointed: Condvar::new() });
        let (theirs, thread) =
            (shared.clone(), thread::Builder::new().name("xlane-schedule".into()));
        let started = thread.spawn(move || theirs.keep_appointments());
        started.map(|_| Self(shared)).map_err(|cause| Error::io("cannot start a scheduler", cause))
    }

    pub(crate) fn set_policy(&self, policy: Box<dyn Policy>) {
        self.change(|state, _| state.policy = policy);
    }

    pub(crate) fn queues(&self) -> Vec<QueueState> {
        self.0.state.lock().ledger.queues(self.0.start.elapsed()).to_vec()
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
        let mut state = self.0.state.lock();
        let (now, before) = (self.0.start.elapsed(), state.until);
        let result = change(&mut state, now);
        state.decide(now);
        // An appointment that is later, or off, is found out when the old one comes.
        if state.until.is_some_and(|until| before.is_none_or(|before| until < before)) {
            self.0.appointed.notify_one();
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
        }
    }

    fn remove(&mut self, now: Duration, id: QueueId) {
        self.ledger.leave(now, id);
        self.members.remove(&id);
    }
}

impl Shared {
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
    fn join(&self, id: QueueId, Identity { name, device }: &Identity, member: Arc<dyn Member>) {
        self.change(|state, now| {
            state.ledger.join(now, id, name.clone(), device.clone());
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
        self.0.state.lock().is_closed = true;
        self.0.appointed.notify_one();
    }
}

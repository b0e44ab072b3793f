//! The accounts that policies read, and what holds whatever a policy says. Time is an argument.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Decision, Policy, QueueId, QueueState};
use crate::Hints;
use crate::queue::Activity;

/// All that changes about a queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) activity: Activity,
    pub(crate) hints: Hints,
    /// The queue, of the same process, that has yet to reach an event that this one waits for.
    pub(crate) waits_for: Option<u64>,
}

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    /// Ordered by device, so that each device's lie together.
    queues: Vec<QueueState>,
    reports: BTreeMap<QueueId, Report>,
    /// The time up to which the accounts are made up.
    now: Duration,
}

impl Ledger {
    pub(crate) fn queues(&mut self, now: Duration) -> &[QueueState] {
        self.account(now);
        &self.queues
    }

    pub(crate) fn queue(&mut self, now: Duration, id: QueueId) -> Option<&QueueState> {
        self.queues(now).iter().find(|queue| queue.id == id)
    }

    /// Adds an idle queue that is not held.
    pub(crate) fn join(&mut self, now: Duration, id: QueueId, name: String, device: String) {
        self.leave(now, id);
        let at = self.queues.partition_point(|queue| (&queue.device, queue.id) < (&device, id));
        let (ready_changed, held_changed) = (now, now);
        self.queues.insert(
            at,
            QueueState { id, name, device, ready_changed, held_changed, ..Default::default() },
        );
        self.reports.insert(id, Report::default());
    }

    pub(crate) fn leave(&mut self, now: Duration, id: QueueId) {
        self.account(now);
        self.queues.retain(|queue| queue.id != id);
        self.reports.remove(&id);
    }

    #[cfg(any(test, feature = "machine"))]
    pub(crate) fn report_of(&self, id: QueueId) -> Option<Report> {
        self.reports.get(&id).copied()
    }

    pub(crate) fn report(&mut self, now: Duration, id: QueueId, report: Report) {
        self.account(now);
        let Some(index) = self.index_of(id) else { return };
        self.reports.insert(id, report);
        let (is_ready, pack) =
            (report.activity == Activity::Ready, self.virtual_time_beside(index));
        let queue = &mut self.queues[index];
        queue.hints = report.hints;
        if queue.is_ready == is_ready {
            return;
        }
        if is_ready && queue.expected_back_by(now).is_none() {
            (queue.burst, queue.virtual_time) = (Duration::ZERO, queue.virtual_time.max(pack));
        }
        (queue.is_ready, queue.ready_changed) = (is_ready, now);
        (queue.waited, queue.last_wait) = Default::default();
    }

    /// Asks `policy`. Gives the queues to hold and then those to release, and when to ask again.
    pub(crate) fn decide(
        &mut self,
        now: Duration,
        policy: &dyn Policy,
    ) -> (Vec<(QueueId, bool)>, Option<Duration>) {
        self.account(now);
        let mut whole = Decision::new([]);
        for rivals in self.queues.chunk_by(|a, b| policy.spans_devices() || a.device == b.device) {
            // A policy that panics must not leave queues suspended for ever.
            let asked = catch_unwind(AssertUnwindSafe(|| policy.decide(now, rivals)));
            let Decision { mut may_run, until } = asked.unwrap_or_else(|_| Decision::new([]));
            may_run.resize(rivals.len(), true);
            whole.may_run.append(&mut may_run);
            whole = whole.until(until);
        }
        self.overrule(&mut whole.may_run);

        let mut changes = Vec::new();
        for (queue, may_run) in self.queues.iter_mut().zip(whole.may_run) {
            if queue.is_held == may_run {
                (queue.is_held, queue.held_changed) = (!may_run, now);
                if queue.is_held {
                    queue.last_wait = Duration::ZERO;
                }
                changes.push((queue.id, queue.is_held));
            }
        }
        changes.sort_by_key(|&(_, is_held)| !is_held);
        (changes, whole.until)
    }

    /// A queue that runs lends its turn to the one that it waits for, or neither would move. And one
    /// that rests is never held, as it would then not notice that its wait is over.
    fn overrule(&self, may_run: &mut [bool]) {
        for (index, queue) in self.queues.iter().enumerate() {
            let mut lender = (may_run[index] && queue.is_ready).then_some(queue.id);
            while let Some(id) = lender.take()
                && let Some(number) = self.reports[&id].waits_for
                && let Some(borrower) = self.index_of(QueueId { number, ..id })
                && !may_run[borrower]
            {
                may_run[borrower] = true;
                lender = Some(self.queues[borrower].id);
            }
        }
        for (queue, may_run) in self.queues.iter().zip(may_run) {
            *may_run |= self.reports[&queue.id].activity == Activity::Resting;
        }
    }

    fn account(&mut self, now: Duration) {
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.now, now));
        for queue in self.queues.iter_mut().filter(|queue| queue.is_ready) {
            if queue.is_held {
                queue.waited += elapsed;
                queue.last_wait += elapsed;
            } else {
                queue.served += elapsed;
                queue.burst += elapsed;
                queue.virtual_time += elapsed.as_secs_f64() / f64::from(queue.hints.share.max(1));
            }
        }
    }

    /// The virtual time of the hindmost ready queue on the same device; with none, of the foremost.
    fn virtual_time_beside(&self, index: usize) -> f64 {
        let QueueState { id, device, .. } = &self.queues[index];
        let others = self.queues.iter().filter(|other| other.device == *device && other.id != *id);
        let ready = others.clone().filter(|other| other.is_ready).map(|other| other.virtual_time);
        ready
            .reduce(f64::min)
            .unwrap_or_else(|| others.map(|it| it.virtual_time).fold(0.0, f64::max))
    }

    fn index_of(&self, id: QueueId) -> Option<usize> {
        self.queues.iter().position(|queue| queue.id == id)
    }
}

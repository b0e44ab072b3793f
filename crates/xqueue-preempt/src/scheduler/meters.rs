//! A scheduler's part in the process's metrics.

use std::collections::BTreeMap;
use std::sync::Arc;

use xlane_core::meter::{self, Histogram, Metric, Sheet};

use super::Identity;
use crate::{QueueId, QueueState};

const QUEUES: Metric = Metric::new("xlane_scheduler_queues", "Queues that a scheduler has.");
const RUNNING: Metric = Metric::new(
    "xlane_scheduler_running_seconds_total",
    "How long queues have had work and been let run.",
);
const WAITS: Metric = Metric::new(
    "xlane_scheduler_wait_duration_seconds",
    "How long a queue that had work was held, each time that it was let go on.",
);

/// Cheap to clone, so that a report can be made outside the scheduler's lock.
#[derive(Clone, Default)]
pub(super) struct Meters {
    accounts: BTreeMap<QueueId, Arc<Account>>,
    /// The counts of the queues that have left.
    departed: Arc<Sheet>,
}

struct Account {
    names: [String; 2],
    waits: Histogram,
}

impl Meters {
    pub(super) fn join(&mut self, id: QueueId, identity: &Identity) {
        let names = meter::admit([&identity.name, &identity.device]);
        self.accounts.insert(id, Arc::new(Account { names, waits: Histogram::default() }));
    }

    pub(super) fn released(&self, queue: &QueueState) {
        if queue.is_ready && !queue.last_wait.is_zero() {
            self.accounts[&queue.id].waits.observe(queue.last_wait);
        }
    }

    pub(super) fn leave(&mut self, queue: &QueueState) {
        let mut last = Sheet::default();
        self.accounts.remove(&queue.id).inspect(|account| account.report(queue, &mut last));
        Arc::make_mut(&mut self.departed).inherit(&last);
    }

    pub(super) fn report(&self, queues: &[QueueState], sheet: &mut Sheet) {
        sheet.inherit(&self.departed);
        queues.iter().for_each(|queue| self.accounts[&queue.id].report(queue, sheet));
    }
}

impl Account {
    fn report(&self, queue: &QueueState, sheet: &mut Sheet) {
        let [name, device] = &self.names;
        let labels = |state| [("queue", &**name), ("device", &**device), ("state", state)];
        sheet.gauge(QUEUES, &labels("idle"), (!queue.is_ready).into());
        sheet.gauge(QUEUES, &labels("running"), (queue.is_ready && !queue.is_held).into());
        sheet.gauge(QUEUES, &labels("held"), (queue.is_ready && queue.is_held).into());
        sheet.time(RUNNING, &labels("")[..2], queue.served);
        sheet.histogram(WAITS, &labels("")[..2], &self.waits);
    }
}

//! Policies: pure functions from the queues' state and the time to who may run.

mod builtin;
mod ledger;
mod names;
#[cfg(test)]
mod tests;

use std::fmt;
use std::time::Duration;

pub use builtin::Builtin;
pub(crate) use ledger::{Ledger, Report};
use serde::{Deserialize, Serialize};

use crate::Hints;

/// Decides which queues may run. It is asked whenever a queue changes, and when it says to be.
///
/// It sees all that it needs in its arguments, so it can be tested with a made-up time. It runs
/// under the scheduler's lock: it must be quick, and must not call a queue or the scheduler.
pub trait Policy: Send + Sync + 'static {
    /// `now`, and every time in `queues`, counts from the scheduler's start.
    ///
    /// Decide for idle queues too: one that may run launches its next command with no delay.
    fn decide(&self, now: Duration, queues: &[QueueState]) -> Decision;

    /// Whether to be asked about all queues at once, rather than about each device's.
    fn spans_devices(&self) -> bool {
        false
    }
}

/// A policy's answer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Decision {
    /// For each queue, in order, whether it may run. Any that are left out may.
    pub may_run: Vec<bool>,
    /// When to decide again, if nothing changes before.
    pub until: Option<Duration>,
}

impl Decision {
    /// A decision that stands until a queue changes.
    pub fn new(may_run: impl IntoIterator<Item = bool>) -> Self {
        Self { may_run: may_run.into_iter().collect(), until: None }
    }

    /// The same decision, to be made again at `time` at the latest.
    pub fn until(self, time: impl Into<Option<Duration>>) -> Self {
        Self { until: self.until.into_iter().chain(time.into()).min(), ..self }
    }
}

/// Names a queue on a machine, and is written `PROCESS.NUMBER`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct QueueId {
    /// The id of its process.
    pub process: u32,
    /// Which of that process's queues it is, counting from 1.
    pub number: u64,
}

impl fmt::Display for QueueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.process, self.number)
    }
}

/// What a scheduler knows of a queue. To test a policy, start from the default and set fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QueueState {
    /// Which queue it is.
    pub id: QueueId,
    /// What its owner calls it.
    pub name: String,
    /// The name of its device.
    pub device: String,
    /// What its owner asks for.
    pub hints: Hints,
    /// Whether it has work for the device.
    pub is_ready: bool,
    /// When it last became ready, or idle.
    pub ready_changed: Duration,
    /// Whether the scheduler has it suspended.
    pub is_held: bool,
    /// When it was last suspended, or resumed.
    pub held_changed: Duration,
    /// How long it has been ready and running, over its life.
    pub served: Duration,
    /// The same, since it was last idle for longer than a moment.
    pub burst: Duration,
    /// How long it has been held since it became ready.
    pub waited: Duration,
    /// The same, in its latest suspension alone, even if that is over.
    pub last_wait: Duration,
    /// Seconds served over its share. Idling earns no credit: it rejoins level with the others.
    pub virtual_time: f64,
}

impl QueueState {
    /// A queue that waits for its work and then submits more is idle for about this long.
    const MOMENT: Duration = Duration::from_micros(500);

    /// If the queue went idle only a moment ago, when that moment is over. Giving its turn away at
    /// once would cost it the other queue's whole window.
    pub(crate) fn expected_back_by(&self, now: Duration) -> Option<Duration> {
        let end = self.ready_changed + Self::MOMENT;
        (!self.is_ready && !self.served.is_zero() && now < end).then_some(end)
    }
}

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Decision, Policy, QueueState};

/// Feedback has this many levels below the top, each for work twice as long as the last.
const LOWER_LEVELS: u32 = 3;
/// Under feedback, a queue that has been held for this many slices gets one.
const STARVED_SLICES: u32 = 20;

/// The policies that come with the crate. They are written as `xlane sched` takes them.
// Policies cross the wire by position: append, never reorder.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Builtin {
    /// `priority`: on each device, the ready queues of the highest priority run.
    #[default]
    HighestPriority,
    /// `global-priority`: the same, with all devices as one.
    HighestPriorityAcrossDevices,
    /// `shares[:MS]`: in each period, of 20 ms, every ready queue has its share of the time.
    Shares(Duration),
    /// `process-shares[:MS]`: the same for processes, each with its queues' largest share.
    ProcessShares(Duration),
    /// `deadline[:K]`: the K ready queues, or the one, whose deadlines come first run.
    EarliestDeadline(u32),
    /// `laxity`: by priority, but queues that have waited out their laxity go first.
    Laxity,
    /// `fair[:MS]`: the queue that has had least for its share runs for a slice, of 4 ms.
    Fair(Duration),
    /// `feedback[:MS]`: short work goes first, with no hints. Slices are of 2 ms.
    Feedback(Duration),
}

impl Policy for Builtin {
    fn decide(&self, now: Duration, queues: &[QueueState]) -> Decision {
        match *self {
            Self::HighestPriority | Self::HighestPriorityAcrossDevices => by_priority(queues),
            Self::Shares(period) => {
                by_shares(now, queues, period, |it| (it.id.process, it.id.number))
            }
            Self::ProcessShares(period) => by_shares(now, queues, period, |it| (it.id.process, 0)),
            Self::EarliestDeadline(k) => by_deadline(queues, k as usize),
            Self::Laxity => by_laxity(now, queues),
            Self::Fair(slice) => in_turns(now, queues, slice, |_| 0),
            Self::Feedback(slice) => {
                in_turns(now, queues, slice, |it| feedback_level(now, it, slice))
            }
        }
    }

    fn spans_devices(&self) -> bool {
        *self == Self::HighestPriorityAcrossDevices
    }
}

fn ready(queues: &[QueueState]) -> impl Iterator<Item = &QueueState> + Clone {
    queues.iter().filter(|queue| queue.is_ready)
}

/// The queues that are ready, or are expected to be in a moment.
fn contenders(now: Duration, queues: &[QueueState]) -> impl Iterator<Item = &QueueState> + Clone {
    queues.iter().filter(move |queue| queue.is_ready || queue.expected_back_by(now).is_some())
}

/// When the first of the queues that are expected back stops being so.
fn first_lapse(now: Duration, queues: &[QueueState]) -> Option<Duration> {
    queues.iter().filter_map(|queue| queue.expected_back_by(now)).min()
}

fn by_priority(queues: &[QueueState]) -> Decision {
    let highest = ready(queues).map(|queue| queue.hints.priority).max();
    Decision::new(queues.iter().map(|queue| Some(queue.hints.priority) >= highest))
}

fn by_deadline(queues: &[QueueState], k: usize) -> Decision {
    let due = |queue: &QueueState| {
        (
            queue.ready_changed.saturating_add(queue.hints.deadline.unwrap_or(Duration::MAX)),
            queue.id,
        )
    };
    let mut order = Vec::from_iter(ready(queues).map(due));
    order.sort_unstable();
    match order.get(k.max(1) - 1) {
        Some(&last) => {
            Decision::new(queues.iter().map(|queue| queue.is_ready && due(queue) <= last))
        }
        None => Decision::new([]),
    }
}

fn by_laxity(now: Duration, queues: &[QueueState]) -> Decision {
    let slack = |queue: &QueueState| Some(queue.hints.laxity?.saturating_sub(queue.waited));
    let is_critical = |queue: &QueueState| queue.is_ready && slack(queue) == Some(Duration::ZERO);
    let decision = match queues.iter().any(is_critical) {
        true => Decision::new(queues.iter().map(is_critical)),
        false => by_priority(queues),
    };
    let held =
        queues.iter().zip(&decision.may_run).filter(|(queue, runs)| queue.is_ready && !**runs);
    let next = held.filter_map(|(queue, _)| now.checked_add(slack(queue)?)).min();
    decision.until(next)
}

/// Cuts each period into a slot for each of the contenders' owners. The time alone says whose it is.
fn by_shares(
    now: Duration,
    queues: &[QueueState],
    period: Duration,
    owner: impl Fn(&QueueState) -> (u32, u64),
) -> Decision {
    let mut shares = BTreeMap::new();
    for queue in contenders(now, queues) {
        let share = shares.entry(owner(queue)).or_default();
        *share = u128::from(queue.hints.share).max(*share);
    }
    let (total, period) = (shares.values().sum::<u128>().max(1), period.as_nanos().max(1));
    let (phase, mut so_far) = (now.as_nanos() % period, 0);
    let mut ends = shares.iter().map(|(&owner, share)| {
        so_far += share;
        (owner, period * so_far / total)
    });
    let Some((current, end)) = ends.find(|&(_, end)| phase < end) else { return Decision::new([]) };
    let left = Duration::from_nanos((end - phase).try_into().unwrap_or(u64::MAX));
    let decision = Decision::new(queues.iter().map(|queue| owner(queue) == current));
    decision.until((shares.len() > 1).then(|| now + left)).until(first_lapse(now, queues))
}

/// Runs the contender of the lowest `level` that has had least, and looks again after a `slice`.
fn in_turns(
    now: Duration,
    queues: &[QueueState],
    slice: Duration,
    level: impl Fn(&QueueState) -> u32,
) -> Decision {
    let order = |a: &&QueueState, b: &&QueueState| {
        level(a).cmp(&level(b)).then(a.virtual_time.total_cmp(&b.virtual_time))
    };
    let Some(chosen) = contenders(now, queues).min_by(order) else { return Decision::new([]) };
    let has_rival = contenders(now, queues).nth(1).is_some();
    let decision = Decision::new(queues.iter().map(|queue| queue.id == chosen.id));
    decision.until(has_rival.then(|| now.saturating_add(slice))).until(first_lapse(now, queues))
}

fn feedback_level(now: Duration, queue: &QueueState, slice: Duration) -> u32 {
    let is_owed = queue.is_held || now.saturating_sub(queue.held_changed) < slice;
    if is_owed && queue.last_wait >= slice.saturating_mul(STARVED_SLICES) {
        return 0;
    }
    let slices = queue.burst.as_nanos() / slice.as_nanos().max(1);
    1 + (slices + 1).ilog2().min(LOWER_LEVELS)
}

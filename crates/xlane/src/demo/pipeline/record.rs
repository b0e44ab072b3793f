//! What each rank did, and when.

use std::ops::Range;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use hixl_exec::Path;
use serde::{Deserialize, Serialize};
use xlane_core::{Command, Level};

use crate::demo::trace::now;

/// Times, taken by commands as a stream reaches them.
pub(super) struct Stopwatch(Sender<Duration>, Receiver<Duration>);

impl Stopwatch {
    pub(super) fn new() -> Self {
        let (sender, receiver) = mpsc::channel();
        Self(sender, receiver)
    }

    pub(super) fn lap(&self) -> Command {
        self.lap_with(|| ())
    }

    pub(super) fn lap_with(&self, observe: impl FnOnce() + Send + 'static) -> Command {
        let laps = self.0.clone();
        Command::host_function(move || {
            let _ = laps.send(now());
            observe();
        })
    }

    /// The times that have been taken since the last call, in groups.
    pub(super) fn laps<const N: usize>(&self) -> Vec<[Duration; N]> {
        Vec::from_iter(self.1.try_iter()).as_chunks().0.to_vec()
    }
}

/// When a prefill rank began a layer, and when it had finished each stage.
#[derive(Clone, Copy)]
pub(super) struct Stages {
    pub(super) began: Duration,
    pub(super) computed: Duration,
    pub(super) gathered: Duration,
    pub(super) stored: Duration,
}

impl From<[Duration; 4]> for Stages {
    fn from([began, computed, gathered, stored]: [Duration; 4]) -> Self {
        Self { began, computed, gathered, stored }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct PrefillRecord {
    /// When it was in the meeting before the first layer.
    pub(super) met: Range<Duration>,
    /// The [`Stages`] of each layer.
    pub(super) laps: Vec<[Duration; 4]>,
    pub(super) path: Option<Path>,
    pub(super) has_add: bool,
    pub(super) has_all_gather: bool,
    pub(super) is_heap_on_one_host: bool,
}

impl PrefillRecord {
    /// Its layers, by the clock of a rank that `met` it.
    ///
    /// All ranks are in a meeting at some one moment. Readings that allow for that are taken as they
    /// are, as those of one host always do. Another host's are moved, so that the meeting ends alike.
    pub(super) fn layers(&self, met: &Range<Duration>) -> Vec<Stages> {
        let agree = self.met.start <= met.end && met.start <= self.met.end;
        let convert = |time| if agree { time } else { time - self.met.end + met.end };
        self.laps.iter().map(|laps| laps.map(convert).into()).collect()
    }
}

/// A command of one of decode's queues.
#[derive(Clone, Copy)]
pub(super) struct Job {
    pub(super) submitted: Duration,
    pub(super) began: Duration,
    pub(super) ended: Duration,
}

pub(super) struct QueueRecord {
    pub(super) level: Level,
    pub(super) bulk: Vec<Job>,
    /// One for each layer, with whether it found the bulk queue suspended.
    pub(super) urgent: Vec<(Job, bool)>,
}

impl QueueRecord {
    /// The bulk jobs that were submitted before `urgent`, and ended after it.
    pub(super) fn overtaken_by(&self, urgent: Job) -> usize {
        let is_overtaken = |it: &&Job| it.submitted < urgent.submitted && it.ended > urgent.ended;
        self.bulk.iter().filter(is_overtaken).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_another_hosts_clock_is_moved() {
        let at = Duration::from_secs;
        let record = PrefillRecord {
            met: at(100)..at(103),
            laps: vec![[104, 105, 106, 107].map(at)],
            path: None,
            has_add: true,
            has_all_gather: false,
            is_heap_on_one_host: true,
        };
        for (met, began) in [(102..110, 104), (90..101, 104), (1..2, 3), (500..502, 503)] {
            assert_eq!(record.layers(&(at(met.start)..at(met.end)))[0].began, at(began));
        }
    }
}

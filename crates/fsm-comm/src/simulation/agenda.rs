//! The virtual clock, and what is to happen on it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

pub(super) struct Agenda<T> {
    /// The one reading of the real clock. Only distances from it matter.
    origin: Instant,
    now: Instant,
    /// Tasks for the same moment run in the order in which they were added.
    tasks: BTreeMap<(Instant, u64), T>,
    added: u64,
}

impl<T> Agenda<T> {
    pub(super) fn new() -> Self {
        let origin = Instant::now();
        Self { origin, now: origin, tasks: BTreeMap::new(), added: 0 }
    }

    pub(super) fn now(&self) -> Instant {
        self.now
    }

    pub(super) fn elapsed(&self) -> Duration {
        self.now - self.origin
    }

    pub(super) fn add(&mut self, due: Instant, task: T) {
        self.added += 1;
        self.tasks.insert((due.max(self.now), self.added), task);
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.tasks.first_key_value().map(|(&(due, _), _)| due)
    }

    /// Moves the clock on to the next task.
    pub(super) fn pop(&mut self) -> Option<T> {
        let ((due, _), task) = self.tasks.pop_first()?;
        self.now = due;
        Some(task)
    }
}

//! A stream's thread.

use std::time::{Duration, Instant};

use super::{POLL, Shared, aborted};
use crate::control::{Stall, settings};
use crate::{Error, Kind, Result};

/// A stream that was idle is always late to start. A busy one is late once in this many tasks.
const TASKS_PER_DELAY: u32 = 32;

pub(super) fn run(shared: &Shared, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut state = shared.state.lock();
    let mut was_idle = true;
    loop {
        let Some((task, submitted)) = state.queue.pop_front() else {
            if state.closing {
                return;
            }
            was_idle = true;
            shared.work.wait(&mut state);
            continue;
        };
        let number = state.finished + 1;
        drop(state);

        let delay = settings().max_delay.mul_f64(random.f64());
        let is_late = (random.u32(..TASKS_PER_DELAY) == 0) | std::mem::take(&mut was_idle);
        let start = Instant::now() + if is_late { delay } else { Duration::ZERO };
        let turn = Turn { shared, number, submitted, deadline: None };
        let outcome = task.run(turn, start);

        state = shared.state.lock();
        match outcome {
            Err(error) if error.kind == Kind::Aborted => {}
            Err(error) if state.stops_on_failure => _ = shared.group.0.set(error),
            Err(error) => _ = state.failure.get_or_insert(error),
            Ok(()) => {}
        }
        state.finished = number;
        shared.progress.notify_all();
    }
}

/// A running task's view of its stream. An error from any method must end the task.
#[derive(Debug)]
pub struct Turn<'a> {
    shared: &'a Shared,
    number: u64,
    pub(super) submitted: Instant,
    pub(super) deadline: Option<Instant>,
}

impl Turn<'_> {
    /// Waits while streams are stalled, and fails if the task must not go on.
    pub fn proceed(&self) -> Result {
        self.sleep_until(Instant::now())
    }

    /// As [`Self::proceed`], but not before `time`.
    pub fn sleep_until(&self, time: Instant) -> Result {
        let mut state = self.shared.state.lock();
        loop {
            let (now, stall) = (Instant::now(), settings().stall);
            if stall != Stall::Hung {
                if self.number <= state.aborted {
                    return Err(aborted());
                }
                self.shared.group.check()?;
                if self.deadline.is_some_and(|deadline| deadline <= now) {
                    return Err(Error::new(Kind::TaskTimeout, "the task ran out of time"));
                }
            }
            let wake = match stall {
                Stall::Off if time <= now => return Ok(()),
                Stall::Off => time,
                Stall::Abortable | Stall::Hung => now + POLL,
            };
            self.shared.work.wait_until(&mut state, wake);
        }
    }

    /// Polls until `is_ready`.
    pub fn wait_until(&self, mut is_ready: impl FnMut() -> bool) -> Result {
        let mut pause = POLL / 32;
        while !is_ready() {
            self.sleep_until(Instant::now() + pause)?;
            pause = POLL.min(2 * pause);
        }
        Ok(())
    }
}

//! Waiting for jobs, and learning from the stream which have ended.

use xlane_core::{Deadline, Error, ErrorKind, Result, Sequence};

use super::{Guard, Queue, Role, SLICE};

impl Queue {
    /// Waits until job `number` and all before it have ended.
    pub(super) fn await_end(&self, number: u64, deadline: Deadline) -> Result<Guard<'_>> {
        let mut state = self.state.lock();
        state.log.status(number)?;
        let mut is_last_look = false;
        while state.log.first_open() <= number {
            if is_last_look {
                let message = format_args!("command {number} is still pending");
                return Err(Error::new(ErrorKind::Timeout, message));
            }
            is_last_look = deadline.has_passed();
            state = match state.log.last_in_flight_through(number) {
                Some(sequence) if state.log.first_unlaunched() > number => {
                    let soon = deadline.min(Deadline::after(SLICE));
                    state.watching += 1;
                    let (mut state, outcome) = self.synchronise(state, sequence, soon);
                    state.watching -= 1;
                    // The worker tells the scheduler, so that this caller need not wake the others.
                    match (self.drive(state, Role::Caller), outcome) {
                        (state, Ok(())) => state,
                        (_, Err(stuck)) if is_last_look => return Err(stuck),
                        // It may yet let go by the caller's deadline.
                        (state, Err(_)) => self.sleep_until_past(state, number, soon),
                    }
                }
                _ => self.sleep_until_past(state, number, deadline),
            };
        }
        Ok(state)
    }

    /// Learns, without waiting, how far the stream has come with the jobs up to `number`.
    pub(super) fn look(&self, number: u64) -> Guard<'_> {
        let state = self.state.lock();
        match state.log.last_in_flight_through(number) {
            Some(sequence) => {
                self.advance(self.synchronise(state, sequence, self.at_once).0, Role::Caller)
            }
            None => state,
        }
    }

    /// Waits on the stream for `sequence`, and notes its progress. Fails only if it is stuck.
    pub(super) fn synchronise<'a>(
        &'a self,
        state: Guard<'a>,
        sequence: Sequence,
        deadline: Deadline,
    ) -> (Guard<'a>, Result<()>) {
        let recalls = state.log.recalls;
        if recalls % 2 == 1 {
            return (self.sleep_until_past(state, 0, deadline), Ok(()));
        }
        drop(state);
        let waited = self.stream.wait(sequence, deadline);
        let (completed, is_resting) = (self.stream.completed(), self.stream.is_resting());
        let mut state = self.state.lock();
        // Across a recall, `sequence` may have named another command or none: it proves nothing.
        if state.log.recalls != recalls {
            return (state, Ok(()));
        }
        let (ended, outcome) = match waited {
            Err(error) if error.kind() == ErrorKind::Stuck => (None, Err(error)),
            Err(error) if error.kind() != ErrorKind::Timeout => (Some((sequence, error)), Ok(())),
            _ => (None, Ok(())),
        };
        state.log.is_resting = is_resting;
        state.log.note_progress(completed, ended);
        (state, outcome)
    }

    /// Sleeps until job `number` has left the queue; with 0, until any task ends.
    pub(super) fn sleep_until_past<'a>(
        &'a self,
        mut state: Guard<'a>,
        number: u64,
        deadline: Deadline,
    ) -> Guard<'a> {
        state.wake_after = state.wake_after.min(number);
        self.changed.wait_until(state, deadline)
    }
}

//! The launch worker: it watches the stream, refills the window, and runs callbacks.

use std::time::Duration;

use xlane_core::Deadline;

use super::{Guard, Queue, Role, SLICE};
use crate::sync;

/// How often a parked stream is looked at. Its command may have ended just before the park.
const PARKED_SLICE: Duration = Duration::from_millis(20);
/// How long a queue that has run dry keeps its turn. Its waiter gets a core before the queues that
/// resume do, and a loop that submits and waits never troubles the scheduler.
const LINGER: Duration = Duration::from_micros(30);

impl Queue {
    /// The worker's life.
    pub(crate) fn work(&self) {
        let mut state = self.advance(self.state.lock(), Role::Worker);
        while !state.is_closing || !state.log.is_drained() {
            state = self.watch(state);
            if state.log.is_drained() && self.has_news(&state) && !state.is_closing {
                drop(state);
                sync::sleep(LINGER);
                state = self.state.lock();
            }
            state.log.is_stream_full = false;
            state = self.advance(state, Role::Worker);
        }
    }

    /// Waits for whatever the worker's next task depends on.
    fn watch<'a>(&'a self, mut state: Guard<'a>) -> Guard<'a> {
        let (log, soon) = (&state.log, || Deadline::after(SLICE));
        if let Some((number, event)) = log.awaited().map(|(number, event)| (number, event.clone()))
        {
            let deadline = if log.sync_point().is_some() { self.at_once } else { soon() };
            drop(state);
            // Its record may have been submitted since, to a queue that should now be lent a turn.
            self.announce();
            let _ = event.wait(deadline);
            let has_ended = event.is_complete() != Ok(false);
            state = self.state.lock();
            if has_ended {
                state.log.unblocked = number;
                return state;
            }
            if state.log.sync_point().is_none() {
                return state;
            }
        }
        match state.log.sync_point() {
            None if state.log.is_stream_full => self.needed.wait_until(state, soon()),
            None => self.needed.wait_until(state, Deadline::after(Duration::MAX)),
            Some(_) if state.log.is_parked() => {
                drop(self.needed.wait_until(state, Deadline::after(PARKED_SLICE)));
                self.look(u64::MAX)
            }
            Some(_) if state.watching > 0 && state.log.backlog() == 0 => {
                self.needed.wait_until(state, Deadline::after(Duration::MAX))
            }
            Some(_) if let Some(pause) = state.log.pause() => {
                let will_launch = state.log.backlog() > 0;
                drop(state);
                // Otherwise a submitter does the launching, and is the one to be left in peace.
                if will_launch {
                    self.stream.keep_off_core();
                }
                sync::sleep(pause);
                self.look(u64::MAX)
            }
            Some(sequence) => match self.synchronise(state, sequence, soon()) {
                (state, Ok(())) => state,
                // A stuck stream answers at once.
                (state, Err(_)) => self.needed.wait_until(state, soon()),
            },
        }
    }
}

//! Finding out what the device has finished, and waiting for it.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, thread};

use parking_lot::MutexGuard;
use xlane_core::{Command, Deadline, Error, ErrorKind, Result, Sequence};

use super::{Shared, State, in_host_function};
use crate::accelerator::invalid;

/// How long a waiter polls before it starts to sleep.
const SPIN: Duration = Duration::from_micros(50);
/// A waiter sleeps for a sixteenth of the time that it has waited, and no longer than this.
const LONGEST_NAP: Duration = Duration::from_millis(2);
/// How often to ask whether a stream that makes no progress has failed. Asking is slow.
const FAILURE_CHECK: Duration = Duration::from_millis(50);

impl Shared {
    pub(super) fn wait(self: &Arc<Self>, sequence: Sequence, deadline: Deadline) -> Result<()> {
        let Sequence(number) = sequence;
        if sequence > self.state.lock().submitted {
            return Err(invalid(format_args!("command {number} has not been submitted")));
        }
        let state =
            self.lock_when(deadline, |state| state.completed >= sequence || state.is_quiet());
        match self.ended.get() {
            _ if state.completed >= sequence => Ok(()),
            Some(error) if state.is_quiet() => Err(error.clone()),
            Some(error) => {
                let message =
                    format_args!("the device has not let go of command {number}: {error}");
                Err(Error::new(ErrorKind::Stuck, message))
            }
            None => {
                Err(Error::new(ErrorKind::Timeout, format!("command {number} is still pending")))
            }
        }
    }

    /// Retires commands until the state is `ready`, or until `deadline`, and locks it.
    pub(super) fn lock_when(
        self: &Arc<Self>,
        deadline: Deadline,
        ready: impl Fn(&State) -> bool,
    ) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        let mut since = None;
        while !ready(&state) {
            let now = Instant::now();
            MutexGuard::unlocked(&mut state, || self.poll());
            if ready(&state) || now >= deadline.instant() {
                break;
            }
            let waited = now - *since.get_or_insert(now);
            if waited < SPIN {
                MutexGuard::unlocked(&mut state, thread::yield_now);
            } else {
                let nap = (waited / 16).min(LONGEST_NAP).min(deadline.remaining());
                self.changed.wait_for(&mut state, nap);
            }
        }
        state
    }

    /// Retires the commands that are done, unless another thread is at it. A failure ends the stream.
    pub(super) fn poll(self: &Arc<Self>) {
        if self.ended.get().is_some() {
            return self.start_stopper(&mut self.state.lock());
        }
        let Some(retiring) = self.retiring.try_lock().filter(|_| !in_host_function()) else {
            return;
        };
        if self.ended.get().is_none()
            && let Err(error) = self.retire(&retiring).and_then(|()| self.check())
        {
            self.end(error);
        }
    }

    /// Retires commands in order, until one is pending or has failed.
    pub(super) fn retire(&self, _retiring: &MutexGuard<'_, ()>) -> Result<()> {
        while self.is_first_done()? {
            // The command is counted only after it has let go, which its waiters rely on.
            let load = mem::take(&mut self.state.lock().in_flight[0].load);
            load.finish(Ok(()));
            let mut state = self.state.lock();
            state.in_flight.pop_front();
            state.completed.0 += 1;
            state.silent_since = None;
            self.changed.notify_all();
        }
        Ok(())
    }

    fn is_first_done(&self) -> Result<bool> {
        let state = self.state.lock();
        let Some(first) = state.in_flight.front() else { return Ok(false) };
        let (marker, host_call) = (first.marker.clone()?, first.load.host_call.clone());
        let awaited = match &first.load.command {
            Some(Command::WaitFor { event, .. }) => Some(event.clone()),
            _ => None,
        };
        drop(state);
        // The device knows nothing of how a host function or another stream has fared.
        Ok(host_call.map_or(Ok(true), |call| call.is_done())?
            && awaited.map_or(Ok(true), |event| event.is_complete())?
            && marker.is_passed()?)
    }

    /// Asks the driver about a stream that has gone silent, as one does after a failed task.
    fn check(&self) -> Result<()> {
        let mut state = self.state.lock();
        if state.in_flight.is_empty()
            || state.silent_since.get_or_insert_with(Instant::now).elapsed() < FAILURE_CHECK
        {
            return Ok(());
        }
        state.silent_since = None;
        drop(state);
        self.queue.check()
    }
}

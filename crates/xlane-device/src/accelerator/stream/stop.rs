//! Seeing out the work of a stream that has ended, or has been dropped.

use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{mem, thread};

use xlane_core::{Deadline, Error};

use super::{Shared, State, in_host_function};

/// How long work that must not be overtaken waits for a stream's abort to reach the driver.
const DISCARD_PATIENCE: Duration = Duration::from_secs(1);
const SHORTEST_NAP: Duration = Duration::from_micros(20);
const LONGEST_NAP: Duration = Duration::from_millis(20);

impl Shared {
    /// Ends the stream because of `error`. Says whether it had not ended before.
    pub(super) fn end(self: &Arc<Self>, error: Error) -> bool {
        let mut state = self.state.lock();
        let is_first = self.ended.set(error).is_ok();
        self.start_stopper(&mut state);
        self.changed.notify_all();
        is_first
    }

    /// Ends the stream, and gives the driver a moment to discard the work in it.
    pub(super) fn end_and_discard(self: &Arc<Self>, error: Error) {
        if self.end(error) {
            let is_live = |state: &mut State| !state.discarded && !state.is_quiet();
            self.changed.wait_while_for(&mut self.state.lock(), is_live, DISCARD_PATIENCE);
        }
    }

    /// A driver's abort can block for as long as the device hangs, so it gets a thread, and callers
    /// keep their deadlines. If none can be started, the next poll tries again.
    pub(super) fn start_stopper(self: &Arc<Self>, state: &mut State) {
        if let Some(error) = self.ended.get()
            && state.stopper.is_none()
            && !state.is_quiet()
        {
            let (stream, error) = (self.clone(), error.clone());
            let thread = thread::Builder::new().name("xlane-stop".into());
            state.stopper = thread.spawn(move || stream.stop(&error)).ok();
        }
    }

    fn stop(&self, error: &Error) {
        // Markers mean nothing after an abort, so this is the last chance to count what succeeded.
        let retiring = self.retiring.lock();
        let _ = self.retire(&retiring);
        drop(retiring);

        // Followers go first, in case the abort releases them to run on without what they awaited.
        let mut state = self.state.lock();
        state.frozen = true;
        let followers = state.in_flight.iter_mut().flat_map(|it| mem::take(&mut it.followers));
        let followers = Vec::from_iter(followers);
        drop(state);
        for follower in followers.iter().filter_map(Weak::upgrade) {
            follower.end_and_discard(error.clone());
        }

        self.wait_until_idle();
        let mut state = self.state.lock();
        let loads = Vec::from_iter(state.in_flight.iter_mut().map(|it| mem::take(&mut it.load)));
        drop(state);
        for load in loads {
            load.finish(Err(error.clone()));
        }
        self.state.lock().in_flight.clear();
        self.changed.notify_all();
    }

    /// Aborts the work, and returns only with proof that the device has let go of it.
    fn wait_until_idle(&self) {
        let (mut is_aborted, mut nap) = (false, SHORTEST_NAP);
        loop {
            // What is issued during an abort may outlive it, and needs another.
            let is_issuing = self.state.lock().issuing;
            if !is_aborted && self.queue.abort().is_ok() {
                is_aborted = !is_issuing;
                self.state.lock().discarded = true;
                self.changed.notify_all();
            }
            if !is_issuing && self.queue.is_idle() == Ok(true) {
                return;
            }
            thread::sleep(nap);
            nap = (nap * 2).min(LONGEST_NAP);
        }
    }

    /// Lets the work in a dropped stream finish.
    pub(super) fn abandon(self: &Arc<Self>) {
        self.poll();
        let mut state = self.state.lock();
        if state.is_quiet() {
            // The stopper has only to return. Joined, it cannot be the one to close the device
            // while the process exits.
            let stopper = state.stopper.take().filter(|_| !in_host_function());
            drop(state);
            stopper.map(thread::JoinHandle::join);
        } else if state.stopper.is_none() {
            let stream = self.clone();
            let drain =
                move || drop(stream.lock_when(Deadline::after(Duration::MAX), State::is_quiet));
            if let Err(error) = thread::Builder::new().name("xlane-drain".into()).spawn(drain) {
                tracing::error!(%error, "cannot start a thread to drain a stream; it is leaked");
                mem::forget(self.clone());
            }
        }
    }
}

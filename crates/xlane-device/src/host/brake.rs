//! What stops a host stream's threads: for a while, when it is parked or it is another stream's turn
//! on their unit, or for good.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crossbeam::utils::CachePadded;
use parking_lot::{Condvar, Mutex};
use xlane_core::{Deadline, Error, ErrorKind, Result, YieldPoint};

use super::unit::Turn;

#[derive(Debug, Default)]
pub(super) struct Brake {
    /// Whether the stream is parked, resting or has ended. All that follows from it is read under
    /// the lock.
    is_applied: AtomicBool,
    /// Whether the stream's own thread has stopped moving until it next passes. Set under the lock.
    is_resting: AtomicBool,
    turn: Option<Turn>,
    /// Why the stream runs nothing more. It is set with `state` locked.
    ended: OnceLock<Error>,
    /// Apart from the fields above, which a submitter reads for each command.
    state: CachePadded<Mutex<State>>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    /// Threads that may be running the stream's work.
    moving: usize,
    parked_since: Option<Instant>,
    /// The length of all the earlier stops.
    parked_for: Duration,
}

impl Brake {
    pub(super) fn new(turn: Option<Turn>) -> Self {
        Self { turn, ..Self::default() }
    }

    /// The place in its unit's order, if it is on one, of a command that is submitted now.
    pub(super) fn draw_ticket(&self) -> u64 {
        self.turn.as_ref().map_or(0, Turn::draw_ticket)
    }

    /// Lets the unit's earlier commands run before the one that `ticket` gives.
    #[inline]
    pub(super) fn await_turn(&self, ticket: impl FnOnce() -> Option<u64>) {
        if let Some(turn) = &self.turn
            && ticket().is_some_and(|ticket| !turn.keep_for(ticket))
        {
            self.resting(|| ());
        }
    }

    pub(super) fn is_resting(&self) -> bool {
        self.is_resting.load(Ordering::Relaxed)
    }

    /// Ends a [rest](YieldPoint::rest), if there is one.
    #[inline]
    pub(super) fn rise(&self) {
        if self.is_resting() {
            let state = self.state.lock();
            self.is_resting.store(false, Ordering::Relaxed);
            self.apply(&state);
            drop(state);
            self.move_on();
        }
    }

    /// Runs `work` as a thread that parking waits for. It must pass the brake before it acts.
    pub(super) fn moving<T>(&self, work: impl FnOnce() -> T) -> T {
        self.state.lock().moving += 1;
        let result = work();
        self.halt();
        result
    }

    /// Lets a [moving](Self::moving) thread `wait` without holding up a park.
    pub(super) fn resting<T>(&self, wait: impl FnOnce() -> T) -> T {
        self.halt();
        let result = wait();
        self.move_on();
        result
    }

    fn halt(&self) {
        self.turn.iter().for_each(Turn::give_up);
        self.state.lock().moving -= 1;
        self.changed.notify_all();
    }

    fn move_on(&self) {
        self.turn.iter().for_each(|turn| turn.take(|| self.ended.get().is_some()));
        self.state.lock().moving += 1;
    }

    fn apply(&self, state: &State) {
        let is_applied =
            state.parked_since.is_some() || self.ended.get().is_some() || self.is_resting();
        self.is_applied.store(is_applied, Ordering::Relaxed);
    }

    pub(super) fn park(&self, deadline: Deadline) -> Result<()> {
        let mut state = self.state.lock();
        state.parked_since.get_or_insert_with(Instant::now);
        self.is_applied.store(true, Ordering::Relaxed);
        self.changed.wait_while_until(&mut state, |state| state.moving > 0, deadline.instant());
        if state.moving > 0 {
            let message = "the running command has not reached a yield point";
            return Err(Error::new(ErrorKind::Timeout, message));
        }
        Ok(())
    }

    pub(super) fn unpark(&self) {
        let mut state = self.state.lock();
        if let Some(since) = state.parked_since.take() {
            state.parked_for += since.elapsed();
            self.apply(&state);
            self.changed.notify_all();
        }
    }

    /// How long the stream has been parked, over its whole life.
    pub(super) fn parked_for(&self) -> Duration {
        let state = self.state.lock();
        state.parked_for + state.parked_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Ends the stream because of `error`, unless it has ended already.
    pub(super) fn end(&self, error: Error) {
        let _state = self.state.lock();
        self.ended.get_or_init(|| error);
        self.is_applied.store(true, Ordering::Relaxed);
        self.changed.notify_all();
    }

    /// Fails if the stream has ended.
    pub(super) fn check(&self) -> Result<()> {
        self.ended.get().cloned().map_or(Ok(()), Err)
    }

    #[cold]
    fn stop(&self) -> Result<()> {
        self.rise();
        let is_held =
            |state: &mut State| state.parked_since.is_some() && self.ended.get().is_none();
        while is_held(&mut self.state.lock()) {
            self.resting(|| self.changed.wait_while(&mut self.state.lock(), is_held));
        }
        self.check()
    }
}

impl YieldPoint for Brake {
    #[inline]
    fn pass(&self) -> Result<()> {
        if self.is_applied.load(Ordering::Relaxed) { self.stop() } else { Ok(()) }
    }

    fn rest(&self) -> Result<()> {
        let state = self.state.lock();
        if !self.is_resting.swap(true, Ordering::Relaxed) {
            self.apply(&state);
            drop(state);
            self.halt();
        }
        self.check()
    }
}

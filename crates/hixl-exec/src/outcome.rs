//! Where an operation's one result is left for whoever waits.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;

use parking_lot::{Condvar, Mutex};
use smallvec::SmallVec;
use xlane_core::{Deadline, Error, Result};

use crate::wakers;

/// Work that can be told to end early.
pub(crate) trait Stop: Send + Sync {
    /// Returns once the work no longer uses local memory. Calling it again is harmless.
    fn stop(&self, why: Error);

    /// The same for a thread that serves other peers: it may return before a device has let go.
    fn stop_soon(self: Arc<Self>, why: Error) {
        self.stop(why);
    }
}

impl<F: Fn(Error) + Send + Sync> Stop for F {
    fn stop(&self, why: Error) {
        self(why);
    }
}

type Observer<T> = Box<dyn FnOnce(Result<T>) -> Result<T> + Send>;

pub(crate) struct Outcome<T> {
    /// Set under the lock, and read without it by those who poll.
    finished: AtomicBool,
    state: Mutex<State<T>>,
    changed: Condvar,
}

struct State<T> {
    result: Option<Result<T>>,
    observer: Option<Observer<T>>,
    waker: Option<Waker>,
    /// What `stop` is passed on to. With none, stopping just fails the outcome.
    work: Option<Arc<dyn Stop>>,
    /// Remembered for work that begins after the stop.
    stopped: Option<Error>,
    held: SmallVec<[Box<dyn Send>; 4]>,
}

impl<T> Outcome<T> {
    pub(crate) fn new() -> Arc<Self> {
        let (result, observer, waker, work, stopped) = Default::default();
        let state = State { result, observer, waker, work, stopped, held: SmallVec::new() };
        let finished = AtomicBool::new(false);
        Arc::new(Self { finished, state: Mutex::new(state), changed: Condvar::new() })
    }

    /// An outcome whose result passes through `observer` before anyone else can see it.
    pub(crate) fn observed(
        observer: impl FnOnce(Result<T>) -> Result<T> + Send + 'static,
    ) -> Arc<Self> {
        let outcome = Self::new();
        outcome.state.lock().observer = Some(Box::new(observer));
        outcome
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.finished.load(Ordering::Acquire)
    }

    /// Keeps `guard` until the outcome is finished.
    pub(crate) fn hold(&self, guard: impl Send + 'static) {
        let mut state = self.state.lock();
        if !self.is_finished() {
            state.held.push(Box::new(guard));
        }
    }

    /// Names the work that is under way now, in place of any earlier stage.
    pub(crate) fn depend_on(&self, work: Arc<dyn Stop>) {
        let mut state = self.state.lock();
        if self.is_finished() {
            return;
        }
        let (_earlier, stopped) = (state.work.replace(work.clone()), state.stopped.clone());
        drop(state);
        if let Some(why) = stopped {
            work.stop(why);
        }
    }

    pub(crate) fn stop(&self, why: Error) {
        self.stop_with(why, |work, why| work.stop(why));
    }

    pub(crate) fn stop_soon(&self, why: Error) {
        self.stop_with(why, Stop::stop_soon);
    }

    fn stop_with(&self, why: Error, stop: fn(Arc<dyn Stop>, Error)) {
        let mut state = self.state.lock();
        state.stopped = Some(why.clone());
        let work = state.work.clone();
        drop(state);
        match work {
            Some(work) => stop(work, why),
            None => self.finish(Err(why)),
        }
    }

    /// Sets the result, unless there already is one.
    pub(crate) fn finish(&self, result: Result<T>) {
        let mut state = self.state.lock();
        if self.is_finished() {
            return;
        }
        state.result = Some(match state.observer.take() {
            Some(observer) => observer(result),
            None => result,
        });
        let released = (state.work.take(), std::mem::take(&mut state.held));
        let waker = state.waker.take();
        self.finished.store(true, Ordering::Release);
        drop(state);
        self.changed.notify_all();
        drop(released);
        waker.into_iter().for_each(wakers::wake);
    }

    /// Sleeps until the outcome is finished or `deadline` passes, and says whether it is finished.
    pub(crate) fn wait(&self, deadline: Deadline) -> bool {
        if !self.is_finished() {
            let unfinished = |_: &mut _| !self.is_finished();
            self.changed.wait_while_until(&mut self.state.lock(), unfinished, deadline.instant());
        }
        self.is_finished()
    }

    /// Arranges for `waker` to be woken, unless the outcome is already finished.
    pub(crate) fn will_wake(&self, waker: &Waker) -> bool {
        let mut state = self.state.lock();
        let waits = !self.is_finished();
        let _earlier = std::mem::replace(&mut state.waker, waits.then(|| waker.clone()));
        drop(state);
        waits
    }

    pub(crate) fn take(&self) -> Option<Result<T>> {
        self.state.lock().result.take()
    }
}

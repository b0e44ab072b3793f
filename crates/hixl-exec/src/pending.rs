//! The handle of an operation that is under way.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use xlane_core::{Deadline, Error, ErrorKind, Result};

use crate::link::Link;
use crate::outcome::Outcome;
use crate::runtime::Timers;

/// An operation that is under way. It can be polled, waited for, cancelled, or awaited on any
/// executor. Its timeout runs whether or not anyone is looking.
///
/// Dropping the handle cancels the operation, so that no byte lands once nobody expects it.
#[must_use = "dropping the handle cancels the operation; call `detach` to let it run"]
pub struct Pending<T>(State<T>);

enum State<T> {
    /// The result is here, or has been handed out.
    Settled(Option<Result<T>>),
    Running {
        outcome: Arc<Outcome<T>>,
        limit: TimeLimit,
        link: Option<Arc<Link>>,
    },
}

/// A timeout that has started to run.
#[derive(Clone, Copy)]
pub(crate) struct TimeLimit {
    timeout: Duration,
    pub(crate) deadline: Deadline,
}

impl TimeLimit {
    pub(crate) fn start(timeout: Duration) -> Self {
        Self { timeout, deadline: Deadline::after(timeout) }
    }

    /// How long it has run: one that started now would end so much later.
    pub(crate) fn elapsed(self) -> Duration {
        Deadline::after(self.timeout).instant() - self.deadline.instant()
    }

    pub(crate) fn error(self) -> Error {
        Error::new(ErrorKind::Timeout, format_args!("timed out after {:?}", self.timeout))
    }
}

impl<T> Pending<T> {
    pub(crate) fn settled(result: Result<T>) -> Self {
        Self(State::Settled(Some(result)))
    }

    /// A handle on `outcome`. A thread that waits for it will poll `link` itself for a moment.
    pub(crate) fn new(outcome: Arc<Outcome<T>>, limit: TimeLimit, link: Option<Arc<Link>>) -> Self {
        Self(State::Running { outcome, limit, link })
    }

    /// Has the engine enforce the timeout. A blocking call skips this, as `wait` does it too.
    pub(crate) fn timed_by(self, timers: &Arc<Timers>) -> Self
    where
        T: Send + 'static,
    {
        if let State::Running { outcome, limit, .. } = &self.0 {
            let (theirs, limit) = (outcome.clone(), *limit);
            outcome.hold(timers.at(limit.deadline, move || theirs.stop_soon(limit.error())));
        }
        self
    }

    /// Whether the operation has ended, so that [`wait`](Self::wait) returns at once.
    pub fn is_finished(&self) -> bool {
        match &self.0 {
            State::Settled(_) => true,
            State::Running { outcome, .. } => outcome.is_finished(),
        }
    }

    /// Waits up to `patience`, and says whether the operation has ended. If not, it goes on.
    pub fn finishes_within(&self, patience: Duration) -> bool {
        let State::Running { outcome, limit, link } = &self.0 else { return true };
        if let Some(link) = link.as_ref().filter(|_| !patience.is_zero()) {
            link.attend()
                .poll_until(patience.min(limit.deadline.remaining()), || outcome.is_finished());
        }
        let until = Deadline::after(patience);
        if !outcome.wait(until.min(limit.deadline)) && limit.deadline.has_passed() {
            outcome.stop(limit.error());
            outcome.wait(until);
        }
        outcome.is_finished()
    }

    /// Waits for the result. At the timeout, the operation is stopped and fails.
    pub fn wait(mut self) -> Result<T> {
        if !self.is_finished() {
            self.finishes_within(Duration::MAX);
        }
        self.take()
    }

    /// Stops the operation. When this returns, a transfer no longer uses its local region.
    ///
    /// The result is [`Cancelled`](ErrorKind::Cancelled), unless the operation ended first. A
    /// write waits a quarter of a second at most for its target to say which, and is otherwise
    /// [`Unconfirmed`](ErrorKind::Unconfirmed).
    pub fn cancel(&self) {
        if let State::Running { outcome, .. } = &self.0
            && !outcome.is_finished()
        {
            outcome.stop(cancelled());
        }
    }

    /// Starts a [`cancel`](Self::cancel), for a thread that must not wait for a device. The local
    /// region is free once the operation [is finished](Self::is_finished).
    pub fn start_cancel(&self) {
        if let State::Running { outcome, .. } = &self.0
            && !outcome.is_finished()
        {
            outcome.stop_soon(cancelled());
        }
    }

    /// Lets the operation run to its end or its timeout, with nobody told of the result.
    pub fn detach(mut self) {
        self.0 = State::Settled(None);
    }

    fn take(&mut self) -> Result<T> {
        let result = match std::mem::replace(&mut self.0, State::Settled(None)) {
            State::Settled(result) => result,
            State::Running { outcome, .. } => outcome.take(),
        };
        result.unwrap_or_else(|| {
            Err(Error::new(ErrorKind::InvalidArgument, "the result has already been taken"))
        })
    }
}

fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "cancelled by the caller")
}

// The result is only ever moved out, never pinned.
impl<T> Unpin for Pending<T> {}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        match &self.0 {
            State::Running { outcome, .. } if outcome.will_wake(context.waker()) => Poll::Pending,
            _ => Poll::Ready(self.take()),
        }
    }
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        self.cancel();
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").field("finished", &self.is_finished()).finish()
    }
}

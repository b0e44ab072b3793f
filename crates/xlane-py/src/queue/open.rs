//! A queue that has not been closed, and the waits on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use pyo3::prelude::*;
use xqueue_preempt::{Command, Deadline, Error, ErrorKind, Sequence, Stream, XQueue};

use super::commands::Calls;
use crate::errors::Result;
use crate::memory::Loans;
use crate::waiting::in_slices;
use crate::words::seconds;

/// How long a running command is given to stop, after a failure or when its queue is closed.
const STOPS_WITHIN: Duration = Duration::from_secs(10);

/// Each call holds this, so closing never takes the queue from under one.
pub(super) struct Open {
    pub(super) queue: XQueue,
    pub(super) loans: Loans,
    pub(super) calls: Arc<Calls>,
    /// Whether a caller has been told of the failure that ended the queue.
    is_failure_known: AtomicBool,
}

impl Open {
    pub(super) fn new(queue: XQueue) -> Self {
        let (loans, calls, is_failure_known) = Default::default();
        Self { queue, loans, calls, is_failure_known }
    }

    pub(super) fn submit(&self, py: Python<'_>, command: Command, timeout: f64) -> Result<u64> {
        let mut in_hand = Some(command);
        self.retry(py, timeout, |queue, deadline| {
            let command = in_hand.take().expect("only a refusal is tried again");
            queue.submit(command, deadline).map(|Sequence(number)| number).map_err(|refused| {
                in_hand = Some(refused.value);
                refused.error
            })
        })
    }

    /// Fails only with what nobody has been told yet.
    pub(super) fn drain(&self, py: Python<'_>) -> Result<()> {
        self.retry(py, f64::INFINITY, |queue, deadline| {
            queue.resume();
            let is_news = |error: &Error| {
                matches!(error.kind(), ErrorKind::Timeout | ErrorKind::Stuck)
                    || !self.is_failure_known.load(Ordering::Relaxed)
            };
            queue.wait_all(deadline).err().filter(is_news).map_or(Ok(()), Err)
        })
    }

    /// Call it without the interpreter lock. A call that is under way on another thread is left to
    /// drop the queue.
    pub(super) fn end(self: Arc<Self>, aborts: bool) -> Result<()> {
        let deadline = Deadline::after(STOPS_WITHIN);
        if aborts {
            self.queue.abort(deadline)?;
        }
        if let Some(Self { queue, loans, .. }) = Arc::into_inner(self) {
            // Its failure has been raised, or is the abort.
            let _ = queue.close(deadline);
            drop(loans);
        }
        Ok(())
    }

    /// Makes `call` in slices, for as long as it times out.
    pub(super) fn retry<T: Send>(
        &self,
        py: Python<'_>,
        timeout: f64,
        mut call: impl FnMut(&XQueue, Deadline) -> xlane_core::Result<T> + Send,
    ) -> Result<T> {
        let (mut late, mut stuck_at) = (None, None);
        let ended = in_slices(py, seconds(timeout)?, |slice| {
            let outcome = call(&self.queue, Deadline::after(slice));
            let is_early = match outcome.as_ref().err().map(Error::kind) {
                Some(ErrorKind::Timeout) => true,
                // A device that has failed takes longer than a slice to let go.
                Some(ErrorKind::Stuck) => {
                    !stuck_at.get_or_insert_with(|| Deadline::after(STOPS_WITHIN)).has_passed()
                }
                _ => false,
            };
            late = Some(outcome);
            late.take_if(|_| !is_early)
        })?;
        self.loans.recover();
        ended.or(late).expect("the call was made").map_err(|error| {
            if !matches!(error.kind(), ErrorKind::Timeout | ErrorKind::Stuck | ErrorKind::Cancelled)
            {
                self.is_failure_known.store(true, Ordering::Relaxed);
            }
            self.calls.explain(py, error)
        })
    }
}

//! One entry in a stream.

use std::fmt;
use std::time::{Duration, Instant};

use super::{Mark, Transfer, Turn};
use crate::memory::Span;
use crate::{Error, Kind, Result};

type Body = Box<dyn FnOnce(&Turn<'_>) -> Result + Send>;

/// Something for a stream to do. It holds its memory until it has ended or been discarded.
pub struct Task {
    body: Body,
    limit: Option<Duration>,
    mark: Option<Mark>,
    /// How it fails on request, if it is the kind of task that can.
    pub(super) fault: Option<Kind>,
    pub(super) doom: Option<Error>,
}

impl Task {
    /// Runs `body` on the stream's thread.
    pub fn new(body: impl FnOnce(&Turn<'_>) -> Result + Send + 'static) -> Self {
        Self { body: Box::new(body), limit: None, mark: None, fault: None, doom: None }
    }

    /// Copies.
    pub fn copy(transfer: Transfer) -> Self {
        Self::new(move |turn| transfer.run_in(turn)).failing_as(Kind::CopyFault)
    }

    /// Sets every byte of `spans`.
    pub fn fill(spans: Vec<Span>, byte: u8) -> Self {
        let fill = move |_: &Turn<'_>| {
            spans.iter().for_each(|span| span.fill(byte));
            Ok(())
        };
        Self::new(fill).failing_as(Kind::CopyFault)
    }

    /// Settles `mark` when the stream gets this far.
    pub fn reach(mark: Mark) -> Self {
        Self { mark: Some(mark), ..Self::new(|_| Ok(())) }
    }

    /// Holds the stream until `mark` is reached: for ever, if its own stream discarded it.
    pub fn wait_for(mark: Mark) -> Self {
        Self::new(move |turn| turn.wait_until(|| mark.reached_at().is_some()))
    }

    /// Has the task fail if it is still waiting `limit` after it started.
    pub fn within(self, limit: Option<Duration>) -> Self {
        Self { limit, ..self }
    }

    /// Keeps `value` until the task has ended.
    pub fn holding(self, value: impl Send + 'static) -> Self {
        let inner = self.body;
        let body = move |turn: &Turn<'_>| {
            let _held = value;
            inner(turn)
        };
        Self { body: Box::new(body), ..self }
    }

    /// Makes it a task that can be failed on request, with an error of `kind`.
    pub fn failing_as(self, kind: Kind) -> Self {
        Self { fault: Some(kind), ..self }
    }

    pub(super) fn run(self, mut turn: Turn<'_>, start: Instant) -> Result {
        let outcome = turn.sleep_until(start).and_then(|()| {
            turn.deadline = self.limit.map(|limit| Instant::now() + limit);
            self.doom.map_or_else(|| (self.body)(&turn), Err)
        });
        if let Some(mark) = self.mark {
            mark.settle(outcome.clone());
        }
        outcome
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").finish_non_exhaustive()
    }
}

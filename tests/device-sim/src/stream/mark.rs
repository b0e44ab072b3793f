//! A point in a stream, of which events are made.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::{Error, Kind, Result};

/// A point in a stream. It is reached even after a failed task, unless that stopped the stream.
#[derive(Clone, Debug, Default)]
pub struct Mark(Arc<(Mutex<Option<Result<Instant>>>, Condvar)>);

impl Mark {
    /// When the stream got there, if it has.
    pub fn reached_at(&self) -> Option<Instant> {
        self.0.0.lock().as_ref()?.as_ref().ok().copied()
    }

    /// Whether it has been neither reached nor discarded.
    pub fn is_pending(&self) -> bool {
        self.0.0.lock().is_none()
    }

    /// Waits until it is reached, or gives the reason why it never will be.
    pub fn wait(&self, timeout: Option<Duration>) -> Result {
        let (outcome, settled) = &*self.0;
        let mut outcome = outcome.lock();
        match timeout {
            Some(timeout) => _ = settled.wait_while_for(&mut outcome, |it| it.is_none(), timeout),
            None => settled.wait_while(&mut outcome, |it| it.is_none()),
        }
        let late = || Err(Error::new(Kind::Timeout, "the event has not been reached"));
        outcome.clone().unwrap_or_else(late).map(drop)
    }

    pub(super) fn settle(&self, outcome: Result) {
        let (slot, settled) = &*self.0;
        *slot.lock() = Some(outcome.map(|()| Instant::now()));
        settled.notify_all();
    }
}

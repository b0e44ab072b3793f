use std::time::Duration;

use serde::{Deserialize, Serialize};
use xlane_core::{Error, ErrorKind, Result};

/// What a queue tells its scheduler. Each policy reads the hints that it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[must_use]
pub struct Hints {
    /// Higher goes first. The default is 0.
    pub priority: i32,
    /// Its part of the device, relative to the others': 75 and 25, or 3 and 1. The default is 100.
    pub share: u32,
    /// How soon after it gets work that work should be done.
    pub deadline: Option<Duration>,
    /// How long its work may be kept waiting in all, after which it goes first.
    pub laxity: Option<Duration>,
}

impl Default for Hints {
    fn default() -> Self {
        Self { priority: 0, share: 100, deadline: None, laxity: None }
    }
}

impl Hints {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets [`priority`](field@Self::priority).
    pub fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }

    /// Sets [`share`](field@Self::share).
    pub fn share(self, share: u32) -> Self {
        Self { share, ..self }
    }

    /// Sets [`deadline`](field@Self::deadline).
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// Sets [`laxity`](field@Self::laxity).
    pub fn laxity(self, laxity: Duration) -> Self {
        Self { laxity: Some(laxity), ..self }
    }

    pub(crate) fn check(self) -> Result<()> {
        if self.share == 0 {
            let message = "a share must be at least 1; to stop a queue, suspend it";
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        Ok(())
    }
}

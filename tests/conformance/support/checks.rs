//! Assertions, and ways to wait that do not depend on the host's speed.

use std::fmt::{Debug, Display};
use std::thread;

use hixl_exec::{Error, Result};

use super::*;

/// Polls until `condition` holds.
#[track_caller]
pub(crate) fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < PATIENCE, "waited in vain until {what}");
        thread::sleep(Duration::from_micros(200));
    }
}

/// Repeats a race, which checks whatever outcome it gets, until it reports the one that matters.
#[track_caller]
pub(crate) fn retry_until(what: &str, race: impl FnMut(u32) -> bool) {
    assert!((0..12).any(race), "it never happened that {what}");
}

/// Gives what must not happen the time to. A slow host can only make this miss a bug.
pub(crate) fn linger() {
    thread::sleep(Duration::from_millis(30));
}

pub(crate) trait ResultChecks {
    /// Asserts a failure of one of these kinds.
    fn fails_with_any(self, kinds: &[ErrorKind]) -> Error;

    #[track_caller]
    fn fails_with(self, kind: ErrorKind) -> Error
    where
        Self: Sized,
    {
        self.fails_with_any(&[kind])
    }
}

impl<T: Debug> ResultChecks for Result<T> {
    #[track_caller]
    fn fails_with_any(self, kinds: &[ErrorKind]) -> Error {
        match self {
            Err(error) if kinds.contains(&error.kind()) => error,
            other => panic!("expected a failure among {kinds:?}, and got {other:?}"),
        }
    }
}

pub(crate) trait ErrorChecks {
    /// Asserts that the message has `part` in it.
    fn naming(&self, part: impl Display) -> &Self;
}

impl ErrorChecks for Error {
    #[track_caller]
    fn naming(&self, part: impl Display) -> &Self {
        assert!(self.to_string().contains(&part.to_string()), "`{self}` does not name `{part}`");
        self
    }
}

pub(crate) trait NodeChecks {
    /// Asserts that `runs` have brought their bytes from a source full of `pattern`.
    fn assert_has(&self, pattern: Pattern, runs: &[Run]);
    /// Asserts that no notification is unread.
    fn assert_not_notified(&self);
}

impl NodeChecks for Node {
    #[track_caller]
    fn assert_has(&self, pattern: Pattern, runs: &[Run]) {
        if let Some((offset, byte)) = self.mismatch(pattern, runs.to_vec()) {
            panic!("offset {offset} has {byte:#04x}, and not its byte of {pattern:?}");
        }
    }

    #[track_caller]
    fn assert_not_notified(&self) {
        assert_eq!(self.notifications(Duration::ZERO), [b""; 0]);
    }
}

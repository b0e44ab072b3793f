//! Waits that release the interpreter lock, and that Ctrl-C ends.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use pyo3::prelude::*;
use xlane_core::Deadline;

use crate::errors::Result;

/// The longest that a signal's handler is kept waiting.
pub(crate) const SLICE: Duration = Duration::from_millis(20);

/// Calls `wait` with short times until it gives something, or until `timeout` has passed.
pub(crate) fn in_slices<T: Send>(
    py: Python<'_>,
    timeout: Duration,
    mut wait: impl FnMut(Duration) -> Option<T> + Send,
) -> Result<Option<T>> {
    let deadline = Deadline::after(timeout);
    loop {
        let found = py.detach(|| wait(deadline.remaining().min(SLICE)));
        if found.is_some() || deadline.has_passed() {
            return Ok(found);
        }
        py.check_signals()?;
    }
}

/// Runs a `call` that waits for a peer on a thread of its own. After Ctrl-C it goes on to its
/// timeout, so it must touch no memory of the caller's.
pub(crate) fn aside<T: Send + 'static>(
    py: Python<'_>,
    call: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let (sender, receiver) = mpsc::channel();
    let spawned =
        thread::Builder::new().name("xlane-call".into()).spawn(move || sender.send(call()).is_ok());
    spawned.map_err(|cause| xlane_core::Error::io("cannot start a thread", cause))?;
    let answer = in_slices(py, Duration::MAX, move |slice| match receiver.recv_timeout(slice) {
        Err(mpsc::RecvTimeoutError::Timeout) => None,
        answer => Some(answer.ok()),
    })?;
    Ok(answer.flatten().expect("the call's thread has panicked"))
}

//! Waits on a heap, which release the interpreter lock, and which Ctrl-C or closing ends.
//!
//! A collective cannot be cut into slices, so its wait runs Python's signal handlers from inside,
//! with the team's lock held. That is safe because the locks that a wait holds are never taken under
//! the interpreter lock, and a handler may not start another wait.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::prelude::*;
use xlane_core::ErrorKind;

use crate::errors::{Failure, Result};

thread_local! {
    /// What a signal's handler raised during this thread's wait.
    static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
    static IN_HANDLER: Cell<bool> = const { Cell::new(false) };
}

/// For [`HeapBuilder::interrupt`](shmem_heap::HeapBuilder::interrupt).
pub(super) fn interrupt(closing: Arc<AtomicBool>) -> impl Fn() -> bool + Send + Sync {
    move || {
        IN_HANDLER.set(true);
        let raised = Python::try_attach(|py| py.check_signals().err()).flatten();
        IN_HANDLER.set(false);
        let gives_up = raised.is_some() || closing.load(Ordering::Relaxed);
        RAISED.set(raised);
        gives_up
    }
}

/// Whether this thread is in a signal's handler, above a wait.
pub(super) fn is_in_handler() -> bool {
    IN_HANDLER.get()
}

pub(super) fn wait<T: Send, E: Into<Failure> + Send>(
    py: Python<'_>,
    call: impl FnOnce() -> Result<T, E> + Send,
) -> Result<T> {
    if is_in_handler() {
        let message = "a signal's handler cannot wait on a heap while it interrupts such a wait";
        return Err(Failure::unsupported(message));
    }
    py.detach(call).map_err(|error| RAISED.take().map_or_else(|| error.into(), Failure::Python))
}

/// Passes good `arguments` on. For bad ones it takes the place of the collective call that they
/// were for, so that the other members get an error too.
pub(super) fn together<T>(
    py: Python<'_>,
    team: &shmem_heap::Team,
    arguments: Result<T>,
) -> Result<T> {
    arguments.map_err(|failure| {
        let error = xlane_core::Error::new(ErrorKind::InvalidArgument, &failure);
        match wait(py, || team.agree_on(Err(error))) {
            Err(raised @ Failure::Python(_)) => raised,
            _ => failure,
        }
    })
}

//! Knowing when a reader has to be woken, so that a busy one costs no system call.

use super::sync::{AtomicU64, Ordering, fence};

/// The number of threads that are polling for work. At zero, new work must ring a bell.
///
/// The two fences pair up: either the last to leave sees the new work, or its author sees zero.
#[derive(Clone, Copy)]
pub(crate) struct Attendance<'a>(pub(crate) &'a AtomicU64);

impl Attendance<'_> {
    pub(crate) fn arrive(self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }

    /// The caller must then look for work once more before it sleeps.
    pub(crate) fn leave(self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    /// Whether work that the caller has just published could go unseen.
    pub(crate) fn needs_bell(self) -> bool {
        fence(Ordering::SeqCst);
        self.0.load(Ordering::Relaxed) == 0
    }
}

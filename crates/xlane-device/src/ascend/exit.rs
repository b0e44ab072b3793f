//! Keeping away from the runtime once the process is exiting. ACL must not be finalised then, and
//! its own destructors may already have run. The kernel frees whatever is left.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use xlane_core::{Error, ErrorKind, Result};

static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// Call this once the runtime has started. Exit handlers run newest first, so ours precedes its.
pub(super) fn watch() {
    extern "C" fn note() {
        IS_EXITING.store(true, Ordering::Relaxed);
    }
    static WATCHED: Once = Once::new();
    // SAFETY: the C library runs the handler before it would unload this code.
    WATCHED.call_once(|| _ = unsafe { libc::atexit(note) });
}

#[inline]
pub(super) fn check() -> Result<()> {
    if IS_EXITING.load(Ordering::Relaxed) {
        return Err(Error::new(ErrorKind::Device, "ACL cannot be called while the process exits"));
    }
    Ok(())
}

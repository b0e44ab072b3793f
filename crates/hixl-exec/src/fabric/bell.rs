use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use xlane_core::{Error, Result};

/// Tells a server to stop. Once it has rung, its descriptor is readable for ever.
pub(crate) struct Bell {
    has_rung: AtomicBool,
    descriptor: OwnedFd,
}

impl Bell {
    pub(super) fn new() -> Result<Self> {
        let descriptor = eventfd(0, EventfdFlags::CLOEXEC)
            .map_err(|cause| Error::io("cannot make an event descriptor", cause))?;
        Ok(Self { has_rung: AtomicBool::new(false), descriptor })
    }

    pub(super) fn ring(&self) {
        self.has_rung.store(true, Ordering::Relaxed);
        // Adding to an eventfd cannot fail.
        let _ = rustix::io::write(&self.descriptor, &1u64.to_ne_bytes());
    }

    pub(crate) fn has_rung(&self) -> bool {
        self.has_rung.load(Ordering::Relaxed)
    }

    /// For a server that has nothing to do but stay.
    pub(crate) fn wait(&self) {
        while !self.has_rung() {
            // The only failure is an interruption.
            let _ = poll(&mut [PollFd::new(self, PollFlags::IN)], None);
        }
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

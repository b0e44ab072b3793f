//! Stopping a transfer that a device is still working on, without waiting for it.
//!
//! The wait moves to a thread of its own. Meanwhile the station starts nothing, so the stopped
//! transfer's last chunk cannot land on top of a later one.

use std::sync::{Arc, mpsc};

use super::Station;

/// While this lives, its station's shuttles take no work.
struct Fence(Arc<Station>);

impl Drop for Fence {
    fn drop(&mut self) {
        self.0.lower_fence();
    }
}

impl Station {
    /// Runs `wait` behind a fence, and then `then`, on another thread if one can be had.
    pub(crate) fn wait_aside(
        self: &Arc<Self>,
        wait: impl FnOnce() + Send + 'static,
        then: impl FnOnce() + Send + 'static,
    ) {
        self.raise_fence();
        let fence = Fence(self.clone());
        let work = move || {
            wait();
            drop(fence);
            then();
        };
        let (handover, handed) = mpsc::channel();
        // A thread that cannot be started drops its end, so the work comes back.
        let _ = self.threads.spawn("xlane-fence", move || handed.recv().into_iter().for_each(run));
        handover.send(work).unwrap_or_else(|refused| run(refused.0));
    }
}

fn run(work: impl FnOnce()) {
    work();
}

//! The locks of a queue. The loom models put their own here, and so test the code that ships.

use std::time::Duration;

pub(crate) use parking_lot::{Mutex, MutexGuard};
use xlane_core::Deadline;

#[derive(Default)]
pub(crate) struct Condvar(parking_lot::Condvar);

impl Condvar {
    pub(crate) fn notify_all(&self) {
        self.0.notify_all();
    }

    pub(crate) fn wait_until<'a, T>(
        &self,
        mut guard: MutexGuard<'a, T>,
        deadline: Deadline,
    ) -> MutexGuard<'a, T> {
        self.0.wait_until(&mut guard, deadline.instant());
        guard
    }
}

pub(crate) fn sleep(duration: Duration) {
    std::thread::sleep(duration);
}

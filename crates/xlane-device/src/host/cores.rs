//! Getting out of another thread's way, without being pinned.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// A move takes some tens of microseconds, and does not last if every core is busy.
const MOVE_EVERY: Duration = Duration::from_millis(2);

/// Moves this thread to another of its cores, if it `should` with so many to choose from. The
/// scheduler stays free to move it again.
pub fn leave_core(should: impl FnOnce(u32) -> bool) -> bool {
    let (Ok(allowed), here) = (sched_getaffinity(None), sched_getcpu()) else { return false };
    if here >= CpuSet::MAX_CPU || !should(allowed.count()) {
        return false;
    }
    let mut others = allowed;
    others.unset(here);
    // If the first fails, there is nothing to undo.
    sched_setaffinity(None, &others).and_then(|()| sched_setaffinity(None, &allowed)).is_ok()
}

/// The core on which a busy thread last ran.
///
/// Linux wakes a sleeper where it fell asleep, and on a small machine seldom looks for an idle core
/// instead. So one that naps beside the busy thread interrupts it every time.
#[derive(Debug)]
pub(super) struct Seat {
    core: AtomicUsize,
    no_move_before: Mutex<Instant>,
}

impl Default for Seat {
    fn default() -> Self {
        Self { core: AtomicUsize::new(usize::MAX), no_move_before: Mutex::new(Instant::now()) }
    }
}

impl Seat {
    /// For the busy thread.
    pub(super) fn take(&self) {
        let here = sched_getcpu();
        if self.core.load(Relaxed) != here {
            self.core.store(here, Relaxed);
        }
    }

    /// For any other.
    pub(super) fn avoid(&self) {
        if self.core.load(Relaxed) == sched_getcpu() {
            let (now, mut earliest) = (Instant::now(), self.no_move_before.lock());
            if now >= *earliest {
                *earliest = now + MOVE_EVERY;
                leave_core(|cores| cores > 1);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_leaves_its_core_keeps_all_that_it_may_use() {
        let before = sched_getaffinity(None).unwrap();
        assert!(!leave_core(|_| false));
        assert_eq!(leave_core(|cores| cores == before.count()), before.count() > 1);
        assert_eq!(sched_getaffinity(None).unwrap(), before);
    }
}

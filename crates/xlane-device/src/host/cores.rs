//! Getting out of another thread's way, without being pinned.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// How long to leave it. Looking takes some tens of microseconds from the busy thread, and a host
/// with no core free is likely to stay so.
const AFTER_A_MOVE: Duration = Duration::from_millis(2);
const AFTER_NONE: Duration = Duration::from_millis(20);

/// Moves this thread to another of its cores, if one is free. Behind a third thread it would wait
/// longer than it does here. The scheduler can move it again.
pub fn move_to_free_core() -> bool {
    let Ok(allowed) = sched_getaffinity(None) else { return false };
    runnable_threads().is_some_and(|count| count <= allowed.count()) && leave_core(allowed)
}

fn leave_core(allowed: CpuSet) -> bool {
    let here = sched_getcpu();
    if here >= CpuSet::MAX_CPU {
        return false;
    }
    let mut others = allowed;
    others.unset(here);
    // If the first fails, there is nothing to undo.
    sched_setaffinity(None, &others).and_then(|()| sched_setaffinity(None, &allowed)).is_ok()
}

/// How many times this thread has given its core to another while it could have run on.
pub fn turns_lost() -> u64 {
    // SAFETY: the structure is plain numbers, and the call writes only to it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &raw mut usage);
        usage
    };
    usage.ru_nivcsw as u64
}

/// How many threads on the whole host want a core right now.
fn runnable_threads() -> Option<u32> {
    let load = std::fs::read_to_string("/proc/loadavg").ok()?;
    load.split(' ').nth(3)?.split_once('/')?.0.parse().ok()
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
                *earliest = now + if move_to_free_core() { AFTER_A_MOVE } else { AFTER_NONE };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use super::*;

    #[test]
    fn a_thread_that_leaves_its_core_keeps_all_that_it_may_use() {
        let before = sched_getaffinity(None).unwrap();
        assert_eq!(leave_core(before), before.count() > 1);
        assert_eq!(sched_getaffinity(None).unwrap(), before);
    }

    #[test]
    fn a_thread_that_shares_its_core_loses_turns() {
        let mut here = CpuSet::new();
        here.set(sched_getcpu());
        let (is_over, give_up) = (AtomicBool::new(false), Instant::now() + Duration::from_secs(60));
        let share_core = || {
            sched_setaffinity(None, &here).unwrap();
            let before = turns_lost();
            while !is_over.load(Relaxed) && Instant::now() < give_up {
                is_over.fetch_or(turns_lost() > before, Relaxed);
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(share_core);
            scope.spawn(share_core);
        });
        assert!(is_over.into_inner());
    }
}

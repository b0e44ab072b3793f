//! A counter that threads wait for.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use xlane_core::Deadline;

/// How long a waiter polls before it sleeps.
const SPIN: Duration = Duration::from_micros(50);

/// Raising it costs no system call unless that gives a sleeper what it waits for.
#[derive(Debug)]
pub(super) struct Progress {
    count: AtomicU64,
    /// The least count that a sleeper waits for. A sleeper writes this and then reads `count`, and
    /// a raiser does the reverse, both `SeqCst`, so at least one sees the other.
    awaited: AtomicU64,
    sleepers: Mutex<()>,
    reached: Condvar,
}

impl Default for Progress {
    fn default() -> Self {
        let (count, awaited) = (AtomicU64::new(0), AtomicU64::new(u64::MAX));
        Self { count, awaited, sleepers: Mutex::new(()), reached: Condvar::new() }
    }
}

impl Progress {
    pub(super) fn get(&self) -> u64 {
        self.count.load(Ordering::SeqCst)
    }

    pub(super) fn set(&self, count: u64) {
        self.count.store(count, Ordering::SeqCst);
        if self.awaited.load(Ordering::SeqCst) <= count {
            let _sleepers = self.sleepers.lock();
            self.awaited.store(u64::MAX, Ordering::SeqCst);
            self.reached.notify_all();
        }
    }

    /// Says whether the counter reaches `count` by `deadline`.
    pub(super) fn wait_for(&self, count: u64, deadline: Deadline) -> bool {
        let mut spin_until = None;
        while self.get() < count {
            let now = Instant::now();
            if now >= *spin_until.get_or_insert(deadline.instant().min(now + SPIN)) {
                return self.sleep_for(count, deadline);
            }
            thread::yield_now();
        }
        true
    }

    fn sleep_for(&self, count: u64, deadline: Deadline) -> bool {
        let is_short = |(): &mut ()| {
            self.awaited.fetch_min(count, Ordering::SeqCst);
            self.get() < count
        };
        self.reached.wait_while_until(&mut self.sleepers.lock(), is_short, deadline.instant());
        self.get() >= count
    }
}

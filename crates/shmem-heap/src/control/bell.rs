use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use rustix::thread::futex::{self, Flags, Timespec};

/// Wakes a rank's sleeping threads. The word is odd while one may be asleep, and only rises, so a
/// ring between a sleeper's last look and its sleep is not lost.
#[repr(transparent)]
pub(crate) struct Bell(AtomicU32);

/// A promise to be woken by the next ring.
#[derive(Clone, Copy)]
pub(crate) struct Armed(u32);

impl Bell {
    /// Costs one load of a line that is seldom written, unless someone sleeps.
    #[inline]
    pub(crate) fn ring(&self) {
        let word = self.0.load(Relaxed);
        if word % 2 == 1 {
            self.wake(word);
        }
    }

    #[cold]
    fn wake(&self, word: u32) {
        // Of several ringers, one makes the system call.
        if self.0.compare_exchange(word, word.wrapping_add(1), SeqCst, Relaxed).is_ok() {
            let _ = futex::wake(&self.0, Flags::empty(), i32::MAX as u32);
        }
    }

    pub(crate) fn arm(&self) -> Armed {
        Armed(self.0.fetch_or(1, SeqCst) | 1)
    }

    /// Sleeps for at most `nap`, and says whether the bell has rung since it was `armed`.
    pub(crate) fn sleep(&self, Armed(armed): Armed, nap: Duration) -> bool {
        let _ = futex::wait(&self.0, Flags::empty(), armed, Timespec::try_from(nap).ok().as_ref());
        self.0.load(Relaxed) != armed
    }
}

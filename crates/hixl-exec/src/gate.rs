//! The one mechanism behind "no late bytes" inside a process.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{MappedRwLockReadGuard, RwLock, RwLockReadGuard};
use xlane_core::{Error, ErrorKind, Result};

/// How long `close` waits. It counts tries, not time, in case this whole process is paused.
const PATIENCE_SECONDS: u32 = if cfg!(test) { 3 } else { 10 };

/// A value that can be used only with a [`Pass`], and taken away once no pass is out.
///
/// A pass is held for one chunk or one non-blocking system call, and never across a wait for a
/// peer. So closing is quick even when the peer is frozen.
pub(crate) struct Gate<T> {
    latch: Latch,
    value: RwLock<Option<T>>,
}

/// How a gate stands, for one who holds a pass while a device works.
#[derive(Default)]
pub(crate) struct Latch {
    closing: AtomicBool,
    jammed: AtomicBool,
}

impl Latch {
    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.closing.load(Ordering::Relaxed)
    }

    /// The device will go on using the value after the pass is back, so no close may succeed.
    pub(crate) fn jam(&self) {
        // Giving the pass back publishes this.
        self.jammed.store(true, Ordering::Relaxed);
    }
}

pub(crate) type Pass<'a, T> = MappedRwLockReadGuard<'a, T>;

impl<T> Gate<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { latch: Latch::default(), value: RwLock::new(Some(value)) }
    }

    #[inline]
    pub(crate) fn enter(&self) -> Option<Pass<'_, T>> {
        if self.is_closed() {
            return None;
        }
        let value = self.value.try_read();
        let pass = value.and_then(|value| RwLockReadGuard::try_map(value, Option::as_ref).ok());
        if pass.is_none() {
            // A closer has been here. Whoever it turned away must see so in `is_closed` too.
            self.latch.closing.store(true, Ordering::Relaxed);
        }
        pass
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.latch.is_closed()
    }

    pub(crate) fn latch(&self) -> &Latch {
        &self.latch
    }

    /// Refuses new passes, and closes the gate if that needs no wait. Says whether it succeeded.
    pub(crate) fn bar(&self) -> bool {
        self.latch.closing.store(true, Ordering::Relaxed);
        self.value.try_write().is_some_and(|mut value| {
            *value = None;
            !self.latch.jammed.load(Ordering::Relaxed)
        })
    }

    /// Refuses new passes, waits for those that are out, and drops the value.
    pub(crate) fn close(&self) -> Result<()> {
        self.close_with(drop)
    }

    /// Like `close`, but `take` gets the value if it is still there. Every caller waits for the
    /// passes, and for any `take` that came before its own.
    pub(crate) fn close_with<R>(&self, take: impl FnOnce(Option<T>) -> R) -> Result<R> {
        self.latch.closing.store(true, Ordering::Relaxed);
        let wait = |_| self.value.try_write_for(Duration::from_secs(1));
        let value = self.value.try_write().or_else(|| (0..PATIENCE_SECONDS).find_map(wait));
        let taken = value.map(|mut value| take(value.take()));
        taken.filter(|_| !self.latch.jammed.load(Ordering::Relaxed)).ok_or_else(|| {
            let message = "a copy is still running and cannot be stopped; do not reuse the memory";
            Error::new(ErrorKind::Stuck, message)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn closing_waits_for_the_pass_that_is_out() {
        let gate = Gate::new(AtomicBool::new(false));
        let pass = gate.enter().unwrap();
        thread::scope(|scope| {
            let closer = scope.spawn(|| gate.close_with(|value| value.unwrap().into_inner()));
            while gate.enter().is_some() {
                thread::yield_now();
            }
            pass.store(true, Ordering::Relaxed);
            drop(pass);
            assert_eq!(closer.join().unwrap(), Ok(true));
        });
        assert_eq!(gate.close_with(|value| value.is_none()), Ok(true));
    }
}

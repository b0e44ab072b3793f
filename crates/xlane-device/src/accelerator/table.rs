//! Things of which a process may have only one, shared by all who ask for them.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use xlane_core::{Deadline, Error, ErrorKind, Result};

/// How long to wait for another thread that is making or releasing the same thing.
const PATIENCE: Duration = Duration::from_secs(120);

pub(super) struct Table<K, V> {
    /// An entry that cannot be upgraded is being made or being released.
    entries: Mutex<BTreeMap<K, Weak<V>>>,
    changed: Condvar,
}

/// A key's place in its table. The value drops it last, and only then can another be made.
pub(super) struct Listing(Box<dyn Fn() + Send + Sync>);

impl<K: Ord + Clone + Send + Sync, V: Send + Sync> Table<K, V> {
    pub(super) const fn new() -> Self {
        Self { entries: Mutex::new(BTreeMap::new()), changed: Condvar::new() }
    }

    pub(super) fn get_or_make(
        &'static self,
        key: K,
        make: impl FnOnce(Listing) -> Result<Arc<V>>,
    ) -> Result<Arc<V>> {
        let deadline = Deadline::after(PATIENCE);
        let mut entries = self.entries.lock();
        while let Some(entry) = entries.get(&key) {
            if let Some(value) = entry.upgrade() {
                return Ok(value);
            }
            if self.changed.wait_until(&mut entries, deadline.instant()).timed_out() {
                let message = "another thread is held up in the driver, opening or closing it";
                return Err(Error::new(ErrorKind::Timeout, message));
            }
        }
        entries.insert(key.clone(), Weak::new());
        drop(entries);

        let listed = key.clone();
        let value = make(Listing(Box::new(move || {
            self.entries.lock().remove(&listed);
            self.changed.notify_all();
        })))?;
        self.entries.lock().insert(key, Arc::downgrade(&value));
        self.changed.notify_all();
        Ok(value)
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        (self.0)();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
    use std::thread;

    use super::*;

    #[test]
    fn a_second_is_never_made_before_the_first_is_released() {
        static TABLE: Table<u8, Only> = Table::new();
        static EXISTS: AtomicBool = AtomicBool::new(false);
        struct Only {
            _listing: Listing,
        }
        impl Drop for Only {
            fn drop(&mut self) {
                thread::yield_now();
                EXISTS.store(false, SeqCst);
            }
        }
        let make = |_listing| {
            assert!(!EXISTS.swap(true, SeqCst));
            Ok(Arc::new(Only { _listing }))
        };
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..200).for_each(|_| drop(TABLE.get_or_make(0, make).unwrap())));
            }
        });
        assert!(TABLE.entries.lock().is_empty());
    }
}

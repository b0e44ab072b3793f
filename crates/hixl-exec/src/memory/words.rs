//! The control page: one generation word for each grant, which peers on this host map and check.
//!
//! It starts with the layout's version and the engine's life. The words follow.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use xlane_core::{Result, limits};
use xlane_device::host::HostMemory;

use crate::lockfree::generation;
use crate::wire::{self, Life};

const LIFE_AT: u64 = 8;
const WORDS_AT: u64 = 128;

/// Names one grant for ever: slots are reused, generations never.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Key {
    pub(crate) slot: u32,
    pub(crate) generation: u64,
}

impl Key {
    fn offset(self) -> u64 {
        WORDS_AT + 8 * u64::from(self.slot)
    }
}

/// This engine's control page.
pub(crate) struct Words {
    page: HostMemory,
    slots: Mutex<Slots>,
}

#[derive(Default)]
struct Slots {
    /// Reused newest first, so that few of the page's bytes are ever touched.
    free: Vec<u32>,
    ever_used: u32,
    last_generation: u64,
}

impl Words {
    pub(crate) fn new(life: Life) -> Result<Arc<Self>> {
        let page = HostMemory::shared_sparse(WORDS_AT + 8 * limits::GRANTS.max())?;
        let header = [&wire::VERSION.to_le_bytes()[..], &life.to_le_bytes()].concat();
        let view = page.view_mut().expect("new memory is writable");
        view.slice(0, header.len() as u64).copy_from(header[..].into());
        Ok(Arc::new(Self { page, slots: Mutex::default() }))
    }

    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.page.export().expect("the page is shared memory")
    }

    pub(crate) fn life_address(&self) -> u64 {
        self.page.view().as_ptr().addr() as u64 + LIFE_AT
    }

    pub(crate) fn issue(self: &Arc<Self>) -> Result<Word> {
        let mut slots = self.slots.lock();
        let slot = match slots.free.pop() {
            Some(slot) => slot,
            None => {
                limits::GRANTS.check(u64::from(slots.ever_used) + 1)?;
                slots.ever_used += 1;
                slots.ever_used - 1
            }
        };
        slots.last_generation += 1;
        let key = Key { slot, generation: slots.last_generation };
        // Whatever carries the key to a peer also publishes this.
        self.word(key).store(key.generation, Ordering::Relaxed);
        Ok(Word { words: self.clone(), key })
    }

    fn word(&self, key: Key) -> &AtomicU64 {
        self.page.atomic(key.offset()).expect("issued slots are inside the page")
    }
}

/// A live word, until it is revoked or dropped.
pub(crate) struct Word {
    words: Arc<Words>,
    pub(crate) key: Key,
}

impl Word {
    pub(crate) fn revoke(&self) {
        if generation::revoke(self.words.word(self.key), self.key.generation) {
            self.words.slots.lock().free.push(self.key.slot);
        }
    }
}

impl Drop for Word {
    fn drop(&mut self) {
        self.revoke();
    }
}

/// A peer's control page.
pub(crate) struct PeerWords(HostMemory);

impl PeerWords {
    pub(crate) fn import(descriptor: BorrowedFd<'_>) -> Result<Self> {
        let page = HostMemory::import(descriptor)?;
        wire::check_version("the control page", page.load(0).unwrap_or(0))?;
        Ok(Self(page))
    }

    #[inline]
    pub(crate) fn is_live(&self, key: Key) -> bool {
        key.generation != 0 && self.0.load(key.offset()) == Some(key.generation)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reused_slot_does_not_revive_its_old_key() {
        let words = Words::new(7).unwrap();
        let seen = PeerWords::import(words.descriptor()).unwrap();
        let old = words.issue().unwrap();
        assert!(seen.is_live(old.key));
        old.revoke();
        let (new, old_key) = (words.issue().unwrap(), old.key);
        drop(old);
        assert_eq!(new.key.slot, old_key.slot);
        assert!(seen.is_live(new.key) && !seen.is_live(old_key));
        assert!(!seen.is_live(Key { slot: u32::MAX, generation: 1 }));
    }
}

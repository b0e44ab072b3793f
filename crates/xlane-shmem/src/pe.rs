//! A running PE, and what the program's addresses are to its heap.

use std::collections::HashMap;
use std::ops::Range;

use parking_lot::Mutex;
use shmem_heap::{Element, Error, Heap, Result, Slice, Symmetric};

use crate::call::Call;
use crate::shortcuts::Shortcuts;
use crate::teams::{ActiveSets, Teams};
use crate::{ending, invalid};

pub(crate) struct Pe {
    /// These borrow from the heap, and so go before it.
    pub(crate) shortcuts: Shortcuts<'static>,
    pub(crate) heap: Heap,
    /// Where the program has the memory that the heap adopted first, in that order.
    pub(crate) globals: Box<[Range<usize>]>,
    /// What the program has allocated, by address.
    pub(crate) blocks: Mutex<HashMap<usize, Symmetric<u8>>>,
    pub(crate) teams: Teams,
    pub(crate) active_sets: ActiveSets,
    pub(crate) debug: bool,
}

impl Pe {
    /// The `bytes` at `address`, if all of them are symmetric.
    #[inline(always)]
    pub(crate) fn find(&self, address: usize, bytes: usize) -> Option<Slice<'_, u8>> {
        match self.globals.iter().position(|pages| pages.contains(&address)) {
            None => self.heap.locate(address, bytes),
            Some(index) => {
                let start = address - self.globals[index].start;
                self.heap.adopted(index)?.slice(start..start.saturating_add(bytes)).ok()
            }
        }
    }

    #[inline(always)]
    pub(crate) fn symmetric<T: Element>(&self, at: *const T, len: usize) -> Result<Slice<'_, T>> {
        let (address, bytes) = (at.addr(), len.saturating_mul(size_of::<T>()));
        self.find(address, bytes).ok_or_else(|| self.not_symmetric(address, bytes))?.cast()
    }

    #[cold]
    pub(crate) fn not_symmetric(&self, address: usize, bytes: usize) -> Error {
        invalid(match self.find(address, 1) {
            Some(_) => format!("the {bytes} bytes at {address:#x} run out of symmetric memory"),
            None => format!(
                "the address {address:#x} is not symmetric; use shmem_malloc, or a global or \
                 static variable of the executable"
            ),
        })
    }

    /// A failure that `call` reports by its result, which cannot carry the reason.
    pub(crate) fn note_refusal(&self, call: &Call, reason: Error) {
        if self.debug {
            ending::say("note", &reason.context(call.name()));
        }
    }
}

//! Room for a few records. A connection has it only while it holds bytes, so an idle one costs
//! little memory, and a thread that serves many keeps working in the same cache lines.

use std::cell::RefCell;
use std::mem;
use std::ops::{Deref, DerefMut};

/// Enough to spread the cost of a system call, and little enough to stay in a core's own cache.
const BYTES: usize = 96 << 10;
const SPARES_PER_THREAD: usize = 4;

thread_local! {
    static SPARES: RefCell<Vec<Box<[u8]>>> = const { RefCell::new(Vec::new()) };
}

/// Empty until it is claimed.
#[derive(Default)]
pub(super) struct Buffer(Box<[u8]>);

impl Buffer {
    pub(super) fn claim(&mut self) {
        if self.0.is_empty() {
            let spare = SPARES.try_with(|spares| spares.borrow_mut().pop());
            self.0 = spare.ok().flatten().unwrap_or_else(|| vec![0; BYTES].into());
        }
    }

    pub(super) fn release(&mut self) {
        let bytes = mem::take(&mut self.0);
        // A thread that is ending has no spares left to add to.
        let _ = SPARES.try_with(|spares| {
            let mut spares = spares.borrow_mut();
            if !bytes.is_empty() && spares.len() < SPARES_PER_THREAD {
                spares.push(bytes);
            }
        });
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

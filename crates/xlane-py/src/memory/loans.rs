//! Python's memory, held for commands that outlast the call that submitted them.

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::Mutex;
use xlane_core::{DeviceId, Memory};
use xlane_device::Accelerator;
use xlane_device::host::HostMemory;

use super::Operand;
use crate::errors::Result;

/// Operands that commands may be using, oldest first. Letting go of one takes the interpreter lock,
/// which a stream must not have to wait for, so callers do it.
#[derive(Default)]
pub(crate) struct Loans(Mutex<VecDeque<Loan>>);

struct Loan {
    memory: Arc<dyn Memory>,
    operand: Option<Operand>,
}

impl Loans {
    /// The span of `operand`, which must not be empty. Write it only if `operand` is writable.
    pub(crate) fn lend(&self, operand: Operand) -> Result<Arc<dyn Memory>> {
        let (span, place) = (operand.span(), operand.device());
        let memory: Arc<dyn Memory> = if place == DeviceId::HOST {
            let view = operand.view()?;
            let start = NonNull::new(view.as_ptr().cast_mut()).unwrap_or(NonNull::dangling());
            // SAFETY: the loan keeps the operand for as long as anything else has the memory. A
            // read-only one is only a copy's source, and Rust holds no reference to the bytes.
            Arc::new(unsafe { HostMemory::from_raw_parts(start, view.len() as usize) })
        } else {
            let (device, len) = (xlane_device::open(place)?, span.end - span.start);
            // SAFETY: the loan keeps the operand, as above.
            unsafe { Accelerator::of(&*device)?.borrow_memory(span.start, len, ())? }
        };
        self.0.lock().push_back(Loan { memory: memory.clone(), operand: Some(operand) });
        Ok(memory)
    }

    /// Lets go of the operands whose commands have ended.
    pub(crate) fn recover(&self) {
        let take_one = || self.0.lock().pop_front_if(|loan| loan.is_returned());
        // Each is dropped outside the lock, as that may run Python code.
        std::iter::from_fn(take_one).for_each(drop);
    }
}

impl Loan {
    fn is_returned(&mut self) -> bool {
        Arc::get_mut(&mut self.memory).is_some()
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if !self.is_returned() {
            // A command is stuck, and may yet touch it.
            std::mem::forget(self.operand.take());
        }
    }
}

//! The caller's own memory, lent to the engine for the length of one call.

use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

use hixl_exec::{Access, HostMemory, Region};
use xlane_core::Result;
use xlane_device::host::{View, ViewMut};

use super::Network;
use crate::invalid;

/// Nothing in this module's parent leaks one, so the region closes before the borrow ends.
pub(super) struct Loan<'a> {
    region: Region,
    bytes: PhantomData<View<'a>>,
}

impl Network {
    /// A region that is only ever to be a transfer's source.
    pub(super) fn lend<'a>(&self, bytes: View<'a>) -> Result<Loan<'a>> {
        let start = NonNull::new(bytes.as_ptr().cast_mut());
        let start = start.ok_or_else(|| invalid("a buffer is at address 0"))?;
        // SAFETY: a view's bytes stay readable for `'a`, which outlasts the loan, and no reference
        // covers them mutably. Peers are granted only reading, and this rank has the engine write
        // only to what came from `lend_mut`, as a view that allows that.
        let memory = unsafe { HostMemory::from_raw_parts(start, bytes.len() as usize) };
        let region =
            self.engine.register_memory(&self.temporary_name(), memory, Access::empty())?;
        Ok(Loan { region, bytes: PhantomData })
    }

    pub(super) fn lend_mut<'a>(&self, bytes: ViewMut<'a>) -> Result<Loan<'a>> {
        self.lend(bytes.view())
    }

    pub(super) fn temporary_name(&self) -> String {
        format!("buffer {}", self.temporaries.fetch_add(1, Relaxed))
    }
}

impl Deref for Loan<'_> {
    type Target = Region;

    fn deref(&self) -> &Region {
        &self.region
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        // Returning would hand the caller memory that a copy still uses.
        if let Err(error) = self.region.close_shared() {
            eprintln!("error: cannot take a buffer back from the network: {error}");
            std::process::abort();
        }
    }
}

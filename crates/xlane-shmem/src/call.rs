//! What a wrapper tells the core about itself, and how an error gets back to a caller in C.

use std::ffi::CStr;

use shmem_heap::{Error, Result};

use crate::pe::Pe;
use crate::{ending, invalid, life};

/// One of OpenSHMEM's routines: `xl_call` in `c/core.h`.
#[repr(C)]
pub(crate) struct Call {
    /// The bytes in one of its elements.
    pub(crate) width: u8,
    pub(crate) class: Class,
    name: [u8; 54],
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
#[expect(dead_code, reason = "C makes them")]
pub(crate) enum Class {
    Signed,
    Unsigned,
    Float,
}

impl Call {
    pub(crate) fn name(&self) -> &str {
        let name = CStr::from_bytes_until_nul(&self.name).ok();
        name.and_then(|name| name.to_str().ok()).unwrap_or_default()
    }

    /// Does the routine's work. Most cannot return an error, so one ends the job.
    #[inline(always)]
    pub(crate) fn run<'a, T>(&self, work: impl FnOnce(&'a Pe) -> Result<T>) -> T {
        match life::running().and_then(work) {
            Ok(value) => value,
            Err(error) => self.fail(error),
        }
    }

    #[cold]
    pub(crate) fn fail(&self, error: Error) -> ! {
        ending::fail(error.context(self.name()))
    }

    /// The bytes in `count` elements.
    #[inline]
    pub(crate) fn bytes(&self, count: usize) -> Result<usize> {
        let bytes = count.checked_mul(self.width.into()).filter(|&all| all <= isize::MAX as usize);
        bytes.ok_or_else(|| too_many(count))
    }
}

#[cold]
fn too_many(count: usize) -> Error {
    invalid(match count as isize {
        negative @ ..0 => format!("there cannot be {negative} elements"),
        _ => format!("{count} elements are more than memory can hold"),
    })
}

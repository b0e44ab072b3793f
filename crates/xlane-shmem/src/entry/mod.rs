//! The functions that the wrappers call, as `c/core.h` declares them.
//!
//! # Safety
//!
//! A symmetric address is checked, and used only through the heap. For any other pointer the
//! program vouches, as in any C library: it is null, or has as many elements as the call says.

mod atomics;
mod collectives;
mod memory;
mod rma;
mod strided;
mod teams;
mod waits;

use std::ffi::{CStr, c_char, c_int};
use std::ptr::NonNull;

use shmem_heap::{Error, Result, View, ViewMut};

use crate::call::Call;
use crate::{ending, invalid, life};

#[unsafe(no_mangle)]
unsafe extern "C" fn xl_load() {
    // SAFETY: the caller is the library's constructor, which runs ahead of the program.
    unsafe { life::load() }
}

#[unsafe(no_mangle)]
extern "C" fn xl_init(call: &Call) {
    life::init().unwrap_or_else(|error| call.fail(error));
}

#[unsafe(no_mangle)]
extern "C" fn xl_finalize(call: &Call) {
    life::finalize().unwrap_or_else(|error| call.fail(error));
}

#[unsafe(no_mangle)]
extern "C" fn xl_global_exit(_: &Call, status: c_int) -> ! {
    ending::exit_everywhere(life::running().ok(), status)
}

#[unsafe(no_mangle)]
extern "C" fn xl_my_pe(call: &Call) -> c_int {
    life::job().unwrap_or_else(|error| call.fail(error)).rank().0 as c_int
}

#[unsafe(no_mangle)]
extern "C" fn xl_n_pes(call: &Call) -> c_int {
    life::job().unwrap_or_else(|error| call.fail(error)).ranks() as c_int
}

#[unsafe(no_mangle)]
unsafe extern "C" fn xl_null_argument(call: &Call, name: *const c_char) -> ! {
    // SAFETY: the wrapper passes a literal.
    call.fail(null(&unsafe { CStr::from_ptr(name) }.to_string_lossy()))
}

#[cold]
fn null(argument: &str) -> Error {
    invalid(format_args!("`{argument}` is NULL"))
}

/// The program's own buffer, which need not exist if it is empty.
///
/// # Safety
///
/// `source` is null, or `bytes` bytes there can be read during the call.
#[inline(always)]
unsafe fn local_source<'a>(source: *const u8, bytes: usize) -> Result<View<'a>> {
    let start = NonNull::new(source.cast_mut()).or((bytes == 0).then(NonNull::dangling));
    // SAFETY: passed on to the caller.
    Ok(unsafe { View::new(start.ok_or_else(|| null("source"))?, bytes) })
}

/// # Safety
///
/// `dest` is null, or `bytes` bytes there can be written during the call.
#[inline(always)]
unsafe fn local_dest<'a>(dest: *mut u8, bytes: usize) -> Result<ViewMut<'a>> {
    let start = NonNull::new(dest).or((bytes == 0).then(NonNull::dangling));
    // SAFETY: passed on to the caller.
    Ok(unsafe { ViewMut::new(View::new(start.ok_or_else(|| null("dest"))?, bytes)) })
}

//! Puts and gets. On return a source has been read, and a get is complete, so the non-blocking
//! forms come here too. Only a put to another host may still be on its way.

use std::ffi::c_int;
use std::ptr::NonNull;

use shmem_heap::{Signal, Word};

use super::{local_dest, local_source};
use crate::call::Call;
use crate::pe::Pe;
use crate::teams::Context;
use crate::{globals, invalid, shortcuts};

#[unsafe(no_mangle)]
unsafe extern "C" fn xl_put(
    call: &Call,
    context: Context,
    dest: *mut u8,
    source: *const u8,
    count: usize,
    target: c_int,
) {
    // SAFETY: the program vouches for its buffer.
    unsafe {
        let done = match count.checked_mul(call.width.into()) {
            Some(8) => put_word::<u64>(context, dest, source, target),
            Some(4) => put_word::<u32>(context, dest, source, target),
            _ => None,
        };
        done.unwrap_or_else(|| put(call, context, dest, source, count, target));
    }
}

#[inline(always)]
unsafe fn put_word<T: Word>(
    context: Context,
    dest: *mut u8,
    source: *const u8,
    target: c_int,
) -> Option<()> {
    let source = NonNull::new(source.cast_mut())?.cast::<T>();
    // SAFETY: the program vouches for its buffer.
    shortcuts::word(context, dest.addr(), target)?.store(unsafe { source.read_unaligned() }).ok()
}

#[inline(never)]
unsafe fn put(
    call: &Call,
    context: Context,
    dest: *mut u8,
    source: *const u8,
    count: usize,
    target: c_int,
) {
    call.run(|pe| {
        let (rank, bytes @ 1..) = (pe.teams.rank(context, target)?, call.bytes(count)?) else {
            return Ok(());
        };
        // SAFETY: the program vouches for its buffer.
        pe.heap.put_nbi(pe.symmetric(dest, bytes)?, unsafe { local_source(source, bytes) }?, rank)
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn xl_get(
    call: &Call,
    context: Context,
    dest: *mut u8,
    source: *const u8,
    count: usize,
    target: c_int,
) {
    // SAFETY: the program vouches for its buffer.
    unsafe {
        let done = match count.checked_mul(call.width.into()) {
            Some(8) => get_word::<u64>(context, dest, source, target),
            Some(4) => get_word::<u32>(context, dest, source, target),
            _ => None,
        };
        done.unwrap_or_else(|| get(call, context, dest, source, count, target));
    }
}

#[inline(always)]
unsafe fn get_word<T: Word>(
    context: Context,
    dest: *mut u8,
    source: *const u8,
    target: c_int,
) -> Option<()> {
    let dest = NonNull::new(dest)?.cast::<T>();
    let value = shortcuts::word(context, source.addr(), target)?.load().ok()?;
    // SAFETY: the program vouches for its buffer.
    unsafe { dest.write_unaligned(value) };
    Some(())
}

#[inline(never)]
unsafe fn get(
    call: &Call,
    context: Context,
    dest: *mut u8,
    source: *const u8,
    count: usize,
    target: c_int,
) {
    call.run(|pe| {
        let (rank, bytes @ 1..) = (pe.teams.rank(context, target)?, call.bytes(count)?) else {
            return Ok(());
        };
        // SAFETY: the program vouches for its buffer.
        let dest = unsafe { local_dest(dest, bytes) }?;
        match pe.find(source.addr(), bytes) {
            Some(source) => pe.heap.get(dest, source, rank),
            None if globals::is_constant(source.addr(), bytes) => {
                // SAFETY: the executable has these bytes mapped.
                unsafe { local_source(source, bytes) }.map(|same_here| dest.copy_from(same_here))
            }
            None => Err(pe.not_symmetric(source.addr(), bytes)),
        }
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn xl_put_signal(
    call: &Call,
    context: Context,
    dest: *mut u8,
    source: *const u8,
    count: usize,
    word: *mut u64,
    value: u64,
    operator: c_int,
    target: c_int,
) {
    call.run(|pe| {
        let (rank, bytes) = (pe.teams.rank(context, target)?, call.bytes(count)?);
        let signal = match operator {
            1 => Signal::Set(value),
            2 => Signal::Add(value),
            _ => return Err(invalid(format_args!("{operator} is not a SHMEM_SIGNAL_ operator"))),
        };
        let dest = pe.symmetric(if bytes == 0 { word.cast() } else { dest }, bytes)?;
        // SAFETY: the program vouches for its buffer.
        let source = unsafe { local_source(source, bytes) }?;
        pe.heap.put_signal(dest, source, pe.symmetric(word, 1)?, signal, rank)
    });
}

#[unsafe(no_mangle)]
extern "C" fn xl_fence(call: &Call) {
    call.run(|Pe { heap, .. }| heap.fence());
}

#[unsafe(no_mangle)]
extern "C" fn xl_quiet(call: &Call) {
    call.run(|Pe { heap, .. }| heap.quiet());
}

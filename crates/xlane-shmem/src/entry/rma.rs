//! Puts and gets. Each is complete when it returns, so the non-blocking forms come here too.

use std::ffi::c_int;

use shmem_heap::{Result, Signal, Source, Strides, Target};

use super::{local_dest, local_source};
use crate::call::Call;
use crate::pe::Pe;
use crate::teams::Context;
use crate::{globals, invalid};

#[unsafe(no_mangle)]
unsafe extern "C" fn xl_put(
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
        pe.heap.put(pe.symmetric(dest, bytes)?, unsafe { local_source(source, bytes) }?, rank)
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

/// Evaluates `$work` with `$element` as plain bytes of the call's width.
macro_rules! by_width {
    ($call:expr, $element:ident => $work:expr) => {
        by_width!($call, $element => $work, 1 2 4 8 16)
    };
    ($call:expr, $element:ident => $work:expr, $($width:literal)*) => {
        match $call.width {
            $($width => {
                type $element = [u8; $width];
                $work
            })*
            other => unreachable!("no routine has elements of {other} bytes"),
        }
    };
}
pub(super) use by_width;

/// A strided copy, and the bytes that it spans on each side.
pub(super) struct Strided {
    pub(super) strides: Strides,
    pub(super) dest_bytes: usize,
    pub(super) source_bytes: usize,
}

impl Strided {
    pub(super) fn new(call: &Call, dst: isize, sst: isize, count: usize) -> Result<Self> {
        if dst < 1 || sst < 1 {
            return Err(invalid(format_args!(
                "a stride must be 1 or more; these are {dst} and {sst}"
            )));
        }
        let strides = Strides { dst: dst as usize, src: sst as usize, count };
        let span = |stride: usize| {
            let past_last = |last: usize| last.saturating_mul(stride).saturating_add(1);
            call.bytes(count.checked_sub(1).map_or(0, past_last))
        };
        Ok(Self { strides, dest_bytes: span(strides.dst)?, source_bytes: span(strides.src)? })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn xl_iput(
    call: &Call,
    context: Context,
    dest: *mut u8,
    source: *const u8,
    dst: isize,
    sst: isize,
    count: usize,
    target: c_int,
) {
    call.run(|pe| {
        let (rank, 1..) = (pe.teams.rank(context, target)?, count) else { return Ok(()) };
        let Strided { strides, dest_bytes, source_bytes } = Strided::new(call, dst, sst, count)?;
        let dest = pe.symmetric(dest, dest_bytes)?;
        // SAFETY: the program vouches for its buffer.
        let source = Source::from(unsafe { local_source(source, source_bytes) }?);
        by_width!(call, T => pe.heap.put_strided::<T>(dest.cast()?, source.cast()?, strides, rank))
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn xl_iget(
    call: &Call,
    context: Context,
    dest: *mut u8,
    source: *const u8,
    dst: isize,
    sst: isize,
    count: usize,
    target: c_int,
) {
    call.run(|pe| {
        let (rank, 1..) = (pe.teams.rank(context, target)?, count) else { return Ok(()) };
        let Strided { strides, dest_bytes, source_bytes } = Strided::new(call, dst, sst, count)?;
        let source = pe.symmetric(source, source_bytes)?;
        // SAFETY: the program vouches for its buffer.
        let dest = Target::from(unsafe { local_dest(dest, dest_bytes) }?);
        by_width!(call, T => pe.heap.get_strided::<T>(dest.cast()?, source.cast()?, strides, rank))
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

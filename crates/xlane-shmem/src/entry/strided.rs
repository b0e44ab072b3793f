//! Puts and gets of elements that lie apart.

use std::ffi::c_int;

use shmem_heap::{Result, Source, Strides, Target};

use super::{local_dest, local_source};
use crate::call::Call;
use crate::invalid;
use crate::teams::Context;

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

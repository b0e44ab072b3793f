//! Copies and fills.

use std::slice;

use device_sim::memory::{Access, Class, space};
use device_sim::stream::{Piece, Task, Transfer};

use crate::call::*;
use crate::context::{current, version};
use crate::stream::stream;

const IN_STREAM_ORDER: u32 = 1;

/// # Safety
/// An address that the simulation does not know is `len` bytes of the caller's.
unsafe fn piece(to: usize, from: usize, len: usize) -> Result<Piece> {
    let (device, space) = (current()?, space());
    require(len > 0, "the copy is empty")?;
    // SAFETY: the caller vouches for both.
    let [to, from] = [(to, Access::Write), (from, Access::Read)]
        .map(|(address, need)| unsafe { space.any_span(device, address, len, need) });
    Ok(Piece { to: to?, from: from? })
}

fn is_pageable(Piece { to, from }: &Piece) -> bool {
    [to.class(), from.class()].contains(&Class::Pageable)
}

export! {
    fallible fn cuMemcpy(to: usize, from: usize, len: usize) {
        Transfer(vec![piece(to, from, len)?]).run_now()?;
    }

    fallible fn cuMemcpyAsync(to: usize, from: usize, len: usize, handle: usize) {
        let piece = piece(to, from, len)?;
        let (blocks, task) = (is_pageable(&piece), Task::copy(Transfer(vec![piece])));
        if blocks { stream(handle)?.submit_and_wait(task)? } else { stream(handle)?.submit(task)? }
    }

    fallible fn cuMemcpyBatchAsync(
        to: *const usize,
        from: *const usize,
        lens: *const usize,
        count: usize,
        attributes: *const [u32; 6],
        attribute_starts: *const usize,
        attribute_count: usize,
        failed_index: *mut usize,
        handle: usize,
    ) {
        require(version() >= 12_080, "this driver has no batches")?;
        require(count > 0 && attribute_count == 1 && *attribute_starts == 0, "a count is wrong")?;
        require(*attributes == [IN_STREAM_ORDER, 0, 0, 0, 0, 0], "the attributes are wrong")?;
        let [to, from, lens] = [to, from, lens].map(|list| slice::from_raw_parts(list, count));
        let pieces = (0..count).rev().map(|n| piece(to[n], from[n], lens[n]));
        let pieces = pieces.collect::<Result<Vec<_>>>()?;
        *failed_index = usize::MAX;
        let (blocks, task) = (pieces.iter().any(is_pageable), Task::copy(Transfer(pieces)));
        if blocks { stream(handle)?.submit_and_wait(task)? } else { stream(handle)?.submit(task)? }
    }

    fallible fn cuMemsetD8Async(address: usize, byte: u8, len: usize, handle: usize) {
        let device = current()?;
        let span = space().span(device, address, len, Access::Write)?;
        stream(handle)?.submit(Task::fill(vec![span], byte))?;
    }
}

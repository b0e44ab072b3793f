//! Allocation, and pointers to other PEs' memory.

use std::ffi::c_int;
use std::ptr;

use shmem_heap::{Allocator, Error, ErrorKind, Result, Symmetric};

use crate::call::Call;
use crate::pe::Pe;
use crate::teams::member;
use crate::{globals, invalid};

#[unsafe(no_mangle)]
extern "C" fn xl_ptr(call: &Call, address: *mut u8, target: c_int) -> *mut u8 {
    call.run(|pe| match (pe.find(address.addr(), 1), member(target, pe.heap.ranks())) {
        // The heap has a second mapping of this PE's globals, which is not a symmetric address.
        (Some(_), Ok(rank)) if rank == pe.heap.rank() => Ok(address),
        (_, Ok(rank)) if !pe.heap.neighbours().contains(&rank) => Ok(ptr::null_mut()),
        (Some(slice), Ok(rank)) => Ok(pe.heap.view(slice, rank)?.as_mut_ptr()),
        (None, Ok(_)) if globals::is_constant(address.addr(), 1) => Ok(address),
        _ => Ok(ptr::null_mut()),
    })
}

#[unsafe(no_mangle)]
extern "C" fn xl_malloc(call: &Call, size: usize) -> *mut u8 {
    allocate(call, size, |host| host.malloc(size))
}

#[unsafe(no_mangle)]
extern "C" fn xl_calloc(call: &Call, count: usize, size: usize) -> *mut u8 {
    let size = count.saturating_mul(size);
    allocate(call, size, |host| host.calloc(size))
}

#[unsafe(no_mangle)]
extern "C" fn xl_align(call: &Call, alignment: usize, size: usize) -> *mut u8 {
    allocate(call, size, |host| {
        host.align(alignment, size).map_err(|error| match error.kind() {
            // It is a proper alignment, of which this heap is too small to have a block.
            ErrorKind::InvalidArgument if alignment.is_power_of_two() => {
                Error::new(ErrorKind::OutOfMemory, error)
            }
            _ => error,
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn xl_realloc(call: &Call, address: *mut u8, size: usize) -> *mut u8 {
    if address.is_null() {
        return xl_malloc(call, size);
    }
    if size == 0 {
        xl_free(call, address);
        return ptr::null_mut();
    }
    call.run(|pe| {
        let mut block = take(pe, address)?;
        let resized = pe.heap.realloc(&mut block, size);
        let address = keep(pe, block)?;
        resized.map(|()| address).or_else(|error| null_if_full(call, pe, error))
    })
}

#[unsafe(no_mangle)]
extern "C" fn xl_free(call: &Call, address: *mut u8) {
    if !address.is_null() {
        call.run(|pe| Ok(pe.heap.free(take(pe, address)?)?));
    }
}

fn allocate(
    call: &Call,
    size: usize,
    how: impl FnOnce(Allocator<'_>) -> Result<Symmetric<u8>>,
) -> *mut u8 {
    call.run(|pe| match size {
        0 => Ok(ptr::null_mut()),
        _ => how(pe.heap.host()).map_or_else(|it| null_if_full(call, pe, it), |it| keep(pe, it)),
    })
}

fn null_if_full(call: &Call, pe: &Pe, error: Error) -> Result<*mut u8> {
    if error.kind() != ErrorKind::OutOfMemory {
        return Err(error);
    }
    pe.note_refusal(call, error);
    Ok(ptr::null_mut())
}

fn keep(pe: &Pe, block: Symmetric<u8>) -> Result<*mut u8> {
    let address = pe.heap.view(&block, pe.heap.rank())?.as_mut_ptr();
    pe.blocks.lock().insert(address.addr(), block);
    Ok(address)
}

fn take(pe: &Pe, address: *mut u8) -> Result<Symmetric<u8>> {
    let message = format_args!("{address:p} is not a block of the symmetric heap, or was freed");
    pe.blocks.lock().remove(&address.addr()).ok_or_else(|| invalid(message))
}

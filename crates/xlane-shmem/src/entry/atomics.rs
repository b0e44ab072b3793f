//! Atomic operations and locks. An operand is the low bits of a `u64`, whatever its type.

use std::ffi::c_int;

use shmem_heap::{Atomic, Word};

use crate::call::Call;
use crate::shortcuts;
use crate::teams::Context;

/// `enum xl_atomic`.
#[derive(Clone, Copy)]
#[repr(C)]
#[expect(dead_code, reason = "C makes them")]
enum Operation {
    Load,
    Store,
    Swap,
    Add,
    And,
    Or,
    Xor,
}

impl Operation {
    /// Gives the value before, except for a store.
    #[inline(always)]
    fn apply<T: Word + Into<u64>>(self, word: Atomic<'_, T>, value: T) -> u64 {
        match self {
            Self::Load => word.load().into(),
            Self::Store => {
                word.store(value);
                0
            }
            Self::Swap => word.swap(value).into(),
            Self::Add => word.fetch_add(value).into(),
            Self::And => word.fetch_and(value).into(),
            Self::Or => word.fetch_or(value).into(),
            Self::Xor => word.fetch_xor(value).into(),
        }
    }
}

#[inline(always)]
fn word<'a, T: Word>(call: &Call, context: Context, at: *const T, target: c_int) -> Atomic<'a, T> {
    shortcuts::word(context, at.addr(), target).unwrap_or_else(|| find(call, context, at, target))
}

#[inline(never)]
fn find<'a, T: Word>(call: &Call, context: Context, at: *const T, target: c_int) -> Atomic<'a, T> {
    call.run(|pe| pe.heap.atomic(pe.symmetric(at, 1)?, pe.teams.rank(context, target)?))
}

#[unsafe(no_mangle)]
extern "C" fn xl_atomic(
    call: &Call,
    context: Context,
    operation: Operation,
    at: *const u64,
    value: u64,
    target: c_int,
) -> u64 {
    match call.width {
        4 => operation.apply(word(call, context, at.cast(), target), value as u32),
        _ => operation.apply(word(call, context, at, target), value),
    }
}

#[unsafe(no_mangle)]
extern "C" fn xl_compare_swap(
    call: &Call,
    context: Context,
    at: *const u64,
    expected: u64,
    value: u64,
    target: c_int,
) -> u64 {
    if call.width == 4 {
        let word = word(call, context, at.cast(), target);
        return word.compare_swap(expected as u32, value as u32).into();
    }
    word(call, context, at, target).compare_swap(expected, value)
}

#[unsafe(no_mangle)]
extern "C" fn xl_set_lock(call: &Call, lock: *const u64) {
    call.run(|pe| pe.heap.lock(pe.symmetric(lock, 1)?));
}

#[unsafe(no_mangle)]
extern "C" fn xl_test_lock(call: &Call, lock: *const u64) -> c_int {
    c_int::from(!call.run(|pe| pe.heap.try_lock(pe.symmetric(lock, 1)?)))
}

#[unsafe(no_mangle)]
extern "C" fn xl_clear_lock(call: &Call, lock: *const u64) {
    call.run(|pe| pe.heap.unlock(pe.symmetric(lock, 1)?));
}

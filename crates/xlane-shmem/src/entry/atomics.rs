//! Atomic operations and locks. An operand is the low bits of a `u64`, whatever its type.

use std::ffi::c_int;

use shmem_heap::{Atomic, Result, Word};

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
    fn apply<T: Word + Into<u64>>(self, word: Atomic<'_, T>, value: T) -> Result<u64> {
        let before = match self {
            Self::Load => word.load(),
            Self::Store => word.store(value).map(|()| value),
            Self::Swap => word.swap(value),
            Self::Add => word.fetch_add(value),
            Self::And => word.fetch_and(value),
            Self::Or => word.fetch_or(value),
            Self::Xor => word.fetch_xor(value),
        };
        before.map(Into::into)
    }
}

/// Does `work` on a word. The quick way is kept apart, so that it knows the word to be near.
#[inline(always)]
fn on_word<T: Word>(
    (call, context): (&Call, Context),
    at: *const T,
    target: c_int,
    work: impl Fn(Atomic<'_, T>) -> Result<u64>,
) -> u64 {
    match shortcuts::word(context, at.addr(), target) {
        Some(word) => work(word).unwrap_or_else(|error| call.fail(error)),
        None => on_any_word((call, context), at, target, work),
    }
}

#[inline(never)]
fn on_any_word<T: Word>(
    (call, context): (&Call, Context),
    at: *const T,
    target: c_int,
    work: impl Fn(Atomic<'_, T>) -> Result<u64>,
) -> u64 {
    call.run(|pe| work(pe.heap.atomic(pe.symmetric(at, 1)?, pe.teams.rank(context, target)?)?))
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
        4 => {
            on_word((call, context), at.cast(), target, move |it| operation.apply(it, value as u32))
        }
        _ => on_word((call, context), at, target, move |it| operation.apply(it, value)),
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
    match call.width {
        4 => on_word((call, context), at.cast(), target, move |word| {
            word.compare_swap(expected as u32, value as u32).map(u64::from)
        }),
        _ => on_word((call, context), at, target, move |word| word.compare_swap(expected, value)),
    }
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

//! Single words of mapped memory, and what can be done to one in one access.

use std::sync::atomic::{self, AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use serde::{Deserialize, Serialize};
use xlane_core::{Error, Result};
use xlane_device::host::{View, ViewMut};

use super::Word;
use crate::control::Bell;
use crate::invalid;

/// An atomic operation, as a value that can be sent to the rank that has the word.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Update<T> {
    Load,
    Store(T),
    Swap(T),
    CompareSwap(T, T),
    Add(T),
    And(T),
    Or(T),
    Xor(T),
}

impl<T> Update<T> {
    #[inline]
    pub(super) fn map<U>(self, convert: impl Fn(T) -> U) -> Update<U> {
        match self {
            Self::Load => Update::Load,
            Self::Store(value) => Update::Store(convert(value)),
            Self::Swap(value) => Update::Swap(convert(value)),
            Self::CompareSwap(old, new) => Update::CompareSwap(convert(old), convert(new)),
            Self::Add(value) => Update::Add(convert(value)),
            Self::And(mask) => Update::And(convert(mask)),
            Self::Or(mask) => Update::Or(convert(mask)),
            Self::Xor(mask) => Update::Xor(convert(mask)),
        }
    }
}

impl Update<u64> {
    /// Applies its low bits to `word`, of whatever size, and gives the value before.
    pub(crate) fn apply_to(self, word: ViewMut<'_>, bell: &Bell) -> Result<u64> {
        fn apply<T: Word>(update: Update<u64>, word: ViewMut<'_>, bell: &Bell) -> Result<u64> {
            Ok(Cell::new(word, bell)?.apply(update.map(T::narrow)).widen())
        }
        match word.view().len() {
            1 => apply::<u8>(self, word, bell),
            2 => apply::<u16>(self, word, bell),
            4 => apply::<u32>(self, word, bell),
            _ => apply::<u64>(self, word, bell),
        }
    }
}

/// One element that is mapped here, and the bell of its rank.
pub(crate) struct Cell<'a, T: Word> {
    cell: &'a T::Cell,
    bell: &'a Bell,
}

impl<'a, T: Word> Cell<'a, T> {
    #[inline]
    pub(super) fn new(view: ViewMut<'a>, bell: &'a Bell) -> Result<Self> {
        Self::of(view, bell).ok_or_else(|| not_one_word(view.view().len(), size_of::<T>()))
    }

    #[inline]
    pub(super) fn of(view: ViewMut<'a>, bell: &'a Bell) -> Option<Self> {
        let (cell, len) = (view.as_mut_ptr().cast::<T::Cell>(), view.view().len());
        if len != size_of::<T>() as u64 || !cell.is_aligned() {
            return None;
        }
        // SAFETY: the view is writable for `'a`, and has the cell's size and alignment. Any bits
        // are a valid cell, and no other kind of reference to symmetric memory is ever made.
        Some(Self { cell: unsafe { &*cell }, bell })
    }

    #[inline]
    pub(crate) fn load(&self) -> T {
        T::load(self.cell)
    }

    /// Gives the value before, except for a store.
    #[inline(always)]
    pub(super) fn apply(&self, update: Update<T>) -> T {
        let before = match update {
            Update::Load => return self.load(),
            Update::Store(value) => {
                T::store(self.cell, value);
                value
            }
            Update::Swap(value) => T::swap(self.cell, value),
            Update::CompareSwap(expected, value) => T::compare_swap(self.cell, expected, value),
            Update::Add(value) => T::fetch_add(self.cell, value),
            Update::And(mask) => T::fetch_and(self.cell, mask),
            Update::Or(mask) => T::fetch_or(self.cell, mask),
            Update::Xor(mask) => T::fetch_xor(self.cell, mask),
        };
        self.bell.ring();
        before
    }
}

#[cold]
fn not_one_word(len: u64, size: usize) -> Error {
    match len / size as u64 {
        1 => invalid(format_args!("an atomic element must be aligned to its size, {size} bytes")),
        count => invalid(format_args!("expected one element, not {count}; pick it with `at`")),
    }
}

/// Copies `src` to `dst`, which is as long. A single aligned word is moved in one access: the C
/// library may store it twice, and so undo what its reader wrote in between.
#[inline]
pub(crate) fn copy_whole_words(src: View<'_>, dst: ViewMut<'_>) {
    let (from, to, len) = (src.as_ptr(), dst.as_mut_ptr(), src.len());
    macro_rules! word {
        ($atomic:ty, $word:ty) => {
            // SAFETY: both views are of the word's size, and live. Each is used as an atomic only
            // if it is aligned, and a relaxed load is allowed even of memory that is read-only.
            unsafe {
                let (from, to) = (from.cast::<$word>(), to.cast::<$word>());
                let value = match from.is_aligned() {
                    true => (*from.cast::<$atomic>()).load(atomic::Ordering::Relaxed),
                    false => from.read_unaligned(),
                };
                match to.is_aligned() {
                    true => <$atomic>::from_ptr(to).store(value, atomic::Ordering::Relaxed),
                    false => to.write_unaligned(value),
                }
            }
        };
    }
    match (len, dst.view().len()) {
        (8, 8) => word!(AtomicU64, u64),
        (4, 4) => word!(AtomicU32, u32),
        (2, 2) => word!(AtomicU16, u16),
        (1, 1) => word!(AtomicU8, u8),
        _ => dst.copy_from(src),
    }
}

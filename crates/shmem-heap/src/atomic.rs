//! Atomic operations on one element of any rank.

use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{self, AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use serde::{Deserialize, Serialize};
use xlane_core::{Error, Rank, Result};
use xlane_device::host::{View, ViewMut};

use crate::control::Bell;
use crate::network::Remote;
use crate::symmetric::Extent;
use crate::{Element, Heap, Slice, invalid};

/// An integer, on which there are [`Atomic`] operations. For a float, [cast](Slice::cast) it.
pub trait Word: Element + Ord + fmt::Debug + sealed::Word {}

mod sealed {
    /// An implementation's `Cell` is the atomic type of its size, for which any bits are valid.
    pub trait Word: Sized {
        type Cell: Sync;

        fn widen(self) -> u64;
        fn narrow(wide: u64) -> Self;
        fn load(cell: &Self::Cell) -> Self;
        fn store(cell: &Self::Cell, value: Self);
        fn swap(cell: &Self::Cell, value: Self) -> Self;
        fn fetch_add(cell: &Self::Cell, value: Self) -> Self;
        fn fetch_and(cell: &Self::Cell, value: Self) -> Self;
        fn fetch_or(cell: &Self::Cell, value: Self) -> Self;
        fn fetch_xor(cell: &Self::Cell, value: Self) -> Self;
        fn compare_swap(cell: &Self::Cell, expected: Self, value: Self) -> Self;
    }
}

macro_rules! words {
    ($($word:ty => $cell:ident),*) => {$(
        impl Word for $word {}

        impl sealed::Word for $word {
            type Cell = atomic::$cell;

            #[inline]
            fn widen(self) -> u64 {
                self as u64
            }

            #[inline]
            fn narrow(wide: u64) -> Self {
                wide as Self
            }

            #[inline]
            fn load(cell: &Self::Cell) -> Self {
                cell.load(Acquire)
            }

            #[inline]
            fn store(cell: &Self::Cell, value: Self) {
                cell.store(value, Release);
            }

            #[inline]
            fn compare_swap(cell: &Self::Cell, expected: Self, value: Self) -> Self {
                cell.compare_exchange(expected, value, SeqCst, SeqCst).unwrap_or_else(|found| found)
            }

            words!(@updates swap fetch_add fetch_and fetch_or fetch_xor);
        }
    )*};
    (@updates $($name:ident)*) => {$(
        #[inline]
        fn $name(cell: &Self::Cell, value: Self) -> Self {
            cell.$name(value, SeqCst)
        }
    )*};
}

words!(
    u8 => AtomicU8, u16 => AtomicU16, u32 => AtomicU32, u64 => AtomicU64, usize => AtomicUsize,
    i8 => AtomicI8, i16 => AtomicI16, i32 => AtomicI32, i64 => AtomicI64, isize => AtomicIsize
);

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
    fn map<U>(self, convert: impl Fn(T) -> U) -> Update<U> {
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
    fn new(view: ViewMut<'a>, bell: &'a Bell) -> Result<Self> {
        Self::of(view, bell).ok_or_else(|| not_one_word(view.view().len(), size_of::<T>()))
    }

    #[inline]
    fn of(view: ViewMut<'a>, bell: &'a Bell) -> Option<Self> {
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
    fn apply(&self, update: Update<T>) -> T {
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

/// One element on one rank, from [`Heap::atomic`].
///
/// A store or an update also publishes what this thread put before it, to whoever loads the value.
/// An operation can fail only if the rank is on another host. It may then have happened or not.
pub struct Atomic<'a, T: Word>(Whereabouts<'a, T>);

enum Whereabouts<'a, T: Word> {
    Near(Cell<'a, T>),
    Far(Remote<'a>, Extent),
}

/// Bytes on one rank, from [`Heap::atomics`]. Picking a word from them is quicker than finding it
/// from its [`Slice`].
#[derive(Clone, Copy)]
pub struct Atomics<'a> {
    view: ViewMut<'a>,
    bell: &'a Bell,
}

impl<'a> Atomics<'a> {
    /// The word at byte `offset`, if it is aligned and inside.
    #[inline]
    pub fn at<T: Word>(self, offset: usize) -> Option<Atomic<'a, T>> {
        let (offset, size) = (offset as u64, size_of::<T>() as u64);
        let room = self.view.view().len().checked_sub(offset)?;
        let cell = Cell::of((size <= room).then(|| self.view.slice(offset, size))?, self.bell);
        cell.map(|cell| Atomic(Whereabouts::Near(cell)))
    }
}

impl fmt::Debug for Atomics<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Atomics").field(&self.view).finish()
    }
}

impl Heap {
    /// The `bytes` on `rank`, for atomic operations on any word of them. They must be in host
    /// memory, and the rank a [neighbour](Self::neighbours).
    pub fn atomics<'a>(&'a self, bytes: Slice<'a, u8>, rank: Rank) -> Result<Atomics<'a>> {
        let view = self.windows.view(bytes.extent, rank)?;
        Ok(Atomics { view, bell: &self.instance.control.desk(rank).data_bell.0 })
    }

    /// The single `element` on `rank`, for atomic operations. It must be in host memory.
    #[inline]
    pub fn atomic<'a, T: Word>(
        &'a self,
        element: impl Into<Slice<'a, T>>,
        rank: Rank,
    ) -> Result<Atomic<'a, T>> {
        let element = element.into();
        Ok(Atomic(match self.instance.remote(rank, self.timeout) {
            None => Whereabouts::Near(self.cell(element, rank)?),
            // What is a word here is one there.
            Some(remote) => {
                self.cell(element, self.rank()).map(|_| Whereabouts::Far(remote, element.extent))?
            }
        }))
    }

    #[inline]
    pub(crate) fn cell<T: Word>(&self, element: Slice<'_, T>, rank: Rank) -> Result<Cell<'_, T>> {
        let view = self.windows.view(element.extent, rank)?;
        Cell::new(view, &self.instance.control.desk(rank).data_bell.0)
    }
}

macro_rules! updates {
    ($($(#[$doc:meta])* $name:ident($($argument:ident),*) = $update:ident;)*) => {$(
        $(#[$doc])*
        #[inline]
        pub fn $name(&self, $($argument: T),*) -> Result<T> {
            self.apply(Update::$update($($argument),*))
        }
    )*};
}

impl<T: Word> Atomic<'_, T> {
    #[inline(always)]
    pub(crate) fn apply(&self, update: Update<T>) -> Result<T> {
        match self.0 {
            Whereabouts::Near(ref cell) => Ok(cell.apply(update)),
            Whereabouts::Far(remote, word) => {
                remote.update(word, update.map(T::widen)).map(T::narrow)
            }
        }
    }

    /// The value.
    #[inline]
    pub fn load(&self) -> Result<T> {
        self.apply(Update::Load)
    }

    /// Sets the value.
    #[inline]
    pub fn store(&self, value: T) -> Result<()> {
        self.apply(Update::Store(value)).map(drop)
    }

    updates! {
        /// Sets the value, and gives the one before.
        swap(value) = Swap;
        /// Sets the value if it is `expected`, and gives the one before either way.
        compare_swap(expected, value) = CompareSwap;
        /// Adds to the value, wrapping, and gives the one before.
        fetch_add(value) = Add;
        /// Keeps only the bits of `mask`, and gives the value before.
        fetch_and(mask) = And;
        /// Sets the bits of `mask`, and gives the value before.
        fetch_or(mask) = Or;
        /// Flips the bits of `mask`, and gives the value before.
        fetch_xor(mask) = Xor;
    }
}

impl<T: Word> fmt::Debug for Atomic<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Whereabouts::Near(cell) => write!(f, "Atomic({:?})", cell.load()),
            Whereabouts::Far(..) => f.write_str("Atomic(on another host)"),
        }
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

//! Atomic operations on one element of any rank.

use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{self, AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use xlane_core::{Error, Rank, Result};
use xlane_device::host::{View, ViewMut};

use crate::control::Bell;
use crate::{Element, Heap, Slice, invalid};

/// An integer, on which there are [`Atomic`] operations. For a float, [cast](Slice::cast) it.
pub trait Word: Element + Ord + fmt::Debug + sealed::Word {}

mod sealed {
    /// An implementation's `Cell` is the atomic type of its size, for which any bits are valid.
    pub trait Word: Sized {
        type Cell: Sync;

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

/// One element on one rank, from [`Heap::atomic`].
///
/// A store or an update also publishes what this thread put before it, to whoever loads the value.
pub struct Atomic<'a, T: Word> {
    cell: &'a T::Cell,
    bell: &'a Bell,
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
        Atomic::of((size <= room).then(|| self.view.slice(offset, size))?, self.bell)
    }
}

impl fmt::Debug for Atomics<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Atomics").field(&self.view).finish()
    }
}

impl Heap {
    /// The `bytes` on `rank`, for atomic operations on any word of them. They must be on the host.
    pub fn atomics<'a>(&'a self, bytes: Slice<'a, u8>, rank: Rank) -> Result<Atomics<'a>> {
        let view = self.windows.view(bytes.extent, rank)?;
        Ok(Atomics { view, bell: &self.instance.control.desk(rank).data_bell.0 })
    }

    /// The single `element` on `rank`, for atomic operations. It must be on the host.
    #[inline]
    pub fn atomic<'a, T: Word>(
        &'a self,
        element: impl Into<Slice<'a, T>>,
        rank: Rank,
    ) -> Result<Atomic<'a, T>> {
        let view = self.windows.view(element.into().extent, rank)?;
        Atomic::new(view, &self.instance.control.desk(rank).data_bell.0)
    }
}

macro_rules! updates {
    ($($(#[$doc:meta])* $name:ident($($argument:ident),*);)*) => {$(
        $(#[$doc])*
        #[inline]
        pub fn $name(&self, $($argument: T),*) -> T {
            let before = T::$name(self.cell, $($argument),*);
            self.bell.ring();
            before
        }
    )*};
}

impl<'a, T: Word> Atomic<'a, T> {
    #[inline]
    pub(crate) fn new(view: ViewMut<'a>, bell: &'a Bell) -> Result<Self> {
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

    /// The value.
    #[inline]
    pub fn load(&self) -> T {
        T::load(self.cell)
    }

    /// Sets the value.
    #[inline]
    pub fn store(&self, value: T) {
        T::store(self.cell, value);
        self.bell.ring();
    }

    updates! {
        /// Sets the value, and gives the one before.
        swap(value);
        /// Sets the value if it is `expected`, and gives the one before either way.
        compare_swap(expected, value);
        /// Adds to the value, wrapping, and gives the one before.
        fetch_add(value);
        /// Keeps only the bits of `mask`, and gives the value before.
        fetch_and(mask);
        /// Sets the bits of `mask`, and gives the value before.
        fetch_or(mask);
        /// Flips the bits of `mask`, and gives the value before.
        fetch_xor(mask);
    }
}

impl<T: Word> fmt::Debug for Atomic<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Atomic({:?})", self.load())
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

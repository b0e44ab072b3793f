//! The integers, each with the atomic type of its size.

use std::fmt;
use std::sync::atomic;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};

use crate::Element;

/// An integer, on which there are [`Atomic`](crate::Atomic) operations. For a float, [cast](crate::Slice::cast) it.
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

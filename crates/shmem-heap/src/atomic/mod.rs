//! Atomic operations on one element of any rank.

#[expect(unsafe_code)]
mod cell;
mod word;

use std::fmt;

pub(crate) use cell::{Cell, Update, copy_whole_words};
pub use word::Word;
use xlane_core::{Rank, Result};
use xlane_device::host::ViewMut;

use crate::control::Bell;
use crate::network::Remote;
use crate::symmetric::Extent;
use crate::{Heap, Slice};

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
    #[doc(hidden)]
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

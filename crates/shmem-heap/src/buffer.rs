//! This rank's side of an operation: its own memory, or its share of a symmetric array.

use std::marker::PhantomData;
use std::ops::RangeBounds;

use bytemuck::{cast_slice, cast_slice_mut};
use xlane_core::Result;
use xlane_device::host::{View, ViewMut};

use crate::symmetric::{Extent, byte_range, check_whole};
use crate::{Element, Slice, Symmetric};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Buffer<V> {
    Ordinary(V),
    Symmetric(Extent),
}

/// What an operation reads on this rank: a slice, array or vector, or symmetric memory.
#[derive(Clone, Copy, Debug)]
pub struct Source<'a, T>(pub(crate) Buffer<View<'a>>, PhantomData<&'a [T]>);

/// What an operation writes on this rank: a mutable slice, array or vector, or symmetric memory.
///
/// It can be copied, and is also a [`Source`], which is how a collective works in place.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a, T>(pub(crate) Buffer<ViewMut<'a>>, PhantomData<&'a [T]>);

impl<T> Source<'_, T> {
    #[inline]
    pub(crate) fn bytes(&self) -> u64 {
        match self.0 {
            Buffer::Ordinary(view) => view.len(),
            Buffer::Symmetric(extent) => extent.bytes,
        }
    }
}

impl<T: Element> Target<'_, T> {
    #[inline]
    pub(crate) fn bytes(self) -> u64 {
        Source::from(self).bytes()
    }

    /// The elements in `range`.
    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        match self.0 {
            Buffer::Symmetric(extent) => Ok(Slice::new(extent).slice(range)?.into()),
            Buffer::Ordinary(view) => {
                let (at, bytes) = byte_range::<T>(range, self.bytes() as usize / size_of::<T>())?;
                Ok(Self(Buffer::Ordinary(view.slice(at, bytes)), PhantomData))
            }
        }
    }
}

impl<'a> Source<'a, u8> {
    /// The same bytes as elements of another type, if they are a whole number of them.
    pub fn cast<U: Element>(self) -> Result<Source<'a, U>> {
        check_whole::<U>(self.bytes()).map(|()| Source(self.0, PhantomData))
    }
}

impl<'a> Target<'a, u8> {
    /// The same bytes as elements of another type, if they are a whole number of them.
    pub fn cast<U: Element>(self) -> Result<Target<'a, U>> {
        check_whole::<U>(self.bytes()).map(|()| Target(self.0, PhantomData))
    }
}

macro_rules! conversions {
    ($([$($generics:tt)*] $to:ty: |$value:ident: $from:ty| $buffer:expr;)*) => {$(
        impl<'a, $($generics)*> From<$from> for $to {
            #[inline]
            fn from($value: $from) -> Self {
                Self($buffer, PhantomData)
            }
        }
    )*};
}

conversions! {
    [] Source<'a, u8>: |view: View<'a>| Buffer::Ordinary(view);
    [T: Element] Source<'a, T>: |all: &'a [T]| Buffer::Ordinary(cast_slice::<T, u8>(all).into());
    [T: Element] Source<'a, T>:
        |all: &'a Vec<T>| Buffer::Ordinary(cast_slice::<T, u8>(all).into());
    [T: Element, const N: usize] Source<'a, T>:
        |all: &'a [T; N]| Buffer::Ordinary(cast_slice::<T, u8>(all).into());
    [T: Element] Source<'a, T>: |slice: Slice<'a, T>| Buffer::Symmetric(slice.extent);
    [T: Element] Source<'a, T>: |array: &'a Symmetric<T>| Buffer::Symmetric(array.extent);
    [T: Element] Source<'a, T>: |target: Target<'a, T>| match target.0 {
        Buffer::Ordinary(view) => Buffer::Ordinary(view.view()),
        Buffer::Symmetric(extent) => Buffer::Symmetric(extent),
    };

    [] Target<'a, u8>: |view: ViewMut<'a>| Buffer::Ordinary(view);
    [T: Element] Target<'a, T>:
        |all: &'a mut [T]| Buffer::Ordinary(cast_slice_mut::<T, u8>(all).into());
    [T: Element] Target<'a, T>:
        |all: &'a mut Vec<T>| Buffer::Ordinary(cast_slice_mut::<T, u8>(all).into());
    [T: Element, const N: usize] Target<'a, T>:
        |all: &'a mut [T; N]| Buffer::Ordinary(cast_slice_mut::<T, u8>(all).into());
    [T: Element] Target<'a, T>: |slice: Slice<'a, T>| Buffer::Symmetric(slice.extent);
    [T: Element] Target<'a, T>: |array: &'a Symmetric<T>| Buffer::Symmetric(array.extent);
}

//! Handles to symmetric memory. They are offsets, which each rank resolves against its own
//! mappings, and never pointers.

use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

use xlane_core::{Error, ErrorKind, Result};

use crate::{Element, Space, invalid};

/// One of an instance's kinds of memory, of which every rank has an equal share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Segment(pub(crate) u8);

impl Segment {
    pub(crate) const HOST: Self = Self(0);
    pub(crate) const DEVICE: Self = Self(1);
    /// Adopted memory comes after the two heaps.
    pub(crate) const FIRST_ADOPTED: u8 = 2;
}

/// The same run of bytes on every rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub(crate) instance: u32,
    pub(crate) segment: Segment,
    pub(crate) offset: u64,
    pub(crate) bytes: u64,
}

/// An array that every rank has, from an [`Allocator`](crate::Allocator).
///
/// Freeing is collective, so dropping this frees nothing: pass it to
/// [`Heap::free`](crate::Heap::free), or leave it to the heap's end.
#[derive(Debug)]
pub struct Symmetric<T> {
    pub(crate) extent: Extent,
    pub(crate) align: u64,
    pub(crate) element: PhantomData<fn() -> T>,
}

/// Part or all of a [`Symmetric`] array, which cannot be freed while this is in use.
#[derive(Clone, Copy, Debug)]
pub struct Slice<'a, T> {
    pub(crate) extent: Extent,
    array: PhantomData<&'a Symmetric<T>>,
}

impl<T: Element> Symmetric<T> {
    /// The whole array.
    #[inline]
    pub fn as_slice(&self) -> Slice<'_, T> {
        Slice::new(self.extent)
    }

    /// The number of elements on each rank.
    pub fn len(&self) -> usize {
        self.as_slice().len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.extent.bytes == 0
    }

    /// The elements in `range`.
    #[inline]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Slice<'_, T>> {
        self.as_slice().slice(range)
    }

    /// The one element at `index`.
    #[inline]
    pub fn at(&self, index: usize) -> Result<Slice<'_, T>> {
        self.as_slice().at(index)
    }
}

impl<'a, T: Element> Slice<'a, T> {
    #[inline]
    pub(crate) fn new(extent: Extent) -> Self {
        const { assert!(size_of::<T>() > 0, "an element must have a size") };
        Self { extent, array: PhantomData }
    }

    /// The number of elements on each rank.
    #[inline]
    pub fn len(self) -> usize {
        self.extent.bytes as usize / size_of::<T>()
    }

    /// Whether there are no elements.
    pub fn is_empty(self) -> bool {
        self.extent.bytes == 0
    }

    /// Where the elements are.
    pub fn space(self) -> Space {
        if self.extent.segment == Segment::DEVICE { Space::Device } else { Space::Host }
    }

    /// The elements in `range`.
    #[inline]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        let (start, bytes) = byte_range::<T>(range, self.len())?;
        Ok(Self::new(Extent { offset: self.extent.offset + start, bytes, ..self.extent }))
    }

    /// The one element at `index`.
    #[inline]
    pub fn at(self, index: usize) -> Result<Self> {
        self.slice(index..=index)
    }

    /// The same bytes as elements of another type, if they are a whole number of them.
    #[inline]
    pub fn cast<U: Element>(self) -> Result<Slice<'a, U>> {
        check_whole::<U>(self.extent.bytes).map(|()| Slice::new(self.extent))
    }
}

impl<'a, T: Element> From<&'a Symmetric<T>> for Slice<'a, T> {
    #[inline]
    fn from(array: &'a Symmetric<T>) -> Self {
        array.as_slice()
    }
}

#[inline]
pub(crate) fn check_whole<T>(bytes: u64) -> Result<()> {
    let size = size_of::<T>() as u64;
    if bytes.is_multiple_of(size) {
        return Ok(());
    }
    Err(invalid(format_args!("{bytes} bytes are not whole elements of {size}")))
}

/// The offset and length, in bytes, of `range` among `len` elements.
#[inline]
pub(crate) fn byte_range<T>(range: impl RangeBounds<usize>, len: usize) -> Result<(u64, u64)> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&last) => last.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => len,
    };
    if start > end || end > len {
        return Err(outside(start, end, len));
    }
    Ok(((start * size_of::<T>()) as u64, ((end - start) * size_of::<T>()) as u64))
}

#[cold]
fn outside(start: usize, end: usize, len: usize) -> Error {
    let message = format_args!("elements {start}..{end} are not among the {len} that there are");
    Error::new(ErrorKind::OutOfBounds, message)
}

//! Windows onto memory that someone else may be changing.

use std::marker::PhantomData;
use std::ptr::NonNull;

use super::copy::copy_bytes;

/// A run of readable bytes. It is laid out as an `iovec`, so system calls take a slice of them.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct View<'a> {
    start: NonNull<u8>,
    len: usize,
    memory: PhantomData<&'a [u8]>,
}

/// A run of writable bytes. Unlike `&mut [u8]`, it does not claim to be the only one.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct ViewMut<'a>(View<'a>);

const _: () = assert!(size_of::<View<'_>>() == size_of::<libc::iovec>());

impl<'a> View<'a> {
    /// Memory that comes as a pointer, such as that of a caller in C.
    ///
    /// # Safety
    /// The `len` bytes at `start` must be initialised, and stay mapped for `'a`.
    #[inline]
    pub unsafe fn new(start: NonNull<u8>, len: usize) -> Self {
        Self { start, len, memory: PhantomData }
    }

    /// The number of bytes.
    #[inline]
    pub fn len(self) -> u64 {
        self.len as u64
    }

    /// Whether there are no bytes.
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The address of the first byte.
    #[inline]
    pub fn as_ptr(self) -> *const u8 {
        self.start.as_ptr()
    }

    /// The `len` bytes at `offset`.
    ///
    /// # Panics
    /// If they are out of bounds. Check untrusted ranges with [`xlane_core::span`] first.
    #[inline]
    #[must_use]
    pub fn slice(self, offset: u64, len: u64) -> Self {
        assert!(offset <= self.len() && len <= self.len() - offset, "slice out of bounds");
        // SAFETY: the bytes were just shown to lie inside this view.
        unsafe { Self::new(self.start.add(offset as usize), len as usize) }
    }

    /// A copy of the bytes.
    pub fn to_vec(self) -> Vec<u8> {
        let mut bytes = vec![0; self.len];
        ViewMut::from(&mut bytes[..]).copy_from(self);
        bytes
    }
}

impl<'a> ViewMut<'a> {
    /// The same bytes, for writing.
    ///
    /// # Safety
    /// The bytes of `view` must be writable, and behind no live Rust reference.
    #[inline]
    pub unsafe fn new(view: View<'a>) -> Self {
        Self(view)
    }

    /// The same bytes, for reading.
    #[inline]
    pub fn view(self) -> View<'a> {
        self.0
    }

    /// The address of the first byte.
    #[inline]
    pub fn as_mut_ptr(self) -> *mut u8 {
        self.0.start.as_ptr()
    }

    /// The `len` bytes at `offset`.
    ///
    /// # Panics
    /// If they are out of bounds. Check untrusted ranges with [`xlane_core::span`] first.
    #[inline]
    #[must_use]
    pub fn slice(self, offset: u64, len: u64) -> Self {
        Self(self.0.slice(offset, len))
    }

    /// Overwrites these bytes with those of `src`, which may overlap them.
    ///
    /// # Panics
    /// If the two differ in length.
    #[inline]
    pub fn copy_from(self, src: View<'_>) {
        assert_eq!(self.0.len, src.len, "copy between views of different lengths");
        // SAFETY: by their constructors, `src` is readable and `self` writable for `len` bytes.
        unsafe { copy_bytes(src.as_ptr(), self.as_mut_ptr(), src.len) }
    }

    /// Sets every byte to `byte`.
    pub fn fill(self, byte: u8) {
        // SAFETY: by its constructor, `self` is writable for `len` bytes.
        unsafe { self.0.start.write_bytes(byte, self.0.len) }
    }
}

impl<'a> From<&'a [u8]> for View<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        // SAFETY: a slice is initialised and lives for `'a`.
        unsafe { Self::new(NonNull::from(bytes).cast(), bytes.len()) }
    }
}

impl<'a> From<&'a mut [u8]> for ViewMut<'a> {
    #[inline]
    fn from(bytes: &'a mut [u8]) -> Self {
        let len = bytes.len();
        // SAFETY: the slice is initialised and writable, and the view takes over its borrow.
        unsafe { Self::new(View::new(NonNull::from(bytes).cast(), len)) }
    }
}

//! C arguments, as types that can be used safely.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;

use crate::prelude::*;

/// An address or a handle.
pub(crate) type Pointer = *mut c_void;
pub(crate) type ConstPointer = *const c_void;

/// A parameter of an exported function.
pub(crate) trait FromC: Sized {
    type C;

    /// Gives `None` for a null pointer that must not be one.
    ///
    /// # Safety
    /// A pointer is null, or is valid as ACL's header says for the rest of the call.
    unsafe fn from_c(raw: Self::C) -> Option<Self>;
}

macro_rules! passed_as_they_are {
    ($($type:ty),*) => {$(
        impl FromC for $type {
            type C = Self;

            unsafe fn from_c(raw: Self) -> Option<Self> {
                Some(raw)
            }
        }
    )*};
}

passed_as_they_are! {
    i32, u32, u64, usize, Pointer, ConstPointer, aclrtHostFunc, aclrtCallbackBlockType, aclrtDevAttr,
    aclrtHostRegisterType, aclrtMemAttr, aclrtMemGranularityOptions, aclrtMemHandleType,
    aclrtMemMallocPolicy, aclrtMemSharedHandleType, aclrtMemcpyKind
}

macro_rules! flags {
    ($($type:ty),*) => {$(
        impl FromC for $type {
            type C = Self;

            unsafe fn from_c(raw: Self) -> Option<Self> {
                Self::from_bits(raw.bits())
            }
        }
    )*};
}

flags! {
    EventFlags, HostRegisterFlags, IpcExportFlags, IpcImportFlags, NotifyExportFlags, NotifyFlags,
    NotifyImportFlags, StreamFlags, VmmExportFlags
}

/// A pointer that may be null.
pub(crate) struct Optional<T>(pub(crate) Option<T>);

impl<T: FromC> FromC for Optional<T> {
    type C = T::C;

    unsafe fn from_c(raw: T::C) -> Option<Self> {
        // SAFETY: the contract is the same.
        Some(Self(unsafe { T::from_c(raw) }))
    }
}

impl FromC for &CStr {
    type C = *const c_char;

    unsafe fn from_c(raw: *const c_char) -> Option<Self> {
        // SAFETY: it is a C string.
        (!raw.is_null()).then(|| unsafe { CStr::from_ptr(raw) })
    }
}

/// A struct that is read through a `const` pointer.
pub(crate) struct In<T>(pub(crate) T);

impl<T: Copy> FromC for In<T> {
    type C = *const T;

    unsafe fn from_c(raw: *const T) -> Option<Self> {
        // SAFETY: it points to a `T`.
        unsafe { raw.as_ref() }.copied().map(Self)
    }
}

/// Elements that are only read, and whose number is given elsewhere.
pub(crate) struct ConstArray<T>(pub(crate) Array<T>);

impl<T> FromC for ConstArray<T> {
    type C = *const T;

    unsafe fn from_c(raw: *const T) -> Option<Self> {
        Some(Self(Array(raw.cast_mut())))
    }
}

/// Where one result goes.
pub(crate) struct Out<T>(*mut T);

impl<T> FromC for Out<T> {
    type C = *mut T;

    unsafe fn from_c(raw: *mut T) -> Option<Self> {
        (!raw.is_null()).then_some(Self(raw))
    }
}

impl<T> Out<T> {
    /// Never fails. The result lets this end a function.
    pub(crate) fn set(&self, value: T) -> Result {
        // SAFETY: it points to room for a `T`.
        unsafe { self.0.write(value) };
        Ok(())
    }
}

impl Out<Pointer> {
    pub(crate) fn set_address(&self, address: usize) -> Result {
        self.set(ptr::with_exposed_provenance_mut(address))
    }
}

/// Elements whose number is given elsewhere.
pub(crate) struct Array<T>(pub(crate) *mut T);

impl<T> FromC for Array<T> {
    type C = *mut T;

    unsafe fn from_c(raw: *mut T) -> Option<Self> {
        Some(Self(raw))
    }
}

impl<T: Copy> Array<T> {
    /// # Safety
    /// The caller of the exported function passed `len` elements.
    pub(crate) unsafe fn read(&self, len: usize) -> Result<Vec<T>> {
        require!(len == 0 || !self.0.is_null(), ACL_ERROR_INVALID_PARAM, "an array is null");
        // SAFETY: the elements are there.
        Ok((0..len).map(|index| unsafe { self.0.add(index).read_unaligned() }).collect())
    }

    /// # Safety
    /// The caller of the exported function passed room for `elements`.
    pub(crate) unsafe fn write(&self, elements: &[T]) -> Result {
        require!(!self.0.is_null(), ACL_ERROR_INVALID_PARAM, "an array is null");
        // SAFETY: there is room, apart from the elements.
        unsafe { self.0.copy_from_nonoverlapping(elements.as_ptr(), elements.len()) };
        Ok(())
    }
}

impl Array<c_char> {
    /// # Safety
    /// The caller of the exported function passed room for `capacity` bytes.
    pub(crate) unsafe fn write_text(&self, text: &str, capacity: usize) -> Result {
        let needed = text.len() + 1;
        require!(needed <= capacity, ACL_ERROR_INVALID_PARAM, "{capacity} bytes are not {needed}");
        // SAFETY: it fits.
        unsafe { Array(self.0.cast()).write(&[text.as_bytes(), b"\0"].concat()) }
    }
}

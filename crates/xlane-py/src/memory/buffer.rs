//! The buffer protocol, both ways.
//!
//! It joined the stable ABI in Python 3.11, with the functions and the layout that 3.9 and 3.10
//! already had. PyO3 hides it from a module that supports those, so it is declared here.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::Arc;
use std::{ptr, slice};

use hixl_exec::{Access, Piece};
use pyo3::prelude::*;
use pyo3::{ffi, intern};
use xlane_core::{DType, DeviceId};
use zerocopy::FromBytes;

use super::array::{Array, Owner};
use crate::errors::{Failure, Result};

#[repr(C)]
struct RawBuffer {
    start: *mut u8,
    exporter: *mut ffi::PyObject,
    len: isize,
    item_size: isize,
    read_only: c_int,
    axes: c_int,
    format: *const c_char,
    shape: *const isize,
    strides: *const isize,
    suboffsets: *const isize,
    internal: *mut c_void,
}

const _: () = assert!(size_of::<RawBuffer>() == 80);

unsafe extern "C" {
    fn PyObject_GetBuffer(
        exporter: *mut ffi::PyObject,
        view: *mut RawBuffer,
        flags: c_int,
    ) -> c_int;
    fn PyBuffer_Release(view: *mut RawBuffer);
}

const FORMAT: c_int = 0x04;
const STRIDES: c_int = 0x18;
const C_CONTIGUOUS: c_int = 0x20 | STRIDES;
const GET_BUFFER_SLOT: c_int = 1;

/// An export. It is boxed because exporters point into it.
struct Buffer(Box<RawBuffer>);

// SAFETY: its fields do not change until it is released, which takes the interpreter lock.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    fn of(exporter: &Bound<'_, PyAny>, flags: c_int) -> PyResult<Self> {
        let mut raw = Box::<RawBuffer>::new_uninit();
        // SAFETY: the interpreter lock is held, and `raw` has room for what the call writes.
        if unsafe { PyObject_GetBuffer(exporter.as_ptr(), raw.as_mut_ptr(), flags) } != 0 {
            return Err(PyErr::fetch(exporter.py()));
        }
        // SAFETY: a call that succeeds fills every field.
        Ok(Self(unsafe { raw.assume_init() }))
    }

    /// `None` where the exporter left it out, as it may for strides with no gaps.
    fn per_axis(&self, values: *const isize) -> Option<&[isize]> {
        // SAFETY: the shape and the strides have a value for each axis, for as long as the export.
        (!values.is_null()).then(|| unsafe { slice::from_raw_parts(values, self.0.axes as usize) })
    }

    fn format(&self) -> &[u8] {
        // SAFETY: a format is a C string that lasts as long as the export.
        let format = (!self.0.format.is_null()).then(|| unsafe { CStr::from_ptr(self.0.format) });
        format.unwrap_or_default().to_bytes()
    }

    fn dtype(&self) -> Option<DType> {
        let ([code] | [b'@' | b'=' | b'<', code]) = self.format() else { return None };
        let choices: &[DType] = match code {
            b'B' | b'H' | b'I' | b'L' | b'Q' => &[DType::U8, DType::U16, DType::U32, DType::U64],
            b'b' | b'h' | b'i' | b'l' | b'q' => &[DType::I8, DType::I16, DType::I32, DType::I64],
            b'e' | b'f' | b'd' => &[DType::F16, DType::F32, DType::F64],
            _ => return None,
        };
        choices.iter().copied().find(|dtype| dtype.size() == self.0.item_size as u64)
    }

    fn holds_objects(&self) -> bool {
        // The names of a structure's fields stand between colons.
        self.format().split(|&byte| byte == b':').step_by(2).any(|codes| codes.contains(&b'O'))
    }

    /// Only for an export that was asked to be contiguous.
    fn bytes(&self) -> &[u8] {
        match self.0.len {
            0 => &[],
            // SAFETY: a contiguous export has `len` bytes at `start` until it is released. As with
            // any extension, the caller's other threads must not write them during the call.
            len => unsafe { slice::from_raw_parts(self.0.start, len as usize) },
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the export is live, and is released once, under the interpreter lock.
        Python::try_attach(|_| unsafe { PyBuffer_Release(&raw mut *self.0) });
    }
}

/// The outer error means that `memory` offers no buffer.
pub(super) fn borrow(memory: &Bound<'_, PyAny>, access: Access) -> PyResult<Result<Array>> {
    // NumPy has no format for the dtypes that other packages add, such as bfloat16.
    let buffer = Buffer::of(memory, STRIDES | FORMAT).or_else(|_| Buffer::of(memory, STRIDES))?;
    if buffer.0.read_only != 0 && access.contains(Access::WRITE) {
        return Ok(Err(read_only()));
    } else if buffer.holds_objects() {
        return Ok(Err(Failure::invalid(
            "the memory holds Python objects, which bytes cannot replace",
        )));
    }
    let (address, item_size) =
        (buffer.0.start.expose_provenance() as u64, buffer.0.item_size as u64);
    let shape: Vec<_> =
        buffer.per_axis(buffer.0.shape).unwrap_or_default().iter().map(|&len| len as u64).collect();
    let strides = buffer.per_axis(buffer.0.strides).map_or_else(
        || Array::dense_strides(&shape, item_size),
        |strides| strides.iter().map(|&stride| stride as i64).collect(),
    );
    let (dtype, owner) = (buffer.dtype(), Arc::new(Owner::Other(Box::new(buffer))));
    Ok(Ok(Array { owner, device: DeviceId::HOST, address, dtype, item_size, shape, strides }))
}

pub(super) fn read_only() -> Failure {
    Failure::invalid("the memory is read-only; use a writable copy, such as a bytearray")
}

pub(crate) fn with_bytes<T>(data: &Bound<'_, PyAny>, then: impl FnOnce(&[u8]) -> T) -> Result<T> {
    let buffer = Buffer::of(data, C_CONTIGUOUS);
    let buffer = buffer
        .map_err(|_| Failure::wrong_type("bytes, or a contiguous buffer, are needed", data))?;
    Ok(then(buffer.bytes()))
}

/// Uses rows of three 64-bit integers where they lie, and has the package convert anything else.
pub(crate) fn with_pieces<T>(
    pieces: &Bound<'_, PyAny>,
    then: impl FnOnce(&[Piece]) -> T,
) -> Result<T> {
    fn as_pieces(buffer: &Buffer) -> Option<&[Piece]> {
        let &[_, 3] = buffer.per_axis(buffer.0.shape)? else { return None };
        let pieces = match buffer.bytes() {
            [] => &[],
            bytes => <[Piece]>::ref_from_bytes(bytes).ok()?,
        };
        let all_bits =
            || pieces.iter().fold(0, |bits, piece| bits | piece.local | piece.remote | piece.len);
        match buffer.dtype()? {
            DType::U64 => Some(pieces),
            DType::I64 if all_bits() >> 63 == 0 => Some(pieces),
            _ => None,
        }
    }
    if let Some(pieces) =
        Buffer::of(pieces, C_CONTIGUOUS | FORMAT).ok().as_ref().and_then(as_pieces)
    {
        return Ok(then(pieces));
    }
    let py = pieces.py();
    let converted = py
        .import(intern!(py, "xlane._arguments"))?
        .call_method1(intern!(py, "pieces"), (pieces,))?;
    let converted = Buffer::of(&converted, C_CONTIGUOUS | FORMAT)?;
    Ok(then(as_pieces(&converted).expect("the package makes aligned rows of three")))
}

/// A base class whose instances offer the buffer of whatever their `_exported()` returns.
pub(crate) fn exporter_type(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    unsafe extern "C" fn get_buffer(
        this: *mut ffi::PyObject,
        view: *mut RawBuffer,
        flags: c_int,
    ) -> c_int {
        Python::attach(|py| {
            // SAFETY: the interpreter passes a live object.
            match unsafe { Bound::from_borrowed_ptr(py, this) }.call_method0("_exported") {
                // SAFETY: `view` is the caller's to be filled, and will hold its own reference.
                Ok(exported) => unsafe { PyObject_GetBuffer(exported.as_ptr(), view, flags) },
                Err(error) => {
                    // SAFETY: a failed export must leave no exporter in the caller's view.
                    unsafe { (&raw mut (*view).exporter).write(ptr::null_mut()) };
                    error.restore(py);
                    -1
                }
            }
        })
    }
    let mut slots = [
        ffi::PyType_Slot { slot: GET_BUFFER_SLOT, pfunc: get_buffer as *mut c_void },
        ffi::PyType_Slot { slot: 0, pfunc: ptr::null_mut() },
    ];
    let mut spec = ffi::PyType_Spec {
        name: c"xlane._native.Exporter".as_ptr(),
        basicsize: 0,
        itemsize: 0,
        flags: (ffi::Py_TPFLAGS_DEFAULT | ffi::Py_TPFLAGS_BASETYPE) as _,
        slots: slots.as_mut_ptr(),
    };
    // SAFETY: the spec is whole, its name is static, and the call returns a new reference or null.
    unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyType_FromSpec(&raw mut spec)) }
}

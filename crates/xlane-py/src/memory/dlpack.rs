//! DLPack, both ways, in its first form and in its versioned one.

use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Arc;

use hixl_exec::Access;
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;
use pyo3::{exceptions, ffi};
use xlane_core::{DType, DeviceId};

use super::array::{Array, Owner};
use super::buffer::read_only;
use crate::errors::{Failure, Result};

const CPU: i32 = 1;
const CUDA: i32 = 2;
const CUDA_HOST: i32 = 3;
/// What torch_npu's tensors report.
const EXTENSION: i32 = 12;

const READ_ONLY: u64 = 1;

/// Each dtype's code. Its size gives the bits.
#[rustfmt::skip]
const TYPE_CODES: [(DType, u8); 14] = {
    use DType::*;
    [
        (I8, 0), (I16, 0), (I32, 0), (I64, 0), (U8, 1), (U16, 1), (U32, 1), (U64, 1),
        (F16, 2), (F32, 2), (F64, 2), (BF16, 4), (F8E4M3, 10), (F8E5M2, 12),
    ]
};

#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device: [i32; 2],
    axes: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements. Null if there are no gaps.
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Plain {
    tensor: Tensor,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
    flags: u64,
    tensor: Tensor,
}

const _: () = assert!(size_of::<Plain>() == 64 && size_of::<Versioned>() == 80);

/// What the two forms have in common.
trait Managed: Sized + 'static {
    const NAME: &CStr;
    const USED_NAME: &CStr;

    fn new(tensor: Tensor, deleter: unsafe extern "C" fn(*mut Self)) -> Self;
    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)>;
    fn tensor(&self, access: Access) -> Result<&Tensor>;
}

impl Managed for Plain {
    const NAME: &CStr = c"dltensor";
    const USED_NAME: &CStr = c"used_dltensor";

    fn new(tensor: Tensor, deleter: unsafe extern "C" fn(*mut Self)) -> Self {
        Self { tensor, context: ptr::null_mut(), deleter: Some(deleter) }
    }

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }

    fn tensor(&self, _: Access) -> Result<&Tensor> {
        Ok(&self.tensor)
    }
}

impl Managed for Versioned {
    const NAME: &CStr = c"dltensor_versioned";
    const USED_NAME: &CStr = c"used_dltensor_versioned";

    fn new(tensor: Tensor, deleter: unsafe extern "C" fn(*mut Self)) -> Self {
        Self { version: [1, 1], context: ptr::null_mut(), deleter: Some(deleter), flags: 0, tensor }
    }

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }

    fn tensor(&self, access: Access) -> Result<&Tensor> {
        match self.version {
            [1, _] if self.flags & READ_ONLY == 0 || !access.contains(Access::WRITE) => {
                Ok(&self.tensor)
            }
            [1, _] => Err(read_only()),
            [major, _] => Err(Failure::unsupported(format_args!("DLPack {major} is not DLPack 1"))),
        }
    }
}

pub(super) fn device_code(device: DeviceId) -> (i32, i32) {
    match (device.backend, device.ordinal) {
        (_, None) => (CPU, 0),
        ("cuda", Some(ordinal)) => (CUDA, ordinal as i32),
        (_, Some(ordinal)) => (EXTENSION, ordinal as i32),
    }
}

/// A tensor that has been taken out of its capsule, and is given back when this is dropped.
struct Taken<M: Managed>(NonNull<M>);

// SAFETY: the tensor is only read, and DLPack lets any thread call its deleter.
unsafe impl<M: Managed> Send for Taken<M> {}
// SAFETY: as above.
unsafe impl<M: Managed> Sync for Taken<M> {}

impl<M: Managed> Taken<M> {
    fn from(capsule: &Bound<'_, PyAny>) -> Option<Self> {
        let capsule = capsule.as_ptr();
        // SAFETY: the interpreter lock is held, and a capsule of this name holds an `M`. Renaming
        // it makes that ours to delete.
        unsafe {
            (ffi::PyCapsule_IsValid(capsule, M::NAME.as_ptr()) == 1).then_some(())?;
            let managed = ffi::PyCapsule_GetPointer(capsule, M::NAME.as_ptr());
            ffi::PyCapsule_SetName(capsule, M::USED_NAME.as_ptr());
            NonNull::new(managed.cast()).map(Self)
        }
    }

    fn managed(&self) -> &M {
        // SAFETY: it lives until its deleter is called.
        unsafe { self.0.as_ref() }
    }

    fn into_array(self, access: Access) -> Result<Array> {
        let tensor = self.managed().tensor(access)?;
        let device = match tensor.device {
            [CPU | CUDA_HOST, _] => DeviceId::HOST,
            [CUDA, ordinal] => DeviceId::new("cuda", ordinal as u32),
            [EXTENSION, ordinal] => DeviceId::new("ascend", ordinal as u32),
            [other, _] => {
                return Err(Failure::unsupported(format_args!(
                    "xlane has no back end for DLPack's device type {other}"
                )));
            }
        };
        if tensor.bits % 8 != 0 {
            return Err(Failure::unsupported(
                "the tensor's elements are not whole bytes; view it as uint8",
            ));
        }
        let item_size = u64::from(tensor.bits / 8) * u64::from(tensor.lanes);
        let known = TYPE_CODES.iter().find(|&&(dtype, code)| {
            (code, dtype.size(), 1) == (tensor.type_code, item_size, tensor.lanes)
        });
        let per_axis = |values: *const i64| {
            let values = NonNull::new(values.cast_mut())?;
            // SAFETY: the shape, and the strides if there are any, have a value for each axis.
            Some(unsafe { slice::from_raw_parts(values.as_ptr(), tensor.axes as usize) })
        };
        let shape: Vec<_> =
            per_axis(tensor.shape).unwrap_or_default().iter().map(|&len| len as u64).collect();
        let strides = per_axis(tensor.strides).map_or_else(
            || Array::dense_strides(&shape, item_size),
            |strides| {
                strides.iter().map(|stride| stride.saturating_mul(item_size as i64)).collect()
            },
        );
        let address = tensor.data.expose_provenance() as u64 + tensor.byte_offset;
        let (dtype, owner) =
            (known.map(|&(dtype, _)| dtype), Arc::new(Owner::Other(Box::new(self))));
        Ok(Array { owner, device, address, dtype, item_size, shape, strides })
    }
}

impl<M: Managed> Drop for Taken<M> {
    fn drop(&mut self) {
        if let Some(deleter) = self.managed().deleter() {
            // SAFETY: it is called once. Not every deleter takes the interpreter lock for itself.
            Python::try_attach(|_| unsafe { deleter(self.0.as_ptr()) });
        }
    }
}

pub(super) fn borrow(tensor: &Bound<'_, PyAny>, access: Access) -> Result<Array> {
    let py = tensor.py();
    let newest = [("max_version", (1, 1))].into_py_dict(py)?;
    let capsule = match tensor.call_method("__dlpack__", (), Some(&newest)) {
        Err(error) if error.is_instance_of::<exceptions::PyTypeError>(py) => {
            tensor.call_method0("__dlpack__")
        }
        capsule => capsule,
    };
    let capsule = capsule
        .map_err(|error| Failure::invalid(format_args!("the tensor cannot be lent: {error}")))?;
    if let Some(taken) = Taken::<Versioned>::from(&capsule) {
        return taken.into_array(access);
    }
    let taken = Taken::<Plain>::from(&capsule);
    taken
        .ok_or_else(|| Failure::wrong_type("__dlpack__ must return an unused capsule", &capsule))?
        .into_array(access)
}

/// One allocation for a lent tensor and all that it points to.
#[repr(C)]
struct Loan<M> {
    managed: M,
    shape_and_strides: Vec<i64>,
    owner: Arc<Owner>,
}

pub(super) fn lend<'py>(
    py: Python<'py>,
    array: &Array,
    versioned: bool,
) -> Result<Bound<'py, PyAny>> {
    if versioned { lend_as::<Versioned>(py, array) } else { lend_as::<Plain>(py, array) }
}

fn lend_as<'py, M: Managed>(py: Python<'py>, array: &Array) -> Result<Bound<'py, PyAny>> {
    unsafe extern "C" fn delete<M>(managed: *mut M) {
        // SAFETY: it is the first field of a boxed loan, which the consumer gives back once.
        drop(unsafe { Box::from_raw(managed.cast::<Loan<M>>()) });
    }
    unsafe extern "C" fn delete_if_unused<M: Managed>(capsule: *mut ffi::PyObject) {
        // SAFETY: a capsule that still has its first name has not passed its loan on.
        unsafe {
            if ffi::PyCapsule_IsValid(capsule, M::NAME.as_ptr()) == 1 {
                delete(ffi::PyCapsule_GetPointer(capsule, M::NAME.as_ptr()).cast::<M>());
            }
        }
    }

    let dtype = array.known_dtype()?;
    let code = TYPE_CODES.iter().find(|(known, _)| *known == dtype).map(|&(_, code)| code);
    let shape = array.shape.iter().map(|&len| len as i64);
    let strides = array.strides.iter().map(|stride| stride / array.item_size as i64);
    let shape_and_strides: Vec<_> = shape.chain(strides).collect();
    let (shape, strides) = shape_and_strides.split_at(array.shape.len());
    let tensor = Tensor {
        data: ptr::with_exposed_provenance_mut(array.address as usize),
        device: device_code(array.device).into(),
        axes: shape.len() as i32,
        type_code: code.ok_or_else(|| Failure::unsupported("DLPack has no code for this dtype"))?,
        bits: 8 * array.item_size as u8,
        lanes: 1,
        shape: shape.as_ptr(),
        strides: strides.as_ptr(),
        byte_offset: 0,
    };
    let loan =
        Loan { managed: M::new(tensor, delete), shape_and_strides, owner: array.owner.clone() };
    let loan = Box::into_raw(Box::new(loan));
    // SAFETY: the name is static, and the call returns a new reference or null.
    let capsule = unsafe {
        Bound::from_owned_ptr_or_err(
            py,
            ffi::PyCapsule_New(loan.cast(), M::NAME.as_ptr(), Some(delete_if_unused::<M>)),
        )
    };
    // SAFETY: with no capsule, the loan is still ours.
    Ok(capsule.inspect_err(|_| unsafe { delete(loan.cast::<M>()) })?)
}

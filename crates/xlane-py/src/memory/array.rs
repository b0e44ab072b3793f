//! A typed, strided view of memory that it keeps alive.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use hixl_exec::{Address, Region};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use xlane_core::{DType, DeviceId, Memory};

use super::dlpack;
use crate::errors::{Failure, Result};
use crate::owned::Owned;
use crate::words::Word;

/// What keeps an array's bytes allocated and writable.
pub(super) enum Owner {
    /// Device or pinned memory of the engine at this address.
    Region(Address, Owned<Region>),
    /// A pool, or a Python object through the protocol that lent it.
    Other(#[expect(dead_code, reason = "it is only dropped")] Box<dyn Any + Send + Sync>),
}

/// A typed view of memory, which it keeps alive. Pass it to NumPy or `torch.from_dlpack`.
#[pyclass(frozen, module = "xlane")]
#[derive(Clone)]
pub(crate) struct Array {
    pub(super) owner: Arc<Owner>,
    pub(super) device: DeviceId,
    pub(super) address: u64,
    /// `None` for one that xlane has no name for, which can still be registered as bytes.
    pub(crate) dtype: Option<DType>,
    pub(crate) item_size: u64,
    pub(crate) shape: Vec<u64>,
    /// In bytes.
    pub(crate) strides: Vec<i64>,
}

impl Array {
    pub(super) fn of_bytes(owner: Arc<Owner>, device: DeviceId, address: u64, len: u64) -> Self {
        Self {
            owner,
            device,
            address,
            dtype: Some(DType::U8),
            item_size: 1,
            shape: vec![len],
            strides: vec![1],
        }
    }

    /// The `len` bytes at `offset` in `memory`. It keeps that, and `claim`, for as long as it lives.
    pub(crate) fn within(
        (memory, offset): (Arc<dyn Memory>, u64),
        len: u64,
        device: DeviceId,
        claim: impl Any + Send + Sync,
    ) -> Self {
        assert!(xlane_core::span(offset, len, memory.size()).is_ok());
        let address = memory.address() + offset;
        let owner = Owner::Other(Box::new((Owned::new(memory), claim)));
        Self::of_bytes(Arc::new(owner), device, address, len)
    }

    /// The strides of an array of `shape` with no gaps, in C's order.
    pub(super) fn dense_strides(shape: &[u64], item_size: u64) -> Vec<i64> {
        let stride = |axis: usize| {
            shape[axis + 1..].iter().fold(item_size, |all, &len| all.wrapping_mul(len))
        };
        (0..shape.len()).map(|axis| stride(axis) as i64).collect()
    }

    /// From its first byte to its last, if no stride runs backwards.
    pub(crate) fn extent(&self) -> Result<Range<u64>> {
        if self.shape.contains(&0) {
            return Ok(self.address..self.address);
        }
        let mut end = u128::from(self.address) + u128::from(self.item_size);
        for (len, stride) in self.long_axes() {
            let stride = u64::try_from(stride).map_err(|_| self.not_contiguous())?;
            end = end.saturating_add(u128::from(len - 1) * u128::from(stride));
        }
        Ok(self.address..u64::try_from(end).unwrap_or(u64::MAX))
    }

    pub(crate) fn place(&self) -> DeviceId {
        self.device
    }

    /// Whether both are known to lie in one allocation.
    pub(crate) fn shares_owner(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.owner, &other.owner)
    }

    /// All its bytes in the order of their addresses, if it has no gaps and no repeats.
    pub(crate) fn as_bytes(&self) -> Result<Self> {
        let mut axes: Vec<_> = self.long_axes().collect();
        axes.sort_unstable_by_key(|&(_, stride)| stride);
        let joined = axes.iter().try_fold(self.item_size, |len, &(count, stride)| {
            (stride == len as i64).then(|| len.saturating_mul(count))
        });
        let len = if self.shape.contains(&0) {
            0
        } else {
            joined.ok_or_else(|| self.not_contiguous())?
        };
        Ok(Self::of_bytes(self.owner.clone(), self.device, self.address, len))
    }

    pub(super) fn long_axes(&self) -> impl Iterator<Item = (u64, i64)> {
        self.shape.iter().copied().zip(self.strides.iter().copied()).filter(|&(len, _)| len > 1)
    }

    fn not_contiguous(&self) -> Failure {
        let Self { shape, strides, .. } = self;
        Failure::invalid(format_args!(
            "the memory is not contiguous: it has the shape {shape:?} and strides of {strides:?} \
             bytes; register the array that it is a view of"
        ))
    }

    pub(super) fn known_dtype(&self) -> Result<DType> {
        self.dtype.ok_or_else(|| Failure::unsupported("xlane has no name for this array's dtype"))
    }
}

#[pymethods]
impl Array {
    /// The name of its elements' type.
    #[getter]
    fn dtype(&self) -> Result<&'static str> {
        self.known_dtype().map(Word::word)
    }

    /// The length of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.shape)
    }

    /// Where it is: "host", "ascend:N" or "cuda:N".
    #[getter]
    fn device(&self) -> String {
        self.device.to_string()
    }

    /// NumPy lacks bfloat16 and the 8-bit floats, and sees their bits as unsigned integers.
    #[getter]
    fn __array_interface__<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyDict>> {
        if self.device != DeviceId::HOST {
            let message =
                format_args!("the host cannot address memory on {}; use DLPack", self.device);
            return Err(Failure::unsupported(message));
        }
        let kind = match self.known_dtype()? {
            DType::I8 | DType::I16 | DType::I32 | DType::I64 => 'i',
            DType::F16 | DType::F32 | DType::F64 => 'f',
            _ => 'u',
        };
        let interface = PyDict::new(py);
        interface.set_item("version", 3)?;
        interface.set_item("typestr", format!("={kind}{}", self.item_size))?;
        interface.set_item("data", (self.address, false))?;
        interface.set_item("shape", self.shape(py)?)?;
        interface.set_item("strides", PyTuple::new(py, &self.strides)?)?;
        Ok(interface)
    }

    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<Bound<'py, PyAny>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> Result<Bound<'py, PyAny>> {
        // A transfer that has ended has left nothing on a stream to wait for.
        drop(stream);
        if copy == Some(true) || dl_device.is_some_and(|wanted| wanted != self.__dlpack_device__())
        {
            return Err(pyo3::exceptions::PyBufferError::new_err(
                "xlane only lends its memory where it is",
            )
            .into());
        }
        dlpack::lend(py, self, max_version.is_some_and(|(major, _)| major >= 1))
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        dlpack::device_code(self.device)
    }

    fn __repr__(&self) -> String {
        format!(
            "<xlane.Array: {} {:?} on {}>",
            self.dtype().unwrap_or("?"),
            self.shape,
            self.device
        )
    }

    /// Other elements in the same bytes, from `offset`.
    fn _view(&self, dtype: &str, shape: Vec<u64>, strides: Vec<i64>, offset: u64) -> Result<Self> {
        let (dtype, bytes) = (DType::parse(dtype)?, self.as_bytes()?.extent()?);
        let address = bytes.start.saturating_add(offset);
        let is_aligned = |bytes: u64| bytes.is_multiple_of(dtype.size());
        if shape.len() != strides.len()
            || !is_aligned(address)
            || !strides.iter().all(|&stride| is_aligned(stride as u64))
        {
            return Err(Failure::invalid(format_args!(
                "offset {offset} is not aligned for {}",
                dtype.word()
            )));
        }
        let view = Self {
            address,
            dtype: Some(dtype),
            item_size: dtype.size(),
            shape,
            strides,
            ..self.clone()
        };
        let (needed, len) = (view.extent()?.end - bytes.start, bytes.end - bytes.start);
        if needed > len {
            return Err(Failure::out_of_bounds(format_args!(
                "the view ends at byte {needed} of {len}"
            )));
        }
        Ok(view)
    }
}

//! Memory that passes between Python and the engine with no copy.

mod array;
#[expect(unsafe_code)]
mod buffer;
#[expect(unsafe_code)]
mod dlpack;
#[expect(unsafe_code)]
mod loans;
#[expect(unsafe_code)]
mod operand;
mod pools;
#[expect(unsafe_code)]
mod registration;

use std::sync::Arc;

use hixl_exec::{Access, Engine};
use pyo3::prelude::*;
use xlane_core::{DeviceId, MemoryKind};

pub(crate) use self::array::Array;
use self::array::Owner;
pub(crate) use self::buffer::{exporter_type, with_bytes, with_pieces};
pub(crate) use self::loans::Loans;
pub(crate) use self::operand::Operand;
pub(crate) use self::registration::{Registration, hidden_name};
use crate::errors::{Failure, Result};
use crate::owned::Owned;

/// The writable memory of a buffer or a DLPack tensor, which the result keeps alive.
#[pyfunction]
pub(crate) fn borrow(memory: &Bound<'_, PyAny>) -> Result<Array> {
    borrow_for(memory, Access::WRITE)
}

/// Unless `access` has `WRITE`, the result may be read-only, and must not reach Python or an engine.
fn borrow_for(memory: &Bound<'_, PyAny>, access: Access) -> Result<Array> {
    if let Ok(array) = memory.cast::<Array>() {
        return Ok(array.get().clone());
    }
    match buffer::borrow(memory, access) {
        Ok(array) => array,
        Err(_) if memory.hasattr("__dlpack__")? => dlpack::borrow(memory, access),
        Err(_) => {
            Err(Failure::wrong_type("a buffer, an array or a DLPack tensor is needed", memory))
        }
    }
}

#[pyfunction]
pub(crate) fn pooled(py: Python<'_>, nbytes: u64) -> Result<Array> {
    let pool = py.detach(|| hixl_exec::HostMemory::shared(nbytes))?;
    Ok(pools::adopt(py, pool))
}

pub(crate) fn allocate(
    py: Python<'_>,
    engine: &Engine,
    nbytes: u64,
    device: &str,
    pinned_for: Option<&str>,
) -> Result<Array> {
    let place: DeviceId = device.parse()?;
    let (name, access) = (hidden_name(), Access::empty());
    let region = match pinned_for.map(str::parse).transpose()? {
        None | Some(DeviceId::HOST) if place == DeviceId::HOST => return pooled(py, nbytes),
        None => {
            py.detach(|| engine.alloc_on(&xlane_device::open(place)?, &name, nbytes, access))?
        }
        Some(other) if place == DeviceId::HOST => py.detach(|| {
            let other = xlane_device::open(other)?;
            engine.register_on(&other, &name, other.alloc(MemoryKind::Pinned, nbytes)?, access)
        })?,
        Some(_) => return Err(Failure::invalid("only host memory can be pinned")),
    };
    let address = region.as_ptr().expose_provenance() as u64;
    Ok(Array::of_bytes(
        Arc::new(Owner::Region(engine.address().clone(), Owned::new(region))),
        place,
        address,
        nbytes,
    ))
}

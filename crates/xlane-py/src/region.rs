use std::sync::atomic::{AtomicBool, Ordering};

use hixl_exec::Access;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::errors::{Failure, Result};
use crate::memory::{Array, Registration, with_bytes};
use crate::owned::Owned;

#[pyclass(frozen, module = "xlane._native")]
pub(crate) struct Region {
    registration: Owned<Registration>,
    closed: AtomicBool,
    #[pyo3(get)]
    name: String,
    #[pyo3(get)]
    nbytes: u64,
    #[pyo3(get)]
    device: String,
}

impl Region {
    pub(crate) fn new(
        py: Python<'_>,
        engine: &hixl_exec::Engine,
        name: &str,
        bytes: Array,
        access: Access,
    ) -> Result<Self> {
        let registration = Registration::new(py, engine, name, vec![bytes], access)?;
        let region = registration.region();
        let (nbytes, device) = (region.len(), region.device().to_string());
        Ok(Self {
            registration: Owned::new(registration),
            closed: false.into(),
            name: name.into(),
            nbytes,
            device,
        })
    }

    /// What an `xlane.Region` wraps.
    pub(crate) fn inside<'py>(region: &Bound<'py, PyAny>) -> Result<Bound<'py, Self>> {
        let native = region.getattr(intern!(region.py(), "_native")).ok();
        native.and_then(|native| native.cast_into().ok()).ok_or_else(|| {
            Failure::wrong_type("a Region, from Engine.alloc or Engine.register, is needed", region)
        })
    }

    pub(crate) fn open(&self) -> Result<&hixl_exec::Region> {
        let registration = self.registration.get()?;
        if self.closed.load(Ordering::Relaxed) {
            Err(self.closed())
        } else {
            Ok(registration.region())
        }
    }

    fn closed(&self) -> Failure {
        Failure::closed(format_args!("region {:?}", self.name))
    }
}

#[pymethods]
impl Region {
    fn array(&self) -> Result<Array> {
        self.registration.get()?.first_array().ok_or_else(|| self.closed())
    }

    fn read<'py>(&self, py: Python<'py>, offset: u64, nbytes: u64) -> Result<Bound<'py, PyBytes>> {
        let region = self.open()?;
        xlane_core::span(offset, nbytes, self.nbytes).map_err(Failure::out_of_bounds)?;
        let fill = |bytes: &mut [u8]| {
            Ok(py.detach(|| region.read_at(offset, bytes)).map_err(Failure::from)?)
        };
        Ok(PyBytes::new_with(py, nbytes as usize, fill)?)
    }

    fn write(&self, py: Python<'_>, offset: u64, data: &Bound<'_, PyAny>) -> Result<()> {
        let region = self.open()?;
        // A copy, as the data may be a view of this very region.
        let bytes = with_bytes(data, <[u8]>::to_vec)?;
        Ok(py.detach(|| region.write_at(offset, &bytes))?)
    }

    fn close(&self, py: Python<'_>) -> Result<()> {
        let Some(registration) = self.registration.if_ours() else { return Ok(()) };
        self.closed.store(true, Ordering::Relaxed);
        Ok(py.detach(|| registration.close())?)
    }
}

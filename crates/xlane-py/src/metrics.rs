use hixl_exec::metrics::{Server, render, serve};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::errors::Result;
use crate::owned::Owned;

#[pyfunction]
pub(crate) fn render_metrics(py: Python<'_>) -> String {
    py.detach(render)
}

#[pyclass(frozen, module = "xlane._native")]
pub(crate) struct MetricsServer {
    server: Owned<Mutex<Option<Server>>>,
    #[pyo3(get)]
    address: String,
}

#[pymethods]
impl MetricsServer {
    #[new]
    fn new(py: Python<'_>, address: &str) -> Result<Self> {
        let server = py.detach(|| serve(address))?;
        let address = server.address().to_string();
        Ok(Self { server: Owned::new(Mutex::new(Some(server))), address })
    }

    fn close(&self, py: Python<'_>) {
        py.detach(|| self.server.if_ours().map(|server| *server.lock() = None));
    }
}

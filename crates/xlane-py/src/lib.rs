//! `xlane._native`: what the Python package needs from Rust. The package's own classes, in
//! `python/xlane`, check arguments and carry the documentation.
//!
//! No thread of xlane's ever takes the interpreter lock while it holds a lock of its own, and no
//! call waits while it holds the interpreter lock. The one exception is in `heap::waiting`.

mod bell;
mod cluster;
mod engine;
mod errors;
mod handle;
mod heap;
mod logs;
mod memory;
mod metrics;
#[expect(unsafe_code)]
mod owned;
mod peer;
mod queue;
mod region;
mod transfers;
mod waiting;
mod words;

use std::ffi::OsString;

use pyo3::prelude::*;

#[pyfunction]
fn run_command(py: Python<'_>, program: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| xlane::run(program, arguments))
}

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        bell::Bell,
        cluster::{Cache, Cluster, Layers, Remote, Spec},
        engine::Engine,
        errors::escaped,
        handle::Handle,
        heap::{Element, Heap, Team, unique_id},
        logs::{Logs, unknown_variables},
        memory::{Array, borrow, pooled},
        metrics::{MetricsServer, render_metrics},
        peer::{Peer, Receipt, RemoteRegion},
        queue::{Queue, Scheduler},
        region::Region,
        run_command,
        transfers::Transfers,
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::owned::notice_forks();
        module.add("Exporter", crate::memory::exporter_type(module.py())?)?;
        module.add("DTYPE_SIZES", crate::words::dtype_sizes(module.py())?)?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}

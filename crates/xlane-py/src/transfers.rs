//! The blocking calls of `xlane.Peer`. It inherits them, as a Python frame around a small read would
//! take as long as the read.

use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::errors::Result;
use crate::peer::{Peer, Receipt};

#[pyclass(frozen, subclass, module = "xlane._native")]
pub(crate) struct Transfers(Py<Peer>);

#[pymethods]
impl Transfers {
    #[new]
    fn new(peer: Py<Peer>, _engine: &Bound<'_, PyAny>) -> Self {
        Self(peer)
    }

    /// Copies `pieces` from `remote` to `local`. However it ends, nothing lands afterwards.
    #[pyo3(
        signature = (local, remote, pieces, timeout = 30.0, *, notify = None, priority = None),
        text_signature = "($self, local, remote, pieces, timeout=30.0, *, notify=None, priority='bulk')"
    )]
    fn read<'py>(
        &self,
        local: Bound<'py, PyAny>,
        remote: Bound<'py, PyAny>,
        pieces: Bound<'py, PyAny>,
        timeout: f64,
        notify: Option<Bound<'py, PyAny>>,
        priority: Option<Bound<'py, PyString>>,
    ) -> Result<Receipt> {
        self.0.get().transfer(local.py(), (false, local, remote, pieces, timeout, notify, priority))
    }

    /// Copies `pieces` from `local` to `remote`. However it ends, `local` can then be reused.
    ///
    /// After an `UnconfirmedError` the write may still complete, with the original bytes only.
    #[pyo3(
        signature = (local, remote, pieces, timeout = 30.0, *, notify = None, priority = None),
        text_signature = "($self, local, remote, pieces, timeout=30.0, *, notify=None, priority='bulk')"
    )]
    fn write<'py>(
        &self,
        local: Bound<'py, PyAny>,
        remote: Bound<'py, PyAny>,
        pieces: Bound<'py, PyAny>,
        timeout: f64,
        notify: Option<Bound<'py, PyAny>>,
        priority: Option<Bound<'py, PyString>>,
    ) -> Result<Receipt> {
        self.0.get().transfer(local.py(), (true, local, remote, pieces, timeout, notify, priority))
    }
}

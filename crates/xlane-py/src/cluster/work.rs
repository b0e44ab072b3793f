//! Transfers, leases and layers, behind Python's handles.

use std::task::Waker;
use std::time::Duration;

use fsm_comm::{ErrorKind, Lease, Transfer};
use parking_lot::{MappedRwLockReadGuard, Mutex, RwLock, RwLockReadGuard};
use pyo3::prelude::*;

use super::reports;
use crate::errors::{Failure, Result};
use crate::handle::{Work, poll};
use crate::owned::Owned;

/// A handle that is detached, not cancelled, when it is dropped.
pub(super) struct Detaching<T> {
    handle: RwLock<Option<T>>,
    detach: fn(T),
}

impl<T: Future + Unpin> Detaching<T> {
    pub(super) fn new(handle: T, detach: fn(T)) -> Self {
        Self { handle: RwLock::new(Some(handle)), detach }
    }

    fn get(&self) -> MappedRwLockReadGuard<'_, T> {
        RwLockReadGuard::map(self.handle.read(), |handle| {
            handle.as_ref().expect("it is not dropped")
        })
    }

    fn is_ready(&self, waker: &Waker) -> bool {
        self.handle.write().as_mut().is_none_or(|handle| poll(handle, waker).is_ready())
    }
}

impl<T> Drop for Detaching<T> {
    fn drop(&mut self) {
        self.handle.get_mut().take().into_iter().for_each(self.detach);
    }
}

impl Work for Detaching<Transfer> {
    fn ends_within(&self, patience: Duration) -> bool {
        self.get().finishes_within(patience)
    }

    fn has_ended_or_wakes(&self, waker: &Waker) -> bool {
        self.is_ready(waker)
    }

    fn cancel(&self) {
        self.get().cancel();
    }

    fn ending(&self, py: Python<'_>) -> Result<Py<PyAny>> {
        Ok(reports::report(py, &py.detach(|| self.get().report()))?)
    }

    fn wait_layer(&self, layer: u32, patience: Duration) -> Result<fsm_comm::Result<()>> {
        Ok(self.get().wait_layer(layer, patience))
    }
}

impl Work for Detaching<Lease> {
    fn ends_within(&self, patience: Duration) -> bool {
        self.get().wait(patience).is_ok()
    }

    fn has_ended_or_wakes(&self, waker: &Waker) -> bool {
        self.is_ready(waker)
    }

    fn cancel(&self) {
        self.get().withdraw();
    }

    fn ending(&self, py: Python<'_>) -> Result<Py<PyAny>> {
        Ok(reports::lease(py, &py.detach(|| self.get().wait(Duration::MAX))?)?)
    }

    fn wait_layer(&self, layer: u32, patience: Duration) -> Result<fsm_comm::Result<()>> {
        Ok(self.get().wait_layer(layer, patience))
    }

    fn renew(&self) -> Result<()> {
        Ok(self.get().renew()?)
    }
}

#[pyclass(frozen, module = "xlane._native")]
pub(crate) struct Layers(Owned<Mutex<Option<fsm_comm::Layers>>>);

impl Layers {
    pub(super) fn new(layers: fsm_comm::Layers) -> Self {
        Self(Owned::new(Mutex::new(Some(layers))))
    }

    fn with(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&fsm_comm::Layers) -> fsm_comm::Result<()> + Send,
    ) -> Result<()> {
        let layers = self.0.get()?;
        py.detach(|| {
            Ok(call(layers.lock().as_ref().ok_or_else(|| Failure::closed("this Layers object"))?)?)
        })
    }
}

#[pymethods]
impl Layers {
    fn computed(&self, py: Python<'_>, layer: u32) -> Result<()> {
        self.with(py, |layers| layers.computed(layer))
    }

    fn when(&self, py: Python<'_>, layer: u32, is_computed: Py<PyAny>) -> Result<()> {
        let ask = move || {
            let call = |py: Python<'_>| is_computed.bind(py).call0()?.is_truthy();
            let answer = Python::try_attach(|py| call(py).map_err(|error| error.to_string()));
            let answer = answer.unwrap_or_else(|| Err("the interpreter is exiting".into()));
            Ok(answer.map_err(|why| xlane_core::Error::new(ErrorKind::Cancelled, why))?)
        };
        self.with(py, |layers| layers.when(layer, ask))
    }

    fn close(&self, py: Python<'_>) {
        if let Some(layers) = self.0.if_ours() {
            py.detach(|| *layers.lock() = None);
        }
    }
}

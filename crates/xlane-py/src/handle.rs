//! One Python class for everything that can be waited for.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use hixl_exec::Pending;
use parking_lot::RwLock;
use pyo3::prelude::*;
use xlane_core::ErrorKind;

use crate::bell::{Bell, Listeners};
use crate::errors::{Failure, Result};
use crate::owned::Owned;
use crate::waiting::in_slices;
use crate::words::seconds;

/// Work that is under way, and goes on when it is dropped. Only `ending` has the interpreter lock.
pub(crate) trait Work: Send + Sync + 'static {
    fn ends_within(&self, patience: Duration) -> bool;

    /// Whether it has ended. If not, `waker` is woken when it does.
    fn has_ended_or_wakes(&self, waker: &Waker) -> bool;

    /// Returns once it has stopped.
    fn cancel(&self);

    /// What it came to, once it has ended.
    fn ending(&self, py: Python<'_>) -> Result<Py<PyAny>>;

    fn wait_layer(&self, _layer: u32, _patience: Duration) -> Result<fsm_comm::Result<()>> {
        Err(Failure::unsupported("this has no layers"))
    }

    fn renew(&self) -> Result<()> {
        Err(Failure::unsupported("this is not a lease"))
    }
}

#[pyclass(frozen, module = "xlane._native")]
pub(crate) struct Handle {
    work: Owned<Box<dyn Work>>,
    listeners: Arc<Listeners>,
}

impl Handle {
    pub(crate) fn new(work: impl Work) -> Self {
        Self { work: Owned::new(Box::new(work)), listeners: Arc::default() }
    }
}

#[pymethods]
impl Handle {
    fn ends_within(&self, py: Python<'_>, patience: f64) -> Result<bool> {
        let work = self.work.get()?;
        Ok(in_slices(py, seconds(patience)?, |slice| work.ends_within(slice).then_some(()))?
            .is_some())
    }

    fn ending(&self, py: Python<'_>) -> Result<Py<PyAny>> {
        self.work.get()?.ending(py)
    }

    fn cancel(&self, py: Python<'_>) -> Result<()> {
        let work = self.work.get()?;
        py.detach(|| work.cancel());
        Ok(())
    }

    fn ring_at_end(&self, py: Python<'_>, bell: &Bell, token: u64) -> Result<()> {
        let work = self.work.get()?;
        self.listeners.add(bell, token);
        if py.detach(|| work.has_ended_or_wakes(&self.listeners.clone().into())) {
            self.listeners.wake_by_ref();
        }
        Ok(())
    }

    fn wait_layer(&self, py: Python<'_>, layer: u32, timeout: f64) -> Result<()> {
        let (work, timeout) = (self.work.get()?, seconds(timeout)?);
        let answer = in_slices(py, timeout, |slice| {
            // Once it has ended, a timeout is the work's own, and not this slice's.
            let had_ended = work.ends_within(Duration::ZERO);
            match work.wait_layer(layer, slice) {
                Ok(Err(error)) if error.kind() == ErrorKind::Timeout && !had_ended => None,
                answer => Some(answer),
            }
        })?;
        let late = || {
            let message = format_args!("layer {layer} has not arrived after {timeout:?}");
            xlane_core::Error::new(ErrorKind::Timeout, message)
        };
        Ok(answer.ok_or_else(late)???)
    }

    fn renew(&self, py: Python<'_>) -> Result<()> {
        let work = self.work.get()?;
        py.detach(|| work.renew())
    }
}

pub(crate) fn poll<F: Future + Unpin>(future: &mut F, waker: &Waker) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(waker))
}

/// An operation of the engine. It gives its result once, and Python may ask often.
pub(crate) struct Operation<T> {
    state: RwLock<Stage<T>>,
    convert: fn(Python<'_>, T) -> PyResult<Py<PyAny>>,
}

struct Stage<T> {
    pending: Option<Pending<T>>,
    result: Option<hixl_exec::Result<T>>,
}

impl<T> Operation<T> {
    pub(crate) fn new(
        pending: Pending<T>,
        convert: fn(Python<'_>, T) -> PyResult<Py<PyAny>>,
    ) -> Self {
        Self { state: RwLock::new(Stage { pending: Some(pending), result: None }), convert }
    }
}

impl<T: Clone + Send + Sync + 'static> Work for Operation<T> {
    fn ends_within(&self, patience: Duration) -> bool {
        self.state.read().pending.as_ref().is_none_or(|pending| pending.finishes_within(patience))
    }

    fn has_ended_or_wakes(&self, waker: &Waker) -> bool {
        let mut stage = self.state.write();
        if let Some(Poll::Ready(result)) =
            stage.pending.as_mut().map(|pending| poll(pending, waker))
        {
            *stage = Stage { pending: None, result: Some(result) };
        }
        stage.pending.is_none()
    }

    fn cancel(&self) {
        self.state.read().pending.iter().for_each(Pending::cancel);
    }

    fn ending(&self, py: Python<'_>) -> Result<Py<PyAny>> {
        let result = py.detach(|| {
            let Stage { pending, result } = &mut *self.state.write();
            result
                .get_or_insert_with(|| {
                    pending.take().expect("it is pending until it has a result").wait()
                })
                .clone()
        });
        Ok((self.convert)(py, result?)?)
    }
}

impl<T> Drop for Operation<T> {
    fn drop(&mut self) {
        if let Some(pending) = self.state.get_mut().pending.take() {
            pending.detach();
        }
    }
}

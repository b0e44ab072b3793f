//! How Rust's threads tell Python something, without taking the interpreter lock.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::task::Wake;

use crossbeam::queue::SegQueue;
use parking_lot::Mutex;
use pyo3::prelude::*;
use rustix::event::{EventfdFlags, eventfd};

use crate::errors::Result;

/// A queue whose descriptor is readable while it holds anything.
pub(crate) struct Mailbox<T> {
    items: SegQueue<T>,
    descriptor: OwnedFd,
}

impl<T> Mailbox<T> {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let descriptor = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|cause| xlane_core::Error::io("cannot make an event descriptor", cause))?;
        Ok(Arc::new(Self { items: SegQueue::new(), descriptor }))
    }

    pub(crate) fn post(&self, item: T) {
        self.items.push(item);
        // It fails only when its count is full, and then it is readable already.
        let _ = rustix::io::write(&self.descriptor, &1_u64.to_ne_bytes());
    }

    pub(crate) fn take(&self) -> Vec<T> {
        // It fails only when there is nothing to clear.
        let _ = rustix::io::read(&self.descriptor, &mut [0; 8]);
        std::iter::from_fn(|| self.items.pop()).collect()
    }

    pub(crate) fn len(&self) -> usize {
        self.items.len()
    }

    pub(crate) fn fileno(&self) -> RawFd {
        self.descriptor.as_raw_fd()
    }
}

/// Tells an event loop which of its waits have ended.
#[pyclass(frozen, module = "xlane._native")]
pub(crate) struct Bell(Arc<Mailbox<u64>>);

#[pymethods]
impl Bell {
    #[new]
    fn new() -> Result<Self> {
        Mailbox::new().map(Self)
    }

    fn fileno(&self) -> RawFd {
        self.0.fileno()
    }

    fn take(&self) -> Vec<u64> {
        self.0.take()
    }
}

/// All who await one operation, as the one waker that it keeps.
#[derive(Default)]
pub(crate) struct Listeners(Mutex<Vec<(Arc<Mailbox<u64>>, u64)>>);

impl Listeners {
    pub(crate) fn add(&self, bell: &Bell, token: u64) {
        self.0.lock().push((bell.0.clone(), token));
    }
}

impl Wake for Listeners {
    fn wake(self: Arc<Self>) {
        self.0.lock().drain(..).for_each(|(bell, token)| bell.post(token));
    }
}

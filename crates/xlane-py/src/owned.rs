//! Values that belong to one process.
//!
//! A forked child has copies of its parent's engines but none of their threads, and it shares
//! their control pages. Using a copy would hang, and dropping one would revoke the parent's regions.

use std::sync::atomic::{AtomicU64, Ordering};

use pyo3::prelude::*;

use crate::errors::{Failure, Result};

/// How many forks lie between this process and the one that loaded the module.
static GENERATION: AtomicU64 = AtomicU64::new(0);

pub(crate) fn notice_forks() {
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Ordering::Relaxed);
    }
    // SAFETY: the handler is async-signal-safe, and Python never unloads an extension module.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

pub(crate) struct Owned<T: Send> {
    value: Option<T>,
    generation: u64,
}

impl<T: Send> Owned<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: Some(value), generation: GENERATION.load(Ordering::Relaxed) }
    }

    pub(crate) fn get(&self) -> Result<&T> {
        self.if_ours().ok_or_else(Failure::forked)
    }

    /// For closing, which has nothing to do in a child.
    pub(crate) fn if_ours(&self) -> Option<&T> {
        self.value.as_ref().filter(|_| self.generation == GENERATION.load(Ordering::Relaxed))
    }
}

impl<T: Send> Drop for Owned<T> {
    fn drop(&mut self) {
        if self.if_ours().is_none() {
            return std::mem::forget(self.value.take());
        }
        // Dropping may wait for a thread that is calling Python.
        Python::try_attach(|py| py.detach(|| self.value = None));
    }
}

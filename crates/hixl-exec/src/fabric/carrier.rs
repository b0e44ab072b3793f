use std::sync::Arc;

use super::Fabric;
use crate::runtime::Threads;

/// An engine's fabric, and the threads that call it.
pub(crate) struct Carrier {
    pub(crate) fabric: Box<dyn Fabric>,
    pub(super) threads: Threads,
}

impl Carrier {
    pub(crate) fn new(fabric: impl Fabric + 'static) -> Arc<Self> {
        Arc::new(Self { fabric: Box::new(fabric), threads: Threads::default() })
    }

    /// Closes the fabric. The links must be down.
    pub(crate) fn stop(&self) {
        self.threads.wait();
        self.fabric.close();
    }
}

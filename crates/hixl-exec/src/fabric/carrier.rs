use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use xlane_core::{Deadline, Error, Result};

use super::Fabric;

/// How long closing waits for the threads. Only a library that never returns takes as long.
const STOP_PATIENCE: Duration = Duration::from_secs(5);

/// An engine's fabric, and the threads that call it.
pub(crate) struct Carrier {
    pub(crate) fabric: Box<dyn Fabric>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Carrier {
    pub(crate) fn new(fabric: impl Fabric + 'static) -> Arc<Self> {
        Arc::new(Self { fabric: Box::new(fabric), threads: Mutex::default() })
    }

    pub(super) fn spawn(&self, name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
        let mut threads = self.threads.lock();
        threads.retain(|thread| !thread.is_finished());
        let started = thread::Builder::new().name(name.into()).spawn(work);
        threads.push(started.map_err(|cause| Error::io("cannot start a thread", cause))?);
        Ok(())
    }

    /// Once the links are down: waits until no thread could be in the library as the process exits.
    pub(crate) fn stop(&self) {
        // A future's waker can drop the last handle of an engine on one of these threads.
        let (this, deadline) = (thread::current().id(), Deadline::after(STOP_PATIENCE));
        let is_running = |it: &JoinHandle<()>| !it.is_finished() && it.thread().id() != this;
        while self.threads.lock().iter().any(is_running) && !deadline.has_passed() {
            thread::sleep(Duration::from_micros(200));
        }
        self.fabric.close();
    }
}

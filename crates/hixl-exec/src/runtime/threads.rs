//! Threads that call a driver or a fabric. Closing waits for them, so that none is in the library
//! as the process exits.

use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use xlane_core::{Deadline, Error, Result};

/// How long closing waits. Only a library that never returns takes as long.
const STOP_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Threads(Mutex<Vec<JoinHandle<()>>>);

impl Threads {
    pub(crate) fn spawn(&self, name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
        let mut threads = self.0.lock();
        threads.retain(|thread| !thread.is_finished());
        let started = thread::Builder::new().name(name.into()).spawn(work);
        threads.push(started.map_err(|cause| Error::io("cannot start a thread", cause))?);
        Ok(())
    }

    /// Waits for them to end, which they must have been told to.
    pub(crate) fn wait(&self) {
        // A future's waker can drop the last handle of an engine on one of these threads.
        let (this, deadline) = (thread::current().id(), Deadline::after(STOP_PATIENCE));
        let is_running = |it: &JoinHandle<()>| !it.is_finished() && it.thread().id() != this;
        while self.0.lock().iter().any(is_running) && !deadline.has_passed() {
            thread::sleep(Duration::from_micros(200));
        }
    }
}

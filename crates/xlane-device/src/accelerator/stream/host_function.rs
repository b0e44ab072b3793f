//! Commands that the driver calls back into the host to run.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::mem;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::{Condvar, Mutex};
use xlane_core::{Command, Error, ErrorKind, Result, YieldPoint};

use super::Shared;
use crate::host::{run_foreign, touch_memory};

/// The calls that a driver may yet make. It is given a token rather than a pointer, since after an
/// abort it may make the call late, or never.
static EXPECTED: Mutex<BTreeMap<usize, Arc<Job>>> = Mutex::new(BTreeMap::new());

thread_local! {
    static IS_CALLED_BACK: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is running a host function, and so must not call a driver.
pub(in crate::accelerator) fn in_host_function() -> bool {
    IS_CALLED_BACK.get()
}

/// A command that waits for the driver's call.
pub(super) struct HostCall {
    token: usize,
    job: Arc<Job>,
}

struct Job {
    stream: Weak<Shared>,
    stage: Mutex<Stage>,
    returned: Condvar,
}

enum Stage {
    Waiting(Command),
    Running,
    /// A copy or a fill keeps its memory until it is retired, on a thread that may free it.
    Ran {
        outcome: Result<()>,
        _kept: Option<Command>,
    },
    Cancelled,
}

impl HostCall {
    pub(super) fn new(stream: &Arc<Shared>, command: Command) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        let token = NEXT.fetch_add(1, Ordering::Relaxed);
        let (stream, stage) = (Arc::downgrade(stream), Mutex::new(Stage::Waiting(command)));
        let job = Arc::new(Job { stream, stage, returned: Condvar::new() });
        EXPECTED.lock().insert(token, job.clone());
        Self { token, job }
    }

    pub(super) fn token(&self) -> usize {
        self.token
    }

    pub(super) fn is_done(&self) -> Result<bool> {
        match &*self.job.stage.lock() {
            Stage::Ran { outcome, .. } => outcome.clone().map(|()| true),
            _ => Ok(false),
        }
    }
}

impl Drop for HostCall {
    /// Drops the command, once it has returned if it is running: no abort can interrupt it.
    fn drop(&mut self) {
        EXPECTED.lock().remove(&self.token);
        let mut stage = self.job.stage.lock();
        self.job.returned.wait_while(&mut stage, |stage| matches!(stage, Stage::Running));
        let last = mem::replace(&mut *stage, Stage::Cancelled);
        drop(stage);
        drop(last);
    }
}

/// What the driver calls.
pub(super) extern "C" fn run(token: *mut c_void) {
    let job = EXPECTED.lock().remove(&token.addr());
    if let Some(job) = job {
        IS_CALLED_BACK.set(true);
        job.run();
        IS_CALLED_BACK.set(false);
    }
}

impl YieldPoint for Job {
    fn pass(&self) -> Result<()> {
        let gone = || Error::new(ErrorKind::Cancelled, "the stream is gone");
        self.stream.upgrade().ok_or_else(gone)?.ended.get().cloned().map_or(Ok(()), Err)
    }
}

impl Job {
    fn run(&self) {
        let mut stage = self.stage.lock();
        let command = match mem::replace(&mut *stage, Stage::Running) {
            Stage::Waiting(command) if self.pass().is_ok() => command,
            other => return *stage = other,
        };
        drop(stage);

        let (outcome, _kept) = match command {
            Command::HostFunction { function, .. } => {
                (run_foreign("a host function", || function.run(self)), None)
            }
            other => (touch_memory(&other, || Ok(())), Some(other)),
        };
        let failure = outcome.clone().err().and_then(|error| Some((error, self.stream.upgrade()?)));
        *self.stage.lock() = Stage::Ran { outcome, _kept };
        self.returned.notify_all();
        // The device runs on as soon as this returns.
        if let Some((error, stream)) = failure {
            stream.end_and_discard(error);
        }
    }
}

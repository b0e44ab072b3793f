//! Work that runs later, in order, on a thread of its own.

mod mark;
mod task;
mod transfer;
mod worker;

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

pub use mark::Mark;
use parking_lot::{Condvar, Mutex};
pub use task::Task;
pub use transfer::{Piece, Transfer};
pub use worker::Turn;

use crate::control::{Stall, settings};
use crate::{Error, Kind, Result, ledger};

/// How often a wait looks at what cannot wake it.
const POLL: Duration = Duration::from_micros(500);

/// Streams that stop together, for good, when one that stops on failure fails.
#[derive(Clone, Debug, Default)]
pub struct Group(Arc<OnceLock<Error>>);

impl Group {
    /// Gives the failure that stopped the group, if one has.
    pub fn check(&self) -> Result {
        self.0.get().cloned().map_or(Ok(()), Err)
    }
}

/// A queue of tasks. Dropping it discards those that are left.
#[derive(Debug)]
pub struct Stream {
    shared: Arc<Shared>,
    worker: Option<JoinHandle<()>>,
}

#[derive(Debug)]
struct Shared {
    state: Mutex<State>,
    /// Wakes the worker.
    work: Condvar,
    /// Wakes those who wait for it.
    progress: Condvar,
    group: Group,
}

/// Tasks are numbered from 1.
#[derive(Debug, Default)]
struct State {
    queue: VecDeque<(Task, Instant)>,
    submitted: u64,
    /// The tasks up to this one have let go of their memory.
    finished: u64,
    /// The tasks up to this one must not go on.
    aborted: u64,
    /// The first failure that no wait has reported yet.
    failure: Option<Error>,
    stops_on_failure: bool,
    closing: bool,
}

impl Stream {
    /// Starts a stream. Its delays follow from the seed and from how many were started before.
    pub fn new(group: &Group) -> Result<Self> {
        static STARTED: AtomicU64 = AtomicU64::new(0);
        let seed = settings().seed ^ STARTED.fetch_add(1, Ordering::Relaxed).rotate_right(16);
        let shared = Arc::new(Shared {
            state: Mutex::default(),
            work: Condvar::new(),
            progress: Condvar::new(),
            group: group.clone(),
        });
        let theirs = shared.clone();
        let thread = thread::Builder::new().name("sim-stream".into());
        let worker = thread.spawn(move || worker::run(&theirs, seed)).map_err(Error::exhausted)?;
        Ok(Self { shared, worker: Some(worker) })
    }

    /// Has a failure here stop the whole group. By default the stream goes on to its next task.
    pub fn stop_on_failure(&self) {
        self.shared.state.lock().stops_on_failure = true;
    }

    /// Queues a task, unless the group has stopped.
    pub fn submit(&self, mut task: Task) -> Result {
        self.shared.group.check()?;
        if let Some(kind) = task.fault.filter(|_| ledger::count_task()) {
            task.doom = Some(Error::new(kind, "the task was failed on request"));
        }
        let mut state = self.shared.state.lock();
        state.submitted += 1;
        state.queue.push_back((task, Instant::now()));
        if state.finished + 1 == state.submitted {
            self.shared.work.notify_one();
        }
        Ok(())
    }

    /// Queues a task, and waits until it has let go of its memory, however it ended.
    pub fn submit_and_wait(&self, task: Task) -> Result {
        self.submit(task)?;
        self.wait(None)
    }

    /// Whether every task has ended, and let go of its memory.
    pub fn is_idle(&self) -> bool {
        let state = self.shared.state.lock();
        state.finished == state.submitted
    }

    /// Waits for the tasks so far, and gives the first failure since the last such wait.
    pub fn synchronize(&self, timeout: Option<Duration>) -> Result {
        self.wait(timeout)?;
        self.shared.state.lock().failure.take().map_or(Ok(()), Err)
    }

    /// Stops the running task and discards the rest. The stream can be used again.
    pub fn abort(&self) -> Result {
        let mut state = self.shared.state.lock();
        let last = state.submitted;
        while state.finished < last {
            if settings().stall == Stall::Hung {
                return Err(Error::new(Kind::Timeout, "the device does not answer"));
            }
            state.aborted = state.aborted.max(last);
            self.shared.work.notify_one();
            self.shared.progress.wait_for(&mut state, POLL);
        }
        Ok(())
    }

    fn wait(&self, timeout: Option<Duration>) -> Result {
        let mut state = self.shared.state.lock();
        let (first, last) = (state.finished + 1, state.submitted);
        let is_busy = |state: &mut State| state.finished < last;
        match timeout {
            Some(timeout) => _ = self.shared.progress.wait_while_for(&mut state, is_busy, timeout),
            None => self.shared.progress.wait_while(&mut state, is_busy),
        }
        if state.finished < last {
            Err(Error::new(Kind::Timeout, "the stream has not finished"))
        } else if first <= state.aborted.min(last) {
            Err(aborted())
        } else {
            self.shared.group.check()
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let mut state = self.shared.state.lock();
        (state.closing, state.aborted) = (true, state.submitted);
        self.shared.work.notify_one();
        let is_idle = state.finished == state.submitted;
        drop(state);
        // A busy worker may be hung, or in the caller's code. It ends by itself.
        if let Some(worker) = self.worker.take().filter(|_| is_idle) {
            worker.join().expect("a stream's thread does not panic");
        }
    }
}

fn aborted() -> Error {
    Error::new(Kind::Aborted, "the stream was aborted")
}

//! One call's tasks, and how they end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use xlane_core::{Error, ErrorKind, Rank};

use super::ranks::Ranks;
use crate::memory::Node;
use crate::transfer::Op;
use crate::{Piece, Region};

/// The pieces of one key, which lives in the pool of one rank.
#[derive(Clone, Debug)]
pub struct Task {
    key: String,
    pub(super) rank: Rank,
    pub(super) pieces: Vec<Piece>,
    pub(super) timeout: Option<Duration>,
}

impl Task {
    /// The `remote` offsets of `pieces` are in the pool of `rank`. The `key` only names the task,
    /// in traces and errors.
    pub fn new(key: impl Into<String>, rank: Rank, pieces: Vec<Piece>) -> Self {
        Self { key: key.into(), rank, pieces, timeout: None }
    }

    /// Gives this task a timeout other than the executor's.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }
}

/// A batch that is done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The tasks in it.
    pub tasks: u64,
    /// The bytes that they moved.
    pub bytes: u64,
}

/// The first task of a batch to fail.
#[derive(Clone, Debug, thiserror::Error)]
#[error("key {key:?} on rank {rank} at {}: {error}", address.as_deref().unwrap_or("no address"))]
#[non_exhaustive]
pub struct TaskError {
    /// The task's key.
    pub key: String,
    /// The rank that owns the key.
    pub rank: Rank,
    /// That rank's address, unless there is no such rank.
    pub address: Option<String>,
    /// What went wrong.
    pub error: Error,
}

impl TaskError {
    fn new(task: &Task, ranks: &Ranks, error: Error) -> Self {
        let address = ranks.address(task.rank);
        Self { key: task.key.clone(), rank: task.rank, address, error }
    }

    /// The kind of [`error`](Self::error).
    pub fn kind(&self) -> ErrorKind {
        self.error.kind()
    }
}

impl From<TaskError> for Error {
    fn from(failure: TaskError) -> Self {
        Self::new(failure.kind(), failure)
    }
}

pub(super) struct Batch {
    op: Op,
    local: Arc<Node>,
    pub(super) tasks: Vec<Task>,
    /// The caller's, so that what the workers trace appears under it.
    span: tracing::Span,
    progress: Mutex<Progress>,
    changed: Condvar,
}

struct Progress {
    unended: usize,
    result: Result<Summary, TaskError>,
}

impl Batch {
    pub(super) fn check(
        op: Op,
        local: &Region,
        tasks: Vec<Task>,
        ranks: &Ranks,
    ) -> Result<Arc<Self>, TaskError> {
        for task in &tasks {
            ranks.check(local, task).map_err(|why| TaskError::new(task, ranks, why))?;
        }
        let progress =
            Mutex::new(Progress { unended: tasks.len(), result: Ok(Summary::default()) });
        let (local, span) = (local.node.clone(), tracing::Span::current());
        Ok(Arc::new(Self { op, local, tasks, span, progress, changed: Condvar::new() }))
    }

    /// Runs one task, unless another has failed.
    pub(super) fn run(&self, index: usize, ranks: &Ranks) {
        let (task, op) = (&self.tasks[index], self.op);
        let still_wanted = self.progress.lock().result.is_ok();
        let result = still_wanted.then(|| {
            let span = tracing::debug_span!(parent: &self.span, "task", key = task.key, rank = task.rank.0, ?op);
            let (_entered, started) = (span.enter(), Instant::now());
            let result = ranks.transfer(op, &self.local, task);
            match &result {
                Ok(done) => tracing::debug!(bytes = done.bytes, path = %done.path, took = ?started.elapsed(), "done"),
                Err(why) => tracing::warn!(took = ?started.elapsed(), "failed: {why}"),
            }
            result
        });

        let mut progress = self.progress.lock();
        match (&mut progress.result, result) {
            (Ok(summary), Some(Ok(receipt))) => {
                summary.tasks += 1;
                summary.bytes += receipt.bytes;
            }
            (first @ Ok(_), Some(Err(why))) => *first = Err(TaskError::new(task, ranks, why)),
            _ => {}
        }
        progress.unended -= 1;
        if progress.unended == 0 || progress.result.is_err() {
            self.changed.notify_all();
        }
    }

    /// After a failure, `cancel` withdraws the tasks that have not started and counts them.
    /// Every task has a timeout, so this needs none.
    pub(super) fn wait(&self, cancel: impl FnOnce() -> usize) -> Result<Summary, TaskError> {
        let mut progress = self.progress.lock();
        self.changed.wait_while(&mut progress, |it| it.unended > 0 && it.result.is_ok());
        if progress.unended > 0 {
            let cancelled = MutexGuard::unlocked(&mut progress, cancel);
            progress.unended -= cancelled;
            self.changed.wait_while(&mut progress, |it| it.unended > 0);
        }
        progress.result.clone()
    }
}

//! Batches of keyed tasks over the pools of many ranks.

mod batch;
mod ranks;
mod schedule;

use std::fmt;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

pub use batch::{Summary, Task, TaskError};
pub use ranks::RankInfo;
use xlane_core::{Device, Error, ErrorKind, Priority, Rank, Result, limits};
use xlane_device::host::Host;

use self::batch::Batch;
use self::ranks::Ranks;
use self::schedule::Schedule;
use crate::engine::check_count;
use crate::transfer::Op;
use crate::{Engine, Options, Region};

/// Reads and writes keys that are spread over the pools of a job's ranks.
///
/// It connects to a rank when it first needs to, and again after a lost link. But it keeps to the
/// pool that it first found there: if the rank restarts, or registers its pool anew, the keys are
/// gone, and its tasks fail until [`refresh`](Self::refresh) is called.
///
/// Any number of threads may run batches at once. They share the workers evenly.
pub struct Executor {
    ranks: Arc<Ranks>,
    schedule: Arc<Schedule>,
    workers: Vec<JoinHandle<()>>,
}

/// The settings of an [`Executor`].
#[derive(Debug)]
#[must_use]
pub struct ExecutorBuilder {
    engine: Engine,
    own_rank: Rank,
    ranks: Vec<RankInfo>,
    workers: usize,
    device: Arc<dyn Device>,
    options: Options,
    local_copies: bool,
}

impl ExecutorBuilder {
    /// The tasks that run at once; the default is two for each core, up to 8. With several, one
    /// is always left for other ranks, so that one frozen rank cannot hold them all.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers, ..self }
    }

    /// The device whose context each worker binds. The default is the host.
    pub fn device(self, device: Arc<dyn Device>) -> Self {
        Self { device, ..self }
    }

    /// How long a task may take from when it starts, unless it has a timeout of its own. The
    /// default is 30 seconds.
    pub fn task_timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = timeout;
        self
    }

    /// The priority of every task. The default is bulk.
    pub fn priority(self, priority: Priority) -> Self {
        Self { options: self.options.priority(priority), ..self }
    }

    /// Whether tasks for one's own rank are plain copies, as they are by default. If not, they go
    /// over a link like any other.
    pub fn local_copies(self, local_copies: bool) -> Self {
        Self { local_copies, ..self }
    }

    /// Starts the workers. It fails if any of them cannot bind the device.
    pub fn build(self) -> Result<Executor> {
        let Self { engine, own_rank, ranks, workers, device, options, local_copies } = self;
        check_count("workers", workers, limits::THREADS)?;
        if own_rank.index() >= ranks.len() {
            let message = format!("own rank {own_rank} is not one of the {} ranks", ranks.len());
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let schedule = Arc::new(Schedule::new(workers));
        let ranks = Arc::new(Ranks::new(engine, ranks, local_copies.then_some(own_rank), options)?);
        let mut executor = Executor { ranks, schedule, workers: Vec::new() };

        for index in 0..workers {
            let (report, bound) = mpsc::channel();
            let (ranks, schedule) = (executor.ranks.clone(), executor.schedule.clone());
            let device = device.clone();
            let work = move || {
                let _ = report.send(device.bind_thread());
                drop(report);
                schedule.serve(|batch, index| batch.run(index, &ranks));
            };
            let thread = thread::Builder::new().name(format!("xlane-worker-{index}")).spawn(work);
            executor
                .workers
                .push(thread.map_err(|cause| Error::io("cannot start a worker", cause))?);
            let panicked = |_| Err(Error::new(ErrorKind::Device, "the back end panicked"));
            let bound = bound.recv().unwrap_or_else(panicked);
            bound.map_err(|why| {
                why.context(format_args!("worker {index} cannot bind its device"))
            })?;
        }
        Ok(executor)
    }
}

impl Executor {
    /// Settings for an executor on `engine`, which is `own_rank` of `ranks`.
    pub fn builder(engine: &Engine, own_rank: Rank, ranks: Vec<RankInfo>) -> ExecutorBuilder {
        ExecutorBuilder {
            engine: engine.clone(),
            own_rank,
            ranks,
            workers: thread::available_parallelism().map_or(2, |cores| (2 * cores.get()).min(8)),
            device: Arc::new(Host::new()),
            options: Options::new(Duration::from_secs(30)),
            local_copies: true,
        }
    }

    /// Copies each task's pieces from its rank's pool into `local`.
    ///
    /// The whole batch is checked before any of it starts. After that, the first error cancels
    /// the tasks that have not started, and is returned once those that had have ended.
    pub fn read(&self, local: &Region, tasks: Vec<Task>) -> Result<Summary, TaskError> {
        self.run(Op::Read, local, tasks)
    }

    /// Copies each task's pieces from `local` into its rank's pool, and fails as
    /// [`read`](Self::read) does.
    pub fn write(&self, local: &Region, tasks: Vec<Task>) -> Result<Summary, TaskError> {
        self.run(Op::Write, local, tasks)
    }

    /// Accepts whatever pool `rank` has when it is next used.
    pub fn refresh(&self, rank: Rank) -> Result<()> {
        self.ranks.refresh(rank)
    }

    fn run(&self, op: Op, local: &Region, tasks: Vec<Task>) -> Result<Summary, TaskError> {
        let batch = Batch::check(op, local, tasks, &self.ranks)?;
        self.schedule.submit(&batch);
        batch.wait(|| self.schedule.cancel(&batch))
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        self.schedule.close();
        for worker in self.workers.drain(..) {
            let _ = worker.join();
        }
    }
}

impl fmt::Debug for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Executor({} workers)", self.workers.len())
    }
}

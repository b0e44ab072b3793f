//! An engine's threads. One serves control traffic and timers, and never copies in bulk, so that
//! it stays quick to answer. The others, the movers, copy chunks and drive the lanes.

mod backlog;
mod copier;
mod copies;
mod pacer;
mod threads;
mod timers;
mod worker;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

pub(crate) use backlog::{Backlog, Turns};
pub(crate) use copier::Copier;
pub(crate) use copies::Copies;
pub(crate) use pacer::{Pacer, SPIN};
pub(crate) use threads::Threads;
pub(crate) use timers::{Timer, Timers};
pub(crate) use worker::{Step, Task, TaskHandle, Worker};
use xlane_core::Result;

pub(crate) struct Runtime {
    pub(crate) control: Worker,
    pub(crate) timers: Arc<Timers>,
    pub(crate) copier: Copier,
    movers: Vec<Worker>,
    next_mover: AtomicUsize,
}

impl Runtime {
    pub(crate) fn start(movers: usize) -> Result<Self> {
        let control = Worker::start("xlane-control")?;
        let movers = (0..movers).map(|_| Worker::start("xlane-mover"));
        let movers = movers.collect::<Result<Vec<_>>>()?;
        let (timers, copier) = (Timers::start(&control)?, Copier::start(&movers));
        Ok(Self { control, timers, copier, movers, next_mover: AtomicUsize::new(0) })
    }

    /// Places for `count` lanes, spread over the movers.
    pub(crate) fn reserve_lanes(&self, count: usize) -> Vec<TaskHandle> {
        let first = self.next_mover.fetch_add(count, Ordering::Relaxed);
        (first..first + count).map(|n| self.movers[n % self.movers.len()].reserve()).collect()
    }

    pub(crate) fn stop(&self) {
        self.copier.close();
        self.movers.iter().chain([&self.control]).for_each(Worker::stop);
        self.timers.clear();
    }
}

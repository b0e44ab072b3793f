//! Commands about the keyed executor.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use hixl_exec::{Executor, Rank, RankInfo, Summary};

use super::Server;
use super::transfers::pieces;
use crate::{KV, Op, PendingId, Task, TaskError};

pub(super) type Batch = JoinHandle<Result<Summary, hixl_exec::TaskError>>;

impl Server {
    pub(crate) fn start_executor(&mut self, addresses: Vec<String>, size: u64, workers: usize) {
        let ranks = addresses.iter().map(|address| RankInfo::new(address, KV, size)).collect();
        let executor = Executor::builder(&self.engine, Rank(0), ranks).workers(workers).build();
        self.executor = Some(Arc::new(executor.unwrap()));
    }

    pub(crate) fn start_batch(&mut self, op: Op, tasks: Vec<Task>) -> PendingId {
        let task = |Task { key, rank, runs, timeout }| {
            hixl_exec::Task::new(key, rank, pieces(op, runs)).timeout(timeout)
        };
        let tasks = tasks.into_iter().map(task).collect();
        let (executor, local) = (self.executor.clone().unwrap(), self.regions[KV].clone());
        let batch = thread::spawn(move || match op {
            Op::Read => executor.read(&local, tasks),
            Op::Write => executor.write(&local, tasks),
        });
        PendingId(self.batches.insert(batch))
    }

    pub(crate) fn is_batch_finished(&self, PendingId(index): PendingId) -> bool {
        self.batches[index].is_finished()
    }

    pub(crate) fn wait_for_batch(&mut self, PendingId(index): PendingId) -> Result<u64, TaskError> {
        match self.batches.remove(index).join().unwrap() {
            Ok(summary) => Ok(summary.bytes),
            Err(hixl_exec::TaskError { key, rank, address, error, .. }) => {
                Err(TaskError { key, rank, address, error })
            }
        }
    }

    pub(crate) fn refresh(&self, rank: Rank) {
        self.executor.as_ref().unwrap().refresh(rank).unwrap();
    }
}

//! Decode's two queues, which compete for its device.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use anyhow::Result;
use bytesize::MIB;
use hixl_exec::Piece;
use xlane_core::{Command, CopyRange, Priority, Stream};
use xlane_device::host::Unit;
use xqueue_preempt::{Builtin, Hints, Scheduler, XQueue};

use super::record::{Job, QueueRecord, Stopwatch};
use super::worker::{Pool, Worker, patiently};
use crate::content::Content;
use crate::demo::trace::now;
use crate::storage::Storage;

/// The bulk work moves older caches of this size from one pool to another, round and round.
pub(super) const BULK_BYTES: u64 = 4 * MIB;
const OLDER_CACHES: u64 = 4;
const OLDER_CONTENT: Content = Content::Pattern { seed: 1 };
/// The copies that the bulk queue is kept supplied with.
const BACKLOG: u64 = 16;

pub(super) struct Queues {
    urgent: Timed,
    bulk: Timed,
    /// Whether each urgent job found the bulk queue suspended.
    suspensions: (Sender<bool>, Receiver<bool>),
    older: [Pool; 2],
}

/// A queue that notes when its jobs were submitted, began and ended.
struct Timed {
    queue: Arc<XQueue>,
    submitted: Vec<Duration>,
    stopwatch: Stopwatch,
}

impl Queues {
    pub(super) fn new(Worker { cluster, device, .. }: &Worker, storage: Storage) -> Result<Self> {
        let (unit, scheduler) = (Unit::new(), Scheduler::new(Builtin::HighestPriority)?);
        let queue = |name: &str, priority| {
            // Other host streams run side by side, and so have nothing to take from each other.
            let stream = match storage.device.is_host() {
                true => unit.create_stream()?,
                false => device.create_stream(Priority::Bulk)?,
            };
            let builder = XQueue::builder().name(name).scheduler(&scheduler);
            let queue = Arc::new(builder.hints(Hints::new().priority(priority)).wrap(stream)?);
            anyhow::Ok(Timed { queue, submitted: Vec::new(), stopwatch: Stopwatch::new() })
        };
        let pool = |name| Pool::new(cluster.engine(), storage, name, OLDER_CACHES * BULK_BYTES);
        let older = [pool("older")?, pool("moved")?];
        OLDER_CONTENT.fill(&older[0].region)?;
        let (urgent, bulk) = (queue("urgent", 1)?, queue("bulk", 0)?);
        Ok(Self { urgent, bulk, suspensions: mpsc::channel(), older })
    }

    pub(super) fn keep_bulk_busy(&mut self) -> Result<()> {
        let [from, to] = &self.older;
        let wanted = self.bulk.queue.completed().0 / Timed::COMMANDS_IN_A_JOB + BACKLOG;
        for job in self.bulk.submitted.len() as u64..wanted {
            let start = job % OLDER_CACHES * BULK_BYTES;
            let range = CopyRange { src: start, dst: start, len: BULK_BYTES };
            let copy = Command::copy(from.memory.clone(), to.memory.clone(), vec![range])?;
            self.bulk.submit(copy, || ())?;
        }
        Ok(())
    }

    pub(super) fn submit_urgent(&mut self, command: Command) -> Result<()> {
        let (bulk, suspensions) = (self.bulk.queue.clone(), self.suspensions.0.clone());
        self.urgent.submit(command, move || _ = suspensions.send(bulk.is_suspended()))
    }

    pub(super) fn drain(&self) -> Result<QueueRecord> {
        let (urgent, bulk) = (self.urgent.drain()?, self.bulk.drain()?);
        let urgent = urgent.into_iter().zip(self.suspensions.1.try_iter()).collect();
        Ok(QueueRecord { level: self.bulk.queue.preemption_level(), bulk, urgent })
    }

    pub(super) fn has_moved_the_older_caches(&self) -> Result<bool> {
        let moved = &self.older[1].region;
        OLDER_CONTENT.is_in(moved, &[Piece { local: 0, remote: 0, len: moved.len() }])
    }
}

impl Timed {
    const COMMANDS_IN_A_JOB: u64 = 3;

    /// The job calls `observe` just after `command`, while its queue still has the device.
    fn submit(&mut self, command: Command, observe: impl FnOnce() + Send + 'static) -> Result<()> {
        self.submitted.push(now());
        for command in [self.stopwatch.lap(), command, self.stopwatch.lap_with(observe)] {
            self.queue.submit(command, patiently())?;
        }
        Ok(())
    }

    fn drain(&self) -> Result<Vec<Job>> {
        self.queue.wait_all(patiently())?;
        let job = |(&submitted, [began, ended]): (_, [_; 2])| Job { submitted, began, ended };
        Ok(self.submitted.iter().zip(self.stopwatch.laps()).map(job).collect())
    }
}

/// After a failure, work would otherwise still be running when the process exits.
impl Drop for Timed {
    fn drop(&mut self) {
        let _ = self.queue.abort(patiently());
    }
}

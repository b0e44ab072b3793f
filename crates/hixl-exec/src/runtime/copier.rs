//! Spreads the chunks of direct copies over the movers.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use xlane_core::Priority;

use super::{Backlog, Step, Task, TaskHandle, Turns, Worker};
use crate::engine::engine_closed;
use crate::plan::Chunk;
use crate::transfer::DirectJob;
use crate::wire::LinkId;

/// Long enough to hide the cost of claiming it, and short enough that urgent work, or an owner
/// who wants its memory back, waits only tens of microseconds.
const CHUNK_BYTES: u64 = 512 << 10;

pub(crate) struct Copier {
    queue: Arc<Mutex<Queue>>,
    movers: Vec<TaskHandle>,
}

#[derive(Default)]
struct Queue {
    urgent: Rotation,
    bulk: Rotation,
    turns: Turns,
    closed: bool,
}

/// Links take turns, so that one peer's long transfer does not hold up another's.
#[derive(Default)]
struct Rotation(VecDeque<(Option<LinkId>, Backlog<DirectJob>)>);

impl Rotation {
    fn push(&mut self, link: Option<LinkId>, job: Arc<DirectJob>) {
        let index = self.0.iter().position(|(id, _)| *id == link).unwrap_or_else(|| {
            self.0.push_back((link, Backlog::default()));
            self.0.len() - 1
        });
        self.0[index].1.push(job);
    }

    fn claim(&mut self) -> Option<(Arc<DirectJob>, Chunk)> {
        loop {
            let (link, mut backlog) = self.0.pop_front()?;
            let claimed = backlog.claim(CHUNK_BYTES);
            if !backlog.is_empty() {
                self.0.push_back((link, backlog));
            }
            if claimed.is_some() {
                return claimed;
            }
        }
    }
}

impl Copier {
    pub(super) fn start(movers: &[Worker]) -> Self {
        let queue = Arc::<Mutex<Queue>>::default();
        let movers: Vec<_> = movers.iter().map(Worker::reserve).collect();
        movers.iter().for_each(|mover| mover.spawn(queue.clone()));
        Self { queue, movers }
    }

    pub(crate) fn submit(&self, link: Option<LinkId>, work: DirectJob) {
        let (job, mut queue) = (work.job.clone(), self.queue.lock());
        if queue.closed {
            drop(queue);
            return job.end(Err(engine_closed()));
        }
        let rotation =
            if job.priority == Priority::Bulk { &mut queue.bulk } else { &mut queue.urgent };
        rotation.push(link, Arc::new(work));
        drop(queue);
        self.movers.iter().for_each(TaskHandle::kick);
    }

    pub(super) fn close(&self) {
        let closed = Queue { closed: true, ..Queue::default() };
        let Queue { urgent, bulk, .. } = std::mem::replace(&mut *self.queue.lock(), closed);
        let backlogs = urgent.0.into_iter().chain(bulk.0);
        for work in backlogs.flat_map(|(_, backlog)| backlog.into_jobs()) {
            work.job.end(Err(engine_closed()));
        }
    }
}

impl Task for Arc<Mutex<Queue>> {
    fn step(&mut self) -> Step {
        let claimed = {
            let Queue { urgent, bulk, turns, .. } = &mut *self.lock();
            turns.take(|| urgent.claim(), || bulk.claim())
        };
        let Some((work, chunk)) = claimed else { return Step::Idle };
        work.copy(chunk);
        Step::Worked
    }
}

//! Spreads the chunks of direct copies over the movers.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Copies, Step, Task, TaskHandle, Worker};
use crate::transfer::DirectJob;
use crate::wire::LinkId;

pub(crate) struct Copier {
    queue: Arc<Mutex<Copies>>,
    movers: Vec<TaskHandle>,
}

impl Copier {
    pub(super) fn start(movers: &[Worker]) -> Self {
        let queue = Arc::<Mutex<Copies>>::default();
        let movers: Vec<_> = movers.iter().map(Worker::reserve).collect();
        movers.iter().for_each(|mover| mover.spawn(queue.clone()));
        Self { queue, movers }
    }

    pub(crate) fn submit(&self, link: Option<LinkId>, work: DirectJob) {
        let refused = self.queue.lock().push(link, work);
        refused.into_iter().for_each(DirectJob::abandon);
        self.movers.iter().for_each(TaskHandle::kick);
    }

    pub(super) fn close(&self) {
        let waiting = self.queue.lock().close();
        waiting.abandon();
    }
}

impl Task for Arc<Mutex<Copies>> {
    fn step(&mut self) -> Step {
        let claimed = self.lock().claim();
        let Some((work, chunk)) = claimed else { return Step::Idle };
        work.copy(chunk);
        Step::Worked
    }
}

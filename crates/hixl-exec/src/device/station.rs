//! The threads that serve one device, called shuttles. Each waits for one chunk at a time, so
//! with two or more, one fills a buffer while the device drains another.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use xlane_core::{Capabilities, Device, DeviceId, Importer, Memory, Priority, Result, Stream};

use crate::engine::engine_closed;
use crate::plan::Chunk;
use crate::runtime::{Copies, Threads, Turns};
use crate::transfer::DirectJob;
use crate::wire::LinkId;

/// How long a shuttle is idle before it frees the buffers that are spare.
const TRIM_AFTER: Duration = Duration::from_secs(1);

/// An engine's stations. Each starts with the first region on its device.
pub(crate) struct Stations {
    shuttles_each: usize,
    /// `None` once the engine has closed.
    open: Mutex<Option<HashMap<DeviceId, Arc<Station>>>>,
}

impl Stations {
    pub(crate) fn new(threads: usize) -> Self {
        Self { shuttles_each: threads.max(2), open: Mutex::new(Some(HashMap::new())) }
    }

    pub(crate) fn of(&self, device: &Arc<dyn Device>) -> Result<Arc<Station>> {
        let mut open = self.open.lock();
        let open = open.as_mut().ok_or_else(engine_closed)?;
        if let Some(station) = open.get(&device.id()) {
            return Ok(station.clone());
        }
        let station = Station::start(device.clone(), self.shuttles_each)?;
        open.insert(device.id(), station.clone());
        Ok(station)
    }

    /// The station of the lowest-numbered device in use.
    pub(crate) fn first(&self) -> Option<Arc<Station>> {
        let open = self.open.lock();
        open.iter().flatten().min_by_key(|(id, _)| id.ordinal).map(|(_, station)| station.clone())
    }

    pub(crate) fn stop(&self) {
        let open = self.open.lock().take();
        open.iter().flat_map(HashMap::values).for_each(|station| station.stop());
    }
}

pub(crate) struct Station {
    pub(super) spare_buffers: Mutex<Vec<Arc<dyn Memory>>>,
    spare_streams: [Mutex<Vec<Arc<dyn Stream>>>; 2],
    pub(crate) device: Arc<dyn Device>,
    /// `None` if the device cannot share memory between processes.
    pub(crate) importer: Option<Importer>,
    queue: Mutex<Queue>,
    has_work: Condvar,
    /// The shuttles, and whichever [wait aside](Self::wait_aside).
    pub(super) threads: Threads,
}

type Errand = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct Queue {
    urgent: VecDeque<Errand>,
    bulk: VecDeque<Errand>,
    turns: Turns,
    copies: Copies,
    /// Errands and copies take turns.
    copy_is_due: bool,
    /// See [`fence`](super::fence).
    fences: usize,
}

enum Work {
    Errand(Errand),
    Copy(Arc<DirectJob>, Chunk),
}

impl Queue {
    fn claim(&mut self) -> Option<Work> {
        let Self { urgent, bulk, turns, copies, copy_is_due, fences: 0 } = self else {
            return None;
        };
        let mut errand =
            || turns.take(|| urgent.pop_front(), || bulk.pop_front()).map(Work::Errand);
        let mut copy = || copies.claim().map(|(job, chunk)| Work::Copy(job, chunk));
        let work = if *copy_is_due { copy().or_else(errand) } else { errand().or_else(copy) }?;
        *copy_is_due = matches!(work, Work::Errand(_));
        Some(work)
    }
}

impl Station {
    fn start(device: Arc<dyn Device>, shuttles: usize) -> Result<Arc<Self>> {
        let can_share = device.capabilities().contains(Capabilities::EXPORT);
        let station = Arc::new(Self {
            spare_buffers: Mutex::default(),
            spare_streams: Default::default(),
            importer: can_share.then(|| device.importer()).transpose()?,
            device,
            queue: Mutex::default(),
            has_work: Condvar::new(),
            threads: Threads::default(),
        });
        for _ in 0..shuttles {
            let theirs = station.clone();
            station
                .threads
                .spawn("xlane-shuttle", move || theirs.serve())
                .inspect_err(|_| station.stop())?;
        }
        Ok(station)
    }

    pub(super) fn spare_streams(&self, priority: Priority) -> &Mutex<Vec<Arc<dyn Stream>>> {
        &self.spare_streams[usize::from(priority == Priority::Bulk)]
    }

    /// Has a shuttle run `errand`. Once the engine has closed, this thread does.
    pub(crate) fn errand(&self, priority: Priority, errand: impl FnOnce() + Send + 'static) {
        let mut queue = self.queue.lock();
        if queue.copies.is_closed() {
            drop(queue);
            return errand();
        }
        let errands = if priority == Priority::Bulk { &mut queue.bulk } else { &mut queue.urgent };
        errands.push_back(Box::new(errand));
        self.has_work.notify_one();
    }

    /// Has the shuttles share the chunks of `work`.
    pub(crate) fn submit(&self, link: Option<LinkId>, work: DirectJob) {
        let refused = self.queue.lock().copies.push(link, work);
        refused.into_iter().for_each(DirectJob::abandon);
        self.has_work.notify_all();
    }

    pub(super) fn raise_fence(&self) {
        self.queue.lock().fences += 1;
    }

    pub(super) fn lower_fence(&self) {
        self.queue.lock().fences -= 1;
        self.has_work.notify_all();
    }

    pub(crate) fn is_fenced(&self) -> bool {
        self.queue.lock().fences > 0
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.queue.lock().copies.is_closed()
    }

    fn serve(&self) {
        let (mut queue, mut is_trimmed) = (self.queue.lock(), true);
        loop {
            if let Some(work) = queue.claim() {
                MutexGuard::unlocked(&mut queue, || match work {
                    Work::Errand(errand) => errand(),
                    Work::Copy(job, chunk) => job.copy(chunk),
                });
                is_trimmed = false;
            } else if queue.copies.is_closed() && queue.fences == 0 {
                return;
            } else if is_trimmed {
                self.has_work.wait(&mut queue);
            } else if self.has_work.wait_for(&mut queue, TRIM_AFTER).timed_out() {
                MutexGuard::unlocked(&mut queue, || self.trim_buffers());
                is_trimmed = true;
            }
        }
    }

    /// Fails the copies that wait, and ends the shuttles once they have run the errands.
    fn stop(&self) {
        let waiting = self.queue.lock().copies.close();
        waiting.abandon();
        self.has_work.notify_all();
        self.threads.wait();
    }
}

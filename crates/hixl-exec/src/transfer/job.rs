//! One end's share of moving a plan's bytes.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use xlane_core::{Error, ErrorKind, Priority, Result};
use xlane_device::host::Stores;

use crate::Path;
use crate::device::{Station, Trip};
use crate::gate::{Gate, Latch, Pass};
use crate::memory::{Held, Node, Watch};
use crate::outcome::Stop;
use crate::plan::Plan;
use crate::wire::RequestId;

/// What is to be moved.
pub(crate) struct Spec {
    pub(crate) id: RequestId,
    pub(crate) priority: Priority,
    /// This end's memory, be it the source or the destination.
    pub(crate) node: Arc<Node>,
    pub(crate) plan: Plan,
}

/// Chunks may move on many threads, each while it [holds](Self::hold) the job. The job ends once,
/// and only after the last of them has let go.
pub(crate) struct Job {
    pub(crate) id: RequestId,
    pub(crate) priority: Priority,
    pub(crate) plan: Arc<Plan>,
    node: Arc<Node>,
    gate: Gate<()>,
    streamed: AtomicU64,
    sequel: Mutex<Option<Sequel>>,
}

type Then = Box<dyn FnOnce(&Job, Result<Path>) + Send>;

struct Sequel {
    then: Then,
    watch: Option<Watch>,
}

/// Keeps both the job and its memory open.
pub(crate) struct HeldJob<'a> {
    memory: Held<'a>,
    latch: &'a Latch,
    _job: Pass<'a, ()>,
}

impl HeldJob<'_> {
    /// Whether nobody is waiting for this to be let go.
    pub(crate) fn is_wanted(&self) -> bool {
        !self.latch.is_closed() && !self.memory.latch.is_closed()
    }

    /// The memory will go on being written after this is let go, so no close may succeed.
    pub(crate) fn jam(&self) {
        self.latch.jam();
        self.memory.latch.jam();
    }
}

impl<'a> Deref for HeldJob<'a> {
    type Target = Held<'a>;

    fn deref(&self) -> &Held<'a> {
        &self.memory
    }
}

impl Spec {
    /// The source's bytes, end to end, unless a device would have to be waited for.
    pub(super) fn pack(&self) -> Option<Result<Vec<u8>>> {
        self.is_at_hand().then(|| {
            let mut bytes = vec![0; self.plan.bytes() as usize];
            self.node.hold()?.pack(Trip::OWNERS, &self.plan, &mut bytes).map(|()| bytes)
        })
    }

    /// Whether any thread can reach this end's bytes, with no wait.
    pub(super) fn is_at_hand(&self) -> bool {
        self.node.site.station().is_none() || self.plan.bytes() == 0
    }
}

impl Job {
    /// A job that calls `then` when it has ended.
    pub(super) fn new(
        spec: Spec,
        then: impl FnOnce(&Job, Result<Path>) + Send + 'static,
    ) -> Arc<Self> {
        let Spec { id, priority, node, plan } = spec;
        let sequel = Mutex::new(Some(Sequel { then: Box::new(then), watch: None }));
        let (plan, gate, streamed) = (Arc::new(plan), Gate::new(()), AtomicU64::new(0));
        Arc::new(Self { id, priority, plan, node, gate, streamed, sequel })
    }

    /// Has the job fail as soon as its memory closes, even if no chunk is moving then.
    pub(super) fn watch_memory(self: &Arc<Self>) {
        let job = self.clone();
        let watch = self.node.watch(move |why| job.stop(why));
        if let Some(sequel) = &mut *self.sequel.lock() {
            sequel.watch = Some(watch);
        }
    }

    pub(crate) fn hold(&self) -> Result<HeldJob<'_>> {
        let ended = || Error::new(ErrorKind::Cancelled, "the transfer has ended");
        let _job = self.gate.enter().ok_or_else(ended)?;
        Ok(HeldJob { _job, latch: self.gate.latch(), memory: self.node.hold()? })
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.gate.is_closed()
    }

    /// Lets no further chunk start, and says whether none is moving.
    pub(super) fn bar(&self) -> bool {
        self.gate.bar()
    }

    /// For a job that has ended: `Stuck` if a chunk of it is still moving.
    pub(super) fn check_quiet(&self) -> Result<()> {
        self.gate.close()
    }

    /// If this end's memory is on a device: who moves its bytes.
    pub(crate) fn station(&self) -> Option<&Arc<Station>> {
        self.node.site.station()
    }

    pub(crate) fn trip(&self) -> Trip<'_> {
        Trip { priority: self.priority, transfer: Some(self.gate.latch()) }
    }

    pub(crate) fn stores(&self) -> Stores {
        Stores::for_size(self.plan.bytes())
    }

    /// Counts a chunk that went through a lane, and ends the job after the last.
    pub(crate) fn moved(self: &Arc<Self>, bytes: u64, path: Path) {
        self.count(&self.streamed, bytes, path);
    }

    pub(super) fn count(self: &Arc<Self>, counter: &AtomicU64, bytes: u64, path: Path) {
        // A chunk that found the memory closed moved nothing, though it is counted.
        if let Err(closed) = self.node.check_open() {
            return self.clone().stop_soon(closed);
        }
        if counter.fetch_add(bytes, Ordering::AcqRel) + bytes == self.plan.bytes() {
            self.end(Ok(path));
        }
    }

    /// Ends a fetch with all its bytes, which came in one frame.
    pub(crate) fn fill(self: &Arc<Self>, bytes: &[u8], path: Path) {
        let Some(station) = self.station() else { return self.fill_now(bytes, path) };
        let (job, bytes) = (self.clone(), bytes.to_vec());
        station.errand(self.priority, move || job.fill_now(&bytes, path));
    }

    fn fill_now(&self, bytes: &[u8], path: Path) {
        let filled = self.hold().and_then(|held| held.unpack(self.trip(), &self.plan, bytes));
        if !self.has_ended() {
            self.end(filled.map(|()| path));
        }
    }

    /// The first call decides the result. Every call returns only once no chunk is moving.
    pub(crate) fn end(&self, result: Result<Path>) {
        let sequel = self.sequel.lock().take();
        self.conclude(sequel, result);
    }

    fn conclude(&self, sequel: Option<Sequel>, result: Result<Path>) {
        let quiet = self.gate.close();
        if let Some(Sequel { then, watch }) = sequel {
            drop(watch);
            if quiet.is_err() {
                self.node.condemn();
            }
            then(self, quiet.and(result));
        }
    }

    /// Calls `ending`, which ends the job of `work`: on this thread, unless that would have it wait
    /// for a device.
    pub(super) fn end_without_waiting<T: AsRef<Self> + Send + Sync + 'static>(
        work: Arc<T>,
        ending: impl FnOnce(&T) + Send + 'static,
    ) {
        let job = T::as_ref(&work);
        let Some(station) = job.station().filter(|_| !job.bar()).cloned() else {
            return ending(&work);
        };
        let theirs = work.clone();
        let wait = move || {
            let job = T::as_ref(&theirs);
            if job.check_quiet().is_err() {
                job.node.condemn();
            }
        };
        station.wait_aside(wait, move || ending(&work));
    }
}

impl Stop for Job {
    fn stop(&self, why: Error) {
        self.end(Err(why));
    }

    fn stop_soon(self: Arc<Self>, why: Error) {
        let sequel = self.sequel.lock().take();
        Self::end_without_waiting(self, move |job| job.conclude(sequel, Err(why)));
    }
}

impl AsRef<Job> for Job {
    fn as_ref(&self) -> &Job {
        self
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::memory::{Backing, Registry};
    use crate::{Access, HostMemory};

    #[test]
    fn a_chunk_that_never_lets_go_puts_its_memory_out_of_use() {
        let (registry, memory) = (Registry::new(1, None).unwrap(), HostMemory::from_buffer([0; 8]));
        let root =
            Node::root(&registry, Some("kv"), Backing::host(memory.into()), Access::READ_WRITE)
                .unwrap();
        let node = root.view("part", 0..4, Access::READ_WRITE).unwrap();
        let (report, reported) = mpsc::channel();
        let spec = Spec { id: 0, priority: Priority::Bulk, node, plan: Plan::default() };
        let job = Job::new(spec, move |_, result| report.send(result).unwrap());

        let _stuck = job.hold().unwrap();
        job.stop(Error::new(ErrorKind::Timeout, "too slow"));
        assert_eq!(reported.try_recv().unwrap().unwrap_err().kind(), ErrorKind::Stuck);
        assert_eq!(root.check_open().unwrap_err().kind(), ErrorKind::Revoked);
        assert_eq!(registry.counts(), (0, 0));
    }
}

//! A fetch from a [`Direct`] source, whose chunks several threads share.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use xlane_core::Result;
use xlane_device::host::Stores;

use super::Job;
use super::direct::Direct;
use crate::device::Buffer;
use crate::engine::{Core, engine_closed};
use crate::gate::Gate;
use crate::memory::Reach;
use crate::plan::{Chunk, packed};
use crate::wire::LinkId;

/// Long enough to hide the cost of claiming it, and short enough that urgent work, or an owner
/// who wants its memory back, waits only tens of microseconds.
const HOST_CHUNK_BYTES: u64 = 512 << 10;
/// The same for a device that copies by itself, and whose every wait costs as much as a small chunk.
const DEVICE_CHUNK_BYTES: u64 = 16 << 20;

/// Asks for the whole job on the lanes instead.
type Fallback = Box<dyn FnOnce(&Arc<Job>) + Send + Sync>;

pub(crate) struct DirectJob {
    pub(crate) job: Arc<Job>,
    pub(crate) chunk_bytes: u64,
    /// Closed before falling back, so that no direct chunk lands on top of the lanes' bytes.
    source: Gate<(Direct, Fallback)>,
    copied: AtomicU64,
}

impl DirectJob {
    /// Gives `job` to the movers or, if a device has a part in it, to that device's station.
    pub(super) fn start(
        core: &Core,
        link: Option<LinkId>,
        job: Arc<Job>,
        source: Direct,
        fallback: impl FnOnce(&Arc<Job>) + Send + Sync + 'static,
    ) {
        let (station, import) =
            (job.station().or(source.station()).cloned(), source.import().cloned());
        let chunk_bytes = match station {
            None => HOST_CHUNK_BYTES,
            Some(_) if source.is_for_device() => DEVICE_CHUNK_BYTES,
            Some(_) => Buffer::BYTES,
        };
        let source = Gate::new((source, Box::new(fallback) as Fallback));
        let work = Self { job, chunk_bytes, source, copied: AtomicU64::new(0) };
        match (import, station) {
            (Some(import), _) => import.submit(work),
            (None, Some(station)) => station.submit(link, work),
            (None, None) => core.runtime.copier.submit(link, work),
        }
    }

    pub(crate) fn copy(&self, chunk: Chunk) {
        let (job, Some(source)) = (&self.job, self.source.enter()) else { return };
        let (copied, path) = (self.copy_from(&source.0, chunk), source.0.path());
        drop(source);
        match copied {
            Ok(true) => job.count(&self.copied, chunk.len, path),
            Ok(false) => match self.source.close_with(|source| source) {
                Ok(source) => source.into_iter().for_each(|(_, fall_back)| fall_back(job)),
                Err(stuck) => job.end(Err(stuck)),
            },
            Err(why) => job.end(Err(why)),
        }
    }

    fn copy_from(&self, source: &Direct, chunk: Chunk) -> Result<bool> {
        let (job, held) = (&self.job, self.job.hold()?);
        let (trip, plan) = (job.trip(), &job.plan);
        if source.is_for_device()
            && let Some(station) = job.station().or(source.station())
            && source.copy_by(station, trip, &held.end(), plan.ranges_of(chunk))?
        {
            return Ok(true);
        }
        let station = match held.reach() {
            Reach::Host(dst) => {
                return source.copy_to(trip, dst, plan.ranges_of(chunk), job.stores());
            }
            Reach::Device(station) => station,
        };
        for (_, part) in plan.split(chunk, Buffer::BYTES) {
            let (buffer, ranges) = (station.buffer()?, plan.ranges_of(part));
            if !source.copy_to(trip, buffer.view(), packed(ranges.clone()), Stores::Cached)? {
                return Ok(false);
            }
            station.upload(trip, buffer, &held.end(), ranges)?;
        }
        Ok(true)
    }

    /// Nobody is left to copy it.
    pub(crate) fn abandon(self) {
        self.job.end(Err(engine_closed()));
    }
}

impl AsRef<Job> for DirectJob {
    fn as_ref(&self) -> &Job {
        &self.job
    }
}

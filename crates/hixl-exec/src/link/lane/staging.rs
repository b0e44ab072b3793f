//! How a lane carries device memory. Each way it has two pinned buffers, so that the device works
//! on one while the pipe works on the other.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use xlane_core::Result;

use crate::device::{Buffer, Station};
use crate::link::Link;
use crate::outcome::Stop;
use crate::plan::Chunk;
use crate::transfer::Job;

/// Will hold a chunk's bytes, unless its job ends first.
pub(super) type Download = Arc<OnceLock<Arc<Buffer>>>;

/// Runs errands for one pipe, and wakes its lane after each.
pub(super) struct Stager {
    link: Arc<Link>,
    lane: usize,
    uploads: AtomicUsize,
}

impl Stager {
    pub(super) fn new(link: Arc<Link>, lane: usize) -> Arc<Self> {
        Arc::new(Self { link, lane, uploads: AtomicUsize::new(0) })
    }

    pub(super) fn download(
        self: &Arc<Self>,
        station: &Arc<Station>,
        job: &Arc<Job>,
        chunk: Chunk,
    ) -> Download {
        let download = Download::default();
        let result = download.clone();
        self.errand(station, job, move |_, station, job| {
            let held = job.hold()?;
            let buffer = station.download(job.trip(), &held.end(), job.plan.ranges_of(chunk))?;
            let _ = result.set(buffer);
            Ok(())
        });
        download
    }

    /// Whether there is a buffer for the next incoming chunk. If not, the pipe waits.
    pub(super) fn has_room(&self) -> bool {
        self.uploads.load(Ordering::Relaxed) < 2
    }

    /// The chunk counts only once it is on the device.
    pub(super) fn upload(
        self: &Arc<Self>,
        station: &Arc<Station>,
        job: &Arc<Job>,
        chunk: Chunk,
        buffer: Arc<Buffer>,
    ) {
        self.uploads.fetch_add(1, Ordering::Relaxed);
        self.errand(station, job, move |this, station, job| {
            let uploaded = job.hold().and_then(|held| {
                station.upload(job.trip(), buffer, &held.end(), job.plan.ranges_of(chunk))
            });
            this.uploads.fetch_sub(1, Ordering::Relaxed);
            uploaded.map(|()| job.moved(chunk.len, this.link.stream_path()))
        });
    }

    fn errand(
        self: &Arc<Self>,
        station: &Arc<Station>,
        job: &Arc<Job>,
        errand: impl FnOnce(&Self, &Arc<Station>, &Arc<Job>) -> Result<()> + Send + 'static,
    ) {
        let (this, theirs, job) = (self.clone(), station.clone(), job.clone());
        station.errand(job.priority, move || {
            if let Err(why) = errand(&this, &theirs, &job)
                && !job.has_ended()
            {
                // For a write of ours, the job is only the part that feeds the lanes.
                this.link.request(job.id).iter().for_each(|request| request.stop(why.clone()));
                job.stop(why);
            }
            this.link.lane_tasks[this.lane].kick();
        });
    }
}

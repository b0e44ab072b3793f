//! Bringing bytes into memory that this end owns, for our read or the peer's write.

use std::sync::Arc;

use xlane_core::Result;
use xlane_device::host::Stores;

use super::direct::Direct;
use super::{DirectJob, Job, Spec};
use crate::Path;
use crate::device::Trip;
use crate::link::{Link, Request};
use crate::memory::Reach;

/// Copies on this thread if `source` allows it, the plan has at most `max_bytes` and no device
/// has to be waited for. Gives nothing if the fetch needs [`start`].
pub(super) fn try_now(
    spec: &Spec,
    source: Option<&Direct>,
    max_bytes: u64,
) -> Option<Result<Path>> {
    let source = source.filter(|source| source.station().is_none())?;
    let chunk = spec.plan.as_one_chunk(max_bytes)?;
    let (ranges, stores) = (spec.plan.ranges_of(chunk), Stores::for_size(chunk.len));
    let copied = spec.node.hold().and_then(|held| match held.reach() {
        Reach::Host(dst) => source.copy_to(Trip::OWNERS, dst, ranges, stores),
        Reach::Device(_) => Ok(false),
    });
    copied.map(|copied| copied.then(|| source.path())).transpose()
}

/// Has the movers copy from `source` or, failing that, calls `ask` to have the peer send.
pub(super) fn start(
    link: &Arc<Link>,
    job: &Arc<Job>,
    source: Option<Direct>,
    ask: impl FnOnce(&Link, &Arc<Job>) + Send + Sync + 'static,
) {
    link.enlist(job.id, Request::Fetch(job.clone()));
    job.watch_memory();
    match source.filter(|_| job.plan.bytes() > 0) {
        Some(source) => {
            let theirs = link.clone();
            let fallback = move |job: &Arc<Job>| ask(&theirs, job);
            DirectJob::start(&link.core, Some(link.id), job.clone(), source, fallback);
        }
        None => ask(link, job),
    }
}

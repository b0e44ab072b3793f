//! Bringing bytes into memory that this end owns, for our read or the peer's write.

use std::sync::Arc;

use xlane_core::Result;

use super::direct::Direct;
use super::{DirectJob, Job, Spec};
use crate::Path;
use crate::link::{Link, Request};

/// Copies on this thread if `source` allows it and the plan has at most `max_bytes`. Gives
/// nothing if the fetch needs [`start`].
pub(super) fn try_now(
    spec: &Spec,
    source: Option<&Direct>,
    max_bytes: u64,
) -> Option<Result<Path>> {
    let (source, chunk) = (source?, spec.plan.as_one_chunk(max_bytes)?);
    let copied = spec.node.hold().and_then(|held| source.copy(&spec.plan, chunk, held.view()));
    copied.map(|copied| copied.then(|| source.path())).transpose()
}

/// Has the movers copy from `source` or, failing that, calls `ask` to have the peer send.
pub(super) fn start(
    link: &Arc<Link>,
    job: &Arc<Job>,
    source: Option<Direct>,
    ask: impl FnOnce(&Link, &Job) + Send + Sync + 'static,
) {
    link.enlist(job.id, Request::Fetch(job.clone()));
    job.watch_memory();
    match source.filter(|_| job.plan.bytes() > 0) {
        Some(source) => {
            let theirs = link.clone();
            let work = DirectJob::new(job.clone(), source, move |job| ask(&theirs, job));
            link.core.runtime.copier.submit(Some(link.id), work);
        }
        None => ask(link, job),
    }
}

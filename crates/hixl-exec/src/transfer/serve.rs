//! The peer's reads and writes, once they have been admitted.

use std::sync::Arc;

use xlane_core::Result;

use super::direct::Direct;
use super::{INLINE_BYTES, Job, QUICK_BYTES, Spec, fetch};
use crate::Path;
use crate::device::Trip;
use crate::link::{Link, Request};
use crate::stats::{Event, Flow};
use crate::wire::{Frame, Queue, RequestId, Source};

pub(crate) fn serve_read(link: &Arc<Link>, spec: Spec, inline: bool) {
    let (id, len) = (spec.id, spec.plan.bytes());
    if len <= if inline { INLINE_BYTES } else { 0 }
        && let Some(packed) = spec.pack()
    {
        return match packed {
            Ok(bytes) => {
                link.send(&Frame::Data { id, bytes: &bytes });
                link.record(Event::Moved(Flow::Served, link.stream_path(), len));
            }
            Err(why) => answer(link, id, Err(why), None),
        };
    }
    let theirs = link.clone();
    let job = Job::new(spec, move |_, ended| {
        theirs.delist(id);
        match ended {
            // The reader sees success for itself.
            Ok(path) => theirs.record(Event::Moved(Flow::Served, path, len)),
            Err(_) => answer(&theirs, id, ended, None),
        }
    });
    link.enlist(id, Request::Feed(job.clone()));
    job.watch_memory();
    link.feed(job);
}

pub(crate) fn serve_write(
    link: &Arc<Link>,
    spec: Spec,
    source: Source,
    inline: Option<&[u8]>,
    notification: Option<Vec<u8>>,
) {
    let (id, bytes, theirs) = (spec.id, spec.plan.bytes(), link.clone());
    let conclude = move |verdict: Result<Path>| {
        if let Ok(path) = verdict {
            theirs.record(Event::Moved(Flow::Received, path, bytes));
        }
        answer(&theirs, id, verdict, notification);
    };
    let inline = inline.or((bytes == 0).then_some(&[]));
    if let Some(inline) = inline.filter(|_| spec.is_at_hand()) {
        let landed = spec.node.hold().and_then(|it| it.unpack(Trip::OWNERS, &spec.plan, inline));
        return conclude(landed.map(|()| link.stream_path()));
    }

    let keys = (source.region, Some(source.write));
    let choose = || Direct::choose(link, &spec, (source.place, source.size), keys);
    let direct = inline.is_none().then(choose).flatten();
    if let Some(verdict) = fetch::try_now(&spec, direct.as_ref(), QUICK_BYTES) {
        return conclude(verdict);
    }
    let theirs = link.clone();
    let job = Job::new(spec, move |_, verdict| {
        theirs.delist(id);
        conclude(verdict);
    });
    let inline = inline.map(<[u8]>::to_vec);
    fetch::start(link, &job, direct, move |link, job| match inline {
        Some(bytes) => job.fill(&bytes, link.stream_path()),
        None => {
            link.expect_chunks();
            link.send(&Frame::Go { id });
        }
    });
}

/// Ends a request of the peer's. Its notification is delivered if, and before, it is told so.
pub(crate) fn answer(
    link: &Arc<Link>,
    id: RequestId,
    verdict: Result<Path>,
    notification: Option<Vec<u8>>,
) {
    match notification {
        Some(payload) if verdict.is_ok() => {
            link.core.mail.deliver(Queue::Notifications, link, payload)
        }
        Some(payload) => link.repay(Queue::Notifications, payload.len()),
        None => {}
    }
    link.send(&Frame::Answer { id, verdict });
}

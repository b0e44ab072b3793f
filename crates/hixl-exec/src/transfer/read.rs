//! Our reads.

use std::sync::Arc;

use xlane_core::Result;

use super::direct::Direct;
use super::{Checked, Job, Notice, Op, done, fetch, goes_inline, outcome_of};
use crate::Receipt;
use crate::link::{Link, Permit};
use crate::outcome::Outcome;
use crate::pending::Pending;
use crate::wire::Frame;

/// The calling thread copies the read itself if it has at most `own_bytes`.
pub(super) fn start(read: Checked<'_>, own_bytes: u64) -> Result<Pending<Receipt>> {
    let Checked { link, spec, remote, notification, limit } = read;
    let key = remote.key;
    let source = Direct::choose(link, &spec, (remote.place, remote.bounds.size), (key, None));

    let copied = fetch::try_now(&spec, source.as_ref(), own_bytes).transpose()?;
    let receipt = copied.map(|path| spec.plan.receipt(path));
    if let (Some(receipt), None) = (receipt, &notification) {
        return Ok(Pending::settled(Ok(done(link, Op::Read, receipt, limit))));
    }

    let outcome = outcome_of(link, Op::Read, limit)?;
    if let Some(receipt) = receipt {
        arrived(link, &outcome, receipt, notification);
    } else {
        let (theirs, result) = (link.clone(), outcome.clone());
        let job = Job::new(spec, move |job, ended| {
            theirs.delist(job.id);
            match ended {
                Ok(path) => arrived(&theirs, &result, job.plan.receipt(path), notification),
                Err(why) => {
                    theirs.send(&Frame::Abort { id: job.id });
                    result.finish(Err(why));
                }
            }
        });
        outcome.depend_on(job.clone());
        fetch::start(link, &job, source, move |link, job| {
            let inline = goes_inline(link, &job.plan);
            if !inline {
                link.expect_chunks();
            }
            link.send_request(job, key, |head| Frame::Read { head, inline });
        });
    }
    Ok(Pending::new(outcome, limit, Some(link.clone())))
}

/// The bytes are here. With a notification, the read is done once that has arrived too.
fn arrived(
    link: &Arc<Link>,
    outcome: &Arc<Outcome<Receipt>>,
    receipt: Receipt,
    notification: Option<(Vec<u8>, Permit)>,
) {
    match notification {
        Some((payload, room)) => Notice::send(link, outcome, receipt, Some((&payload, room))),
        None => outcome.finish(Ok(receipt)),
    }
}

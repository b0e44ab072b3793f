//! Our writes. The target decides their outcome; this end can only withdraw the source.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use xlane_core::{Deadline, Error, ErrorKind, Result};

use super::{Checked, Job, Op, goes_inline, outcome_of, unconfirmed};
use crate::link::{Link, Permit, Request};
use crate::memory::Word;
use crate::outcome::{Outcome, Stop};
use crate::pending::Pending;
use crate::wire::{Frame, Source};
use crate::{CallerPath, Path, Receipt, Transport};

/// How long a withdrawn write waits to hear whether it had already completed.
const VERDICT_WAIT: Duration = Duration::from_millis(250);

pub(crate) struct Push {
    /// Runs only if the target asks for the bytes on the lanes.
    pub(crate) feed: Arc<Job>,
    /// Lets a target that copies by itself see that the source has been withdrawn.
    word: Word,
    link: Arc<Link>,
    outcome: Arc<Outcome<Receipt>>,
    stage: Mutex<Stage>,
    this: Weak<Push>,
}

enum Stage {
    Open,
    Withdrawn(Error),
    Decided,
}

pub(super) fn start(write: Checked<'_>, blocking: bool) -> Result<Pending<Receipt>> {
    let Checked { link, spec, remote, notification, limit } = write;
    let (node, word) = (spec.node.clone(), link.core.registry.words.issue()?);
    let source =
        Source { place: node.place, size: node.bounds.size, region: node.key(), write: word.key };
    let wants_direct = link.transport == Transport::Shm
        && (node.place.pool().is_some() || link.core.caller_path == CallerPath::CrossMemory);
    let inline = spec.plan.bytes() == 0 || (!wants_direct && goes_inline(link, &spec.plan));
    let inline = inline.then(|| spec.pack()).flatten().transpose()?;

    let outcome = outcome_of(link, Op::Write, limit)?;
    let push = Arc::new_cyclic(|this| Push {
        feed: Job::new(spec, |_, _| ()),
        word,
        link: link.clone(),
        outcome: outcome.clone(),
        stage: Mutex::new(Stage::Open),
        this: this.clone(),
    });
    let (payload, room) = notification.unzip();
    room.into_iter().for_each(Permit::spend);

    link.share(&node);
    link.core.doubts.fence_before_write(link);
    link.enlist(push.feed.id, Request::Push(push.clone()));
    // From just before the request, so that even the quickest answer finds this thread polling.
    let attending = blocking.then(|| link.attend());
    link.send_request(&push.feed, remote.key, |head| Frame::Write {
        head,
        source,
        inline: inline.as_deref(),
        notification: payload.as_deref(),
    });
    outcome.depend_on(push.clone());
    outcome.hold(node.watch(move |why| push.stop(why)));
    attending.into_iter().for_each(|attending| {
        attending.poll_until(limit.deadline.remaining(), || outcome.is_finished())
    });
    Ok(Pending::new(outcome, limit, (!blocking).then(|| link.clone())))
}

impl Push {
    /// The target has answered, so it has stopped copying.
    pub(crate) fn decided(self: Arc<Self>, verdict: Result<Path>) {
        let stage = std::mem::replace(&mut *self.stage.lock(), Stage::Decided);
        self.word.revoke();
        Job::end_without_waiting(self, move |push| {
            push.feed.end(verdict.clone());
            push.finish(match (verdict, stage) {
                (Ok(path), _) => Ok(push.feed.plan.receipt(path)),
                (Err(why), _) if why.kind() == ErrorKind::Stuck => Err(why),
                (Err(_), Stage::Withdrawn(why)) | (Err(why), _) => Err(why),
            });
        });
    }

    fn withdraw(&self, why: &Error) {
        let mut stage = self.stage.lock();
        self.word.revoke();
        // Before the abort, which the request must not follow.
        self.feed.bar();
        if let Stage::Open = *stage {
            self.link.core.doubts.raise(&self.link, self.feed.id);
            self.link.send(&Frame::Abort { id: self.feed.id });
            *stage = Stage::Withdrawn(why.clone());
        }
    }

    /// Call with no lock held: a feed that is stuck closes its region, which stops this again.
    fn await_verdict(&self, why: Error) {
        let is_final = matches!(why.kind(), ErrorKind::Timeout | ErrorKind::Disconnected);
        self.feed.end(Err(why));
        if is_final {
            return self.give_up();
        }
        let this = self.this.clone();
        let give_up = move || this.upgrade().iter().for_each(|push| push.give_up());
        self.outcome.hold(self.link.core.runtime.timers.at(Deadline::after(VERDICT_WAIT), give_up));
    }

    fn finish(&self, result: Result<Receipt>) {
        let result = self.feed.check_quiet().and(result);
        self.link.delist(self.feed.id);
        self.outcome.finish(result);
    }

    fn give_up(&self) {
        let stage = self.stage.lock();
        if let Stage::Withdrawn(why) = &*stage {
            let error = unconfirmed(why, "the write");
            drop(stage);
            self.finish(Err(error));
        }
    }
}

impl Stop for Push {
    fn stop(&self, why: Error) {
        self.withdraw(&why);
        self.await_verdict(why);
    }

    fn stop_soon(self: Arc<Self>, why: Error) {
        self.withdraw(&why);
        Job::end_without_waiting(self, move |push| push.await_verdict(why));
    }
}

impl AsRef<Job> for Push {
    fn as_ref(&self) -> &Job {
        &self.feed
    }
}

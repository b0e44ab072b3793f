//! Notifications that travel alone, or after a read. The peer confirms each.

use std::sync::Arc;

use xlane_core::{Error, Result};

use super::unconfirmed;
use crate::link::{Link, Permit, Request};
use crate::outcome::{Outcome, Stop};
use crate::pending::{Pending, TimeLimit};
use crate::wire::{Frame, Queue};

pub(crate) struct Notice(Box<dyn Fn(Result<()>) + Send + Sync>);

/// Sends a notification or, with no payload, a ping.
pub(crate) fn notify(
    link: &Arc<Link>,
    payload: Option<&[u8]>,
    limit: TimeLimit,
) -> Result<Pending<()>> {
    let reserve = |payload| {
        Ok::<_, Error>((payload, link.reserve(Queue::Notifications, payload, limit.deadline)?))
    };
    let notification = payload.map(reserve).transpose()?;
    let outcome = Outcome::new();
    outcome.hold((link.reserve_transfer(limit.deadline)?, link.keeper()));
    Notice::send(link, &outcome, (), notification);
    Ok(Pending::new(outcome, limit, Some(link.clone())))
}

impl Notice {
    /// Finishes `outcome` with `value` once the peer has the notification.
    pub(super) fn send<T: Copy + Send + Sync + 'static>(
        link: &Arc<Link>,
        outcome: &Arc<Outcome<T>>,
        value: T,
        notification: Option<(&[u8], Permit)>,
    ) {
        let (id, theirs, result) = (link.next_request(), link.clone(), outcome.clone());
        let notice = Arc::new(Self(Box::new(move |settled| {
            theirs.delist(id);
            result.finish(settled.map(|()| value));
        })));
        link.enlist(id, Request::Notice(notice.clone()));
        outcome.depend_on(notice);
        let (payload, room) = notification.unzip();
        room.into_iter().for_each(Permit::spend);
        link.send(&Frame::Notify { id, payload });
    }

    pub(crate) fn settle(&self, result: Result<()>) {
        self.0(result);
    }
}

impl Stop for Notice {
    fn stop(&self, why: Error) {
        self.settle(Err(unconfirmed(&why, "the notification")));
    }
}

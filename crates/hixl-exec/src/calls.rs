//! Channels with a handler: messages that are acted on as they arrive, and calls that it answers.

use std::sync::Arc;
use std::time::Duration;

use serde_bytes::Bytes;
use xlane_core::{Error, ErrorKind, Result, limits};

use crate::link::{Link, Request};
use crate::outcome::{Outcome, Stop};
use crate::pending::{Pending, TimeLimit};
use crate::stats::Event;
use crate::transfer::unconfirmed;
use crate::wire::{Frame, Queue, RequestId};
use crate::{Channel, Peer};

pub(crate) type Handler = Arc<dyn Fn(&Peer, &[u8]) -> Result<Vec<u8>> + Send + Sync>;

impl Channel {
    /// From now on, gives what arrives on this channel to `handler`, in place of any earlier one
    /// and of [`recv`](Self::recv). Its result answers a [call](Self::call), and is otherwise dropped.
    ///
    /// It runs on whichever thread reads the link, in the order of sending, and holds up all else on
    /// it. So it must be brief, and must neither wait nor use the engine.
    #[doc(hidden)]
    pub fn serve(&self, handler: impl Fn(&Peer, &[u8]) -> Result<Vec<u8>> + Send + Sync + 'static) {
        self.core.mail.set_handler(self.tag, Arc::new(handler));
    }

    /// Gives `payload` to the [handler](Self::serve) of this channel at `peer`, and waits for its
    /// answer. If none comes, the error is [`Unconfirmed`](ErrorKind::Unconfirmed).
    #[doc(hidden)]
    pub fn call(&self, peer: &Peer, payload: &[u8], timeout: Duration) -> Result<Vec<u8>> {
        self.ask(&peer.link, payload, TimeLimit::start(timeout))?.wait()
    }

    /// Starts a [`call`](Self::call). It waits for room as [`send`](Self::send) does.
    #[doc(hidden)]
    pub fn start_call(
        &self,
        peer: &Peer,
        payload: &[u8],
        timeout: Duration,
    ) -> Result<Pending<Vec<u8>>> {
        let asked = self.ask(&peer.link, payload, TimeLimit::start(timeout))?;
        Ok(asked.timed_by(&self.core.runtime.timers))
    }

    fn ask(&self, link: &Arc<Link>, payload: &[u8], limit: TimeLimit) -> Result<Pending<Vec<u8>>> {
        link.reserve(Queue::Channel(self.tag), payload, limit.deadline)?.spend();
        let (id, outcome) = (link.next_request(), Outcome::new());
        let question = Arc::new(Question { id, link: link.clone(), outcome: outcome.clone() });
        outcome.hold(link.keeper());
        link.enlist(id, Request::Call(question.clone()));
        outcome.depend_on(question);
        link.record(Event::MessageSent);
        link.send(&Frame::Call { id, tag: self.tag, payload });
        Ok(Pending::new(outcome, limit, Some(link.clone())))
    }
}

/// A call of ours that has not been answered.
pub(crate) struct Question {
    id: RequestId,
    link: Arc<Link>,
    outcome: Arc<Outcome<Vec<u8>>>,
}

impl Question {
    pub(crate) fn settle(&self, reply: Result<Vec<u8>>) {
        self.link.delist(self.id);
        self.outcome.finish(reply);
    }
}

impl Stop for Question {
    fn stop(&self, why: Error) {
        self.settle(Err(unconfirmed(&why, "the call")));
    }
}

impl Link {
    /// What the handler of channel `tag` makes of `payload`, if there is one.
    pub(crate) fn hand_to_handler(
        self: &Arc<Self>,
        tag: u8,
        payload: &[u8],
    ) -> Option<Result<Vec<u8>>> {
        let reply = self.core.mail.handler(tag)?(&Peer::on(self.clone()), payload);
        self.record(Event::MessageReceived);
        self.repay(Queue::Channel(tag), payload.len());
        Some(reply)
    }

    pub(crate) fn answer_call(self: &Arc<Self>, id: RequestId, tag: u8, payload: &[u8]) {
        let reply = self.hand_to_handler(tag, payload).unwrap_or_else(|| {
            self.repay(Queue::Channel(tag), payload.len());
            let message = format_args!("the peer has no handler on channel {tag}");
            Err(Error::new(ErrorKind::NotFound, message))
        });
        let reply = reply.and_then(|it| limits::MESSAGE_BYTES.check(it.len() as u64).map(|()| it));
        let reply = reply.as_deref().map(Bytes::new).map_err(Error::clone);
        self.send(&Frame::Reply { id, reply });
    }
}

//! Questions that one message answers: checks, renewals, releases and unlinks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use xlane_core::ErrorKind;

use super::timers::Timer;
use super::{Action, CallId, LinkId, Machine};
use crate::wire::{Ask, Body, Exchange};
use crate::{ClusterId, Error, Phase, Result};

/// Who wants the answer.
pub(super) enum Purpose {
    Caller,
    /// A caller who links with this address, which is dialled if the link turns out to be lost.
    Relink(Arc<str>),
    Unlink,
}

pub(super) struct Asked {
    link: LinkId,
    peer: ClusterId,
    purpose: Purpose,
    began: Instant,
    deadline: Instant,
}

impl<M: Clone> Machine<M> {
    pub(crate) fn ask(&mut self, peer: ClusterId, ask: Ask, timeout: Duration) -> Result<CallId> {
        if let Ask::Renew(key) | Ask::Release(key) = &ask {
            key.check()?;
        }
        let (link, call) = (self.link_to(peer)?, CallId(self.new_id()));
        self.put(call, link, peer, ask, Purpose::Caller, self.after(timeout));
        Ok(call)
    }

    pub(super) fn put(
        &mut self,
        call: CallId,
        link: LinkId,
        peer: ClusterId,
        ask: Ask,
        purpose: Purpose,
        deadline: Instant,
    ) {
        self.asks.insert(call, Asked { link, peer, purpose, began: self.now, deadline });
        self.timers.set(Timer::Ask(call), deadline);
        self.send(link, Exchange::Ours(call.0), &Body::Ask(ask), &[]);
    }

    pub(super) fn asked(&mut self, link: LinkId, peer: ClusterId, exchange: Exchange, ask: Ask) {
        let answer = match ask {
            Ask::Check => Ok(()),
            Ask::Renew(key) => self.renew(&key),
            Ask::Release(key) => self.release_key(&key, peer),
            Ask::Unlink { force } => return self.asked_to_unlink(link, peer, exchange, force),
        };
        self.answer(link, exchange, answer.map_err(|error| error.context(self.card.id)));
    }

    /// Takes an answer that came on `link`, unless it is too late.
    pub(super) fn ask_answered(&mut self, link: LinkId, exchange: Exchange, answer: Result<()>) {
        if let Exchange::Ours(number) = exchange
            && self.asks.get(&CallId(number)).is_some_and(|asked| asked.link == link)
        {
            self.end_ask(CallId(number), answer);
        }
    }

    pub(super) fn ask_timed_out(&mut self, call: CallId) {
        let Asked { peer, began, deadline, .. } = self.asks[&call];
        let message = format_args!("{peer} did not answer within {:?}", deadline - began);
        self.end_ask(call, Err(Error::new(ErrorKind::Timeout, message)));
    }

    pub(super) fn fail_asks(&mut self, link: LinkId, error: &Error) {
        let on_link = self.asks.iter().filter(|(_, asked)| asked.link == link);
        for call in on_link.map(|(&call, _)| call).collect::<Vec<_>>() {
            self.end_ask(call, Err(error.clone()));
        }
    }

    fn end_ask(&mut self, call: CallId, answer: Result<()>) {
        let Some(Asked { link, peer, purpose, began, deadline }) = self.asks.remove(&call) else {
            return;
        };
        self.timers.cancel(Timer::Ask(call));
        match purpose {
            Purpose::Unlink => self.unlink_answered(peer, answer),
            Purpose::Relink(address) if !self.links.contains_key(&link) && !self.closed => {
                self.dial(call, address, deadline);
            }
            Purpose::Caller | Purpose::Relink(_) => {
                self.record(peer, Phase::Check, began, answer.is_ok().then_some(0));
                self.actions.push_back(Action::Reply(call, answer.map(|()| peer)));
            }
        }
    }
}

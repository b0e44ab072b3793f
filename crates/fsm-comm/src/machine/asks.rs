//! Questions that one message answers: checks, renewals and releases.

use std::sync::Arc;
use std::time::{Duration, Instant};

use xlane_core::ErrorKind;

use super::timers::Timer;
use super::{Action, CallId, LinkId, Machine};
use crate::wire::{Ask, Body, Exchange};
use crate::{ClusterId, Error, Phase, Result};

pub(super) struct Asked {
    link: LinkId,
    peer: ClusterId,
    /// For a call that links with this address, which goes on if the link turns out to be lost.
    relink: Option<Arc<str>>,
    began: Instant,
    deadline: Instant,
}

impl<M: Clone> Machine<M> {
    pub(crate) fn ask(&mut self, peer: ClusterId, ask: Ask, timeout: Duration) -> Result<CallId> {
        ask.check()?;
        let (link, call) = (self.link_to(peer)?, CallId(self.new_id()));
        self.put(call, link, peer, ask, None, self.after(timeout));
        Ok(call)
    }

    pub(super) fn put(
        &mut self,
        call: CallId,
        link: LinkId,
        peer: ClusterId,
        ask: Ask,
        relink: Option<Arc<str>>,
        deadline: Instant,
    ) {
        self.asks.insert(call, Asked { link, peer, relink, began: self.now, deadline });
        self.timers.set(Timer::Ask(call), deadline);
        self.send(link, Exchange::Ours(call.0), &Body::Ask(ask), &[]);
    }

    pub(super) fn asked(&mut self, link: LinkId, peer: ClusterId, exchange: Exchange, ask: Ask) {
        let answer = match ask {
            _ if let Err(error) = ask.check() => Err(error),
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
        let Some(Asked { link, peer, relink, began, deadline }) = self.asks.remove(&call) else {
            return;
        };
        self.timers.cancel(Timer::Ask(call));
        match relink {
            Some(address) if !self.links.contains_key(&link) && !self.closed => {
                self.reach(call, address, deadline);
            }
            _ => {
                self.record(peer, Phase::Check, began, answer.is_ok().then_some(0));
                self.actions.push_back(Action::Reply(call, answer.map(|()| peer)));
            }
        }
    }
}

impl Ask {
    fn check(&self) -> Result<()> {
        if let Self::Renew(key) | Self::Release(key) = self { key.check() } else { Ok(()) }
    }
}

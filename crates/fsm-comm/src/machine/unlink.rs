//! How a link is closed on purpose.
//!
//! Both ends stop starting requests. The one that was asked answers once it has none open, and the
//! asker then hangs up. All this is said on each of their connections, and holds only for those:
//! the greeting on a new one may overtake the last words on an old one.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use xlane_core::ErrorKind;

use super::timers::Timer;
use super::{Action, CallId, LinkId, Machine};
use crate::wire::{Ask, Body, Exchange};
use crate::{ClusterId, Error, Phase, Result};

pub(super) struct Unlinking {
    began: Instant,
    callers: Vec<CallId>,
    /// The links on which the peer has asked, each with its question until no request is open.
    asked_on: FxHashMap<LinkId, Option<Exchange>>,
    /// Whether the peer has answered ours.
    agreed: bool,
    /// What the callers will hear, once the links are being closed.
    result: Option<Result<()>>,
}

impl<M: Clone> Machine<M> {
    /// Closes the link with `peer` once its requests have ended, or else at the timeout.
    pub(crate) fn unlink(&mut self, peer: ClusterId, timeout: Duration) -> Result<CallId> {
        let is_linked = !self.known_peer(peer)?.links.is_empty();
        let call = CallId(self.new_id());
        if is_linked {
            self.begin_unlinking(peer).callers.push(call);
            self.timers.hasten(Timer::Unlink(peer), self.after(timeout));
            self.say_on_every_link(peer, Ask::Unlink { force: false });
        } else {
            self.part_by_force(peer);
            self.actions.push_back(Action::Reply(call, Ok(peer)));
        }
        Ok(call)
    }

    /// Closes the link with `peer` now, failing its requests.
    pub(crate) fn force_unlink(&mut self, peer: ClusterId) -> Result<()> {
        self.known_peer(peer)?;
        self.part_by_force(peer);
        Ok(())
    }

    pub(super) fn part_by_force(&mut self, peer: ClusterId) {
        if self.peer(peer).error.take().is_some() {
            self.announce(peer);
        }
        self.hang_up(peer, Ok(()));
    }

    pub(super) fn asked_to_unlink(
        &mut self,
        link: LinkId,
        peer: ClusterId,
        exchange: Exchange,
        force: bool,
    ) {
        if !force {
            self.begin_unlinking(peer).asked_on.insert(link, Some(exchange));
            return self.settle_unlink(peer);
        }
        if self.peer(peer).links == [link] {
            self.unlinking(peer).result = Some(Ok(()));
        }
        self.lost(link, self.unlinked(peer));
    }

    pub(super) fn unlink_agreed(&mut self, peer: ClusterId) {
        if let Some(unlinking) = &mut self.peer(peer).unlinking {
            unlinking.agreed = true;
            self.settle_unlink(peer);
        }
    }

    pub(super) fn unlink_timed_out(&mut self, peer: ClusterId) {
        let open = self.peer(peer).open_requests;
        let message = format_args!(
            "{peer} was unlinked by force: it had not finished in time, with {open} requests open"
        );
        self.hang_up(peer, Err(Error::new(ErrorKind::Timeout, message)));
    }

    /// Takes the next step of an unlink, if no request is open.
    pub(super) fn settle_unlink(&mut self, peer: ClusterId) {
        let record = self.peer(peer);
        let Some(unlinking) = record.unlinking.as_mut().filter(|_| record.open_requests == 0)
        else {
            return;
        };
        let agreed = unlinking.agreed;
        let owed =
            unlinking.asked_on.iter_mut().filter_map(|(&link, owed)| Some((link, owed.take()?)));
        for (link, exchange) in owed.collect::<Vec<_>>() {
            self.answer(link, exchange, Ok(()));
        }
        if agreed {
            self.hang_up(peer, Ok(()));
        }
    }

    /// Says on every link that its end is meant, and closes them.
    pub(super) fn hang_up(&mut self, peer: ClusterId, result: Result<()>) {
        let links = self.peer(peer).links.clone();
        if !links.is_empty() {
            self.unlinking(peer).result = Some(result);
        }
        self.say_on_every_link(peer, Ask::Unlink { force: true });
        for link in links {
            self.lost(link, self.unlinked(peer));
        }
    }

    /// A `link` has gone, and `peer` has another. An unlink that was asked on no other is over.
    pub(super) fn drop_unlink_asked_on(&mut self, link: LinkId, peer: ClusterId) {
        let is_over = |unlinking: &mut Unlinking| {
            unlinking.asked_on.remove(&link);
            unlinking.asked_on.is_empty()
                && unlinking.callers.is_empty()
                && unlinking.result.is_none()
        };
        if self.peer(peer).unlinking.take_if(is_over).is_some() {
            self.announce(peer);
        }
    }

    /// The last link with `peer` has gone, because of `error`.
    pub(super) fn part_from(&mut self, peer: ClusterId, error: Error) {
        match self.peer(peer).unlinking.take() {
            None => self.peer(peer).error = Some(error),
            Some(Unlinking { began, callers, result, .. }) => {
                // A peer that is gone has nothing left to finish.
                let result = result.unwrap_or(Ok(()));
                self.timers.cancel(Timer::Unlink(peer));
                self.record(peer, Phase::Unlink, began, result.is_ok().then_some(0));
                let reply = |call| Action::Reply(call, result.clone().map(|()| peer));
                self.actions.extend(callers.into_iter().map(reply));
            }
        }
        self.announce(peer);
    }

    fn say_on_every_link(&mut self, peer: ClusterId, ask: Ask) {
        let body = Body::Ask(ask);
        for link in self.peer(peer).links.clone() {
            self.send(link, Exchange::LINK, &body, &[]);
        }
    }

    fn unlinked(&self, peer: ClusterId) -> Error {
        let message = format_args!("{} and {peer} were unlinked", self.card.id);
        Error::new(ErrorKind::Disconnected, message)
    }

    fn begin_unlinking(&mut self, peer: ClusterId) -> &mut Unlinking {
        if self.peer(peer).unlinking.is_none() {
            self.unlinking(peer);
            self.announce(peer);
        }
        self.unlinking(peer)
    }

    fn unlinking(&mut self, peer: ClusterId) -> &mut Unlinking {
        let (began, callers, asked_on) = (self.now, Vec::new(), FxHashMap::default());
        let fresh = Unlinking { began, callers, asked_on, agreed: false, result: None };
        self.peer(peer).unlinking.get_or_insert(fresh)
    }
}

//! How a link is closed on purpose.
//!
//! Both ends stop starting requests. The one that was asked answers once it has none open, and the
//! asker then hangs up.

use std::time::{Duration, Instant};

use xlane_core::ErrorKind;

use super::asks::Purpose;
use super::{Action, CallId, LinkId, Machine};
use crate::wire::{Ask, Body, Exchange};
use crate::{ClusterId, Error, Phase, Result};

pub(super) struct Unlinking {
    began: Instant,
    callers: Vec<CallId>,
    /// The peer's own question, which is answered once no request is open.
    owed: Option<(LinkId, Exchange)>,
    /// Whether the peer has answered ours.
    agreed: bool,
    /// What the callers will hear.
    result: Result<()>,
}

impl<M: Clone> Machine<M> {
    /// Closes the link with `peer` once its requests have ended, or else at the timeout.
    pub(crate) fn unlink(&mut self, peer: ClusterId, timeout: Duration) -> Result<CallId> {
        let link = self.known_peer(peer)?.links.first().copied();
        let call = CallId(self.new_id());
        match link {
            Some(link) => {
                self.begin_unlinking(peer).callers.push(call);
                let (ask, deadline) = (Ask::Unlink { force: false }, self.after(timeout));
                let question = CallId(self.new_id());
                self.put(question, link, peer, ask, Purpose::Unlink, deadline);
            }
            None => {
                self.part_by_force(peer);
                self.actions.push_back(Action::Reply(call, Ok(peer)));
            }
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
        if force {
            return self.destroy(peer, Ok(()));
        }
        // Of several calls at the other end, the first is answered; hanging up ends the rest.
        self.begin_unlinking(peer).owed.get_or_insert((link, exchange));
        self.settle_unlink(peer);
    }

    pub(super) fn unlink_answered(&mut self, peer: ClusterId, answer: Result<()>) {
        let record = self.peer(peer);
        let open = record.open_requests;
        let Some(unlinking) = &mut record.unlinking else { return };
        match answer {
            Err(error) if error.kind() == ErrorKind::Timeout => {
                let message = format_args!(
                    "{peer} was unlinked by force: it had not finished in time, with {open} requests open"
                );
                self.hang_up(peer, Err(Error::new(ErrorKind::Timeout, message)));
            }
            // A peer that is gone has nothing left to finish.
            Ok(()) | Err(_) => {
                unlinking.agreed = true;
                self.settle_unlink(peer);
            }
        }
    }

    /// Takes the next step of an unlink, if no request is open.
    pub(super) fn settle_unlink(&mut self, peer: ClusterId) {
        let record = self.peer(peer);
        let Some(unlinking) = record.unlinking.as_mut().filter(|_| record.open_requests == 0)
        else {
            return;
        };
        let agreed = unlinking.agreed;
        if let Some((link, exchange)) = unlinking.owed.take() {
            self.answer(link, exchange, Ok(()));
        }
        if agreed {
            self.hang_up(peer, Ok(()));
        }
    }

    /// Says on every link that its end is meant, and closes them.
    fn hang_up(&mut self, peer: ClusterId, result: Result<()>) {
        for link in self.peer(peer).links.clone() {
            self.send(link, Exchange::LINK, &Body::Ask(Ask::Unlink { force: true }), &[]);
        }
        self.destroy(peer, result);
    }

    pub(super) fn destroy(&mut self, peer: ClusterId, result: Result<()>) {
        let links = self.peer(peer).links.clone();
        if !links.is_empty() {
            self.unlinking(peer).result = result;
        }
        let message = format!("{} and {peer} were unlinked", self.card.id);
        for link in links {
            self.lost(link, Error::new(ErrorKind::Disconnected, &message));
        }
    }

    /// The last link with `peer` has gone, because of `error`.
    pub(super) fn part_from(&mut self, peer: ClusterId, error: Error) {
        match self.peer(peer).unlinking.take() {
            None => self.peer(peer).error = Some(error),
            Some(Unlinking { began, callers, result, .. }) => {
                self.record(peer, Phase::Unlink, began, result.is_ok().then_some(0));
                let reply = |call| Action::Reply(call, result.clone().map(|()| peer));
                self.actions.extend(callers.into_iter().map(reply));
            }
        }
        self.announce(peer);
    }

    fn begin_unlinking(&mut self, peer: ClusterId) -> &mut Unlinking {
        if self.peer(peer).unlinking.is_none() {
            self.unlinking(peer);
            self.announce(peer);
        }
        self.unlinking(peer)
    }

    fn unlinking(&mut self, peer: ClusterId) -> &mut Unlinking {
        let began = self.now;
        let fresh =
            || Unlinking { began, callers: Vec::new(), owed: None, agreed: false, result: Ok(()) };
        self.peer(peer).unlinking.get_or_insert_with(fresh)
    }
}

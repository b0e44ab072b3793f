//! Hands each message to the part of the machine that it concerns.

use super::{LinkId, Machine, out_of_turn};
use crate::wire::{self, Body, Damaged, Exchange, Message};
use crate::{ClusterId, Error, Phase, RequestId};

impl<M: Clone> Machine<M> {
    pub(crate) fn received(&mut self, link: LinkId, bytes: &[u8]) {
        let Some(peer) = self.links.get(&link).map(|link| link.peer()) else { return };
        match (peer, wire::decode(bytes)) {
            (Some(peer), Ok(message)) => self.dispatch(link, peer, message),
            (Some(peer), Err(damaged)) => self.damaged(link, peer, damaged),
            (None, Ok(Message { body: Body::Hello(card), .. })) => self.greeted(link, card),
            (None, Ok(Message { body: Body::End(Err(error)), .. }))
            | (None, Err(Damaged { error, is_end: true, .. })) => self.lost(link, error),
            (None, Err(Damaged { error, .. })) => self.turn_away(link, error),
            (None, Ok(_)) => self.lost(link, out_of_turn("its first message")),
        }
    }

    fn dispatch(&mut self, link: LinkId, peer: ClusterId, message: Message) {
        let Message { exchange, body, blocks } = message;
        let is_theirs = matches!(exchange, Exchange::Theirs(_));
        let Some(request) = self.request_of(link, exchange) else {
            return match body {
                Body::Request(request) if is_theirs => {
                    self.serve(link, peer, exchange, request, blocks)
                }
                Body::Ask(ask) if is_theirs => self.asked(link, peer, exchange, ask),
                Body::Role(role) => self.role_changed(link, peer, role),
                // The other end has turned away a link that this end had already taken.
                Body::End(Err(error)) if exchange == Exchange::Theirs(0) => self.lost(link, error),
                Body::End(Ok(_)) if exchange == Exchange::LINK => self.unlink_agreed(peer),
                Body::End(answer) => self.ask_answered(link, exchange, answer.map(drop)),
                // Sent before the peer heard that the request had ended.
                Body::Accept(_) | Body::Source(_) | Body::Ready(_) => {}
                Body::Hello(_) | Body::Request(_) | Body::Ask(_) => {
                    self.complain(link, peer, exchange, out_of_turn("a message"));
                }
            };
        };
        let step = match body {
            Body::End(outcome) => self.ended_by_peer(request, outcome),
            _ if self.requests[&request].is_stopping() => Ok(()),
            Body::Accept(destination) => self.accepted(request, &destination),
            Body::Source(source) => self.sourced(request, source, blocks),
            Body::Ready(layers) => self.ready(request, layers),
            _ => Err(out_of_turn("a message")),
        };
        if let Err(error) = step {
            self.abort(request, error);
        }
    }

    fn damaged(
        &mut self,
        link: LinkId,
        peer: ClusterId,
        Damaged { exchange, error, is_end }: Damaged,
    ) {
        match self.request_of(link, exchange) {
            Some(request) => self.abort(request, error),
            None if is_end => self.ask_answered(link, exchange, Err(error)),
            None => self.complain(link, peer, exchange, error),
        }
    }

    /// Answers a message that belongs to no request.
    fn complain(&mut self, link: LinkId, peer: ClusterId, exchange: Exchange, error: Error) {
        self.record(peer, Phase::Answer, self.now, None);
        // Never as the link's own exchange, which would end it.
        let exchange = if exchange == Exchange::LINK { Exchange::Theirs(0) } else { exchange };
        self.answer(link, exchange, Err(error.context(self.card.id)));
    }

    fn request_of(&self, link: LinkId, exchange: Exchange) -> Option<RequestId> {
        self.links[&link].requests.get(&exchange).copied()
    }
}

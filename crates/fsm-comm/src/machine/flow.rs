//! How a request that has passed its checks moves its layers.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use hixl_exec::Path;
use xlane_core::ErrorKind;
use xlane_core::limits::MESSAGE_BYTES;

use super::requests::State;
use super::{Action, LinkId, Machine, Opening, out_of_turn};
use crate::error::ensure;
use crate::layout::{Extent, Fit, Route, Span};
use crate::wire::{self, Body, Source, Ticket};
use crate::{ClusterId, Error, Event, Operation, Phase, RequestId, Result};

/// The pushes that one peer has under way into this cluster.
///
/// A peer that has given up on a push may reuse its source and push to the same blocks again.
/// Bytes of the first must not land on the second, so no push is accepted while one that the peer
/// may have given up is still reading: one that has failed, or one on another link.
#[derive(Default)]
pub(super) struct Inflow {
    link: Option<LinkId>,
    accepted: usize,
    pub(super) failing: usize,
    waiting: VecDeque<RequestId>,
}

impl Inflow {
    pub(super) fn leave(&mut self, failed: bool) {
        self.accepted -= 1;
        self.failing -= usize::from(failed);
    }

    #[cfg(any(test, fuzzing))]
    pub(super) fn count(&self) -> usize {
        self.accepted + self.failing + self.waiting.len()
    }

    fn admits(&self, link: LinkId) -> bool {
        self.failing == 0 && (self.accepted == 0 || self.link == Some(link))
    }
}

/// At the source.
impl<M: Clone> Machine<M> {
    pub(super) fn accept_pull(&mut self, id: RequestId) {
        self.answered(id);
        self.lend(id);
    }

    /// The destination has passed our push.
    pub(super) fn accepted(&mut self, id: RequestId, destination: &Extent) -> Result<()> {
        let open = self.request(id);
        if open.about.is_incoming() || !matches!(open.state, State::Checked) {
            return Err(out_of_turn("an acceptance"));
        }
        destination.check()?;
        open.fit = Some(Fit::new(&open.side.span.extent, destination, open.terms.reshard)?);
        self.answered(id);
        self.lend(id);
        Ok(())
    }

    fn lend(&mut self, id: RequestId) {
        let open = self.request(id);
        let (span, memory) = (&open.side.span, &open.side.memory);
        let mut regions = vec![None; memory.len()];
        for layer in open.fit().source_layers.clone() {
            for tensor in 0..span.extent.spec.tensors.len() {
                let region = span.place(layer, tensor).region as usize;
                regions[region].get_or_insert_with(|| memory[region].clone());
            }
        }
        let action = Action::Lend(id, open.link, regions);
        self.actions.push_back(action);
    }

    pub(crate) fn lent(&mut self, id: RequestId, tickets: Vec<Ticket>) {
        let now = self.now;
        let Some(open) = self.live_request(id) else { return };
        let Span { extent, places, blocks } = open.side.span.clone();
        let (link, exchange, layers) = (open.link, open.exchange, open.fit().source_layers.clone());
        let ready = open.layers.is_empty();
        let source = Body::Source(Source { extent, places, tickets, ready });
        let message = wire::encode(exchange, &source, &blocks);
        if let Err(error) = MESSAGE_BYTES.check(message.len() as u64) {
            return self.abort(id, error.into());
        }
        open.state = State::Moving(now);
        open.layers_left = if ready { 0 } else { layers.len() as u32 };
        self.actions.push_back(Action::Send(link, message));
        if !ready {
            for layer in layers {
                if self.request(id).layers[layer as usize] {
                    self.announce_layer(id, layer);
                }
            }
            self.check_computing(id);
        }
    }

    /// Lets a `layer` of a layered push leave. Saying so twice does nothing.
    pub(crate) fn computed(&mut self, id: RequestId, layer: u32) {
        let Some(open) = self.live_request(id) else { return };
        let Some(computed @ false) = open.layers.get_mut(layer as usize) else { return };
        *computed = true;
        if matches!(open.state, State::Moving(_)) && open.fit().source_layers.contains(&layer) {
            self.announce_layer(id, layer);
        }
    }

    /// No more layers of a layered push will be computed.
    pub(crate) fn stop_computing(&mut self, id: RequestId) {
        if let Some(open) = self.live_request(id) {
            open.computing = false;
            self.check_computing(id);
        }
    }

    fn check_computing(&mut self, id: RequestId) {
        let open = self.request(id);
        let left = open.layers_left;
        if !open.computing && left > 0 {
            let message = format_args!("{left} layers of the push were never computed");
            self.abort(id, Error::new(ErrorKind::Cancelled, message));
        }
    }

    fn announce_layer(&mut self, id: RequestId, layer: u32) {
        let open = self.request(id);
        let (link, exchange, index) =
            (open.link, open.exchange, layer - open.fit().source_layers.start);
        open.layers_left -= 1;
        self.send(link, exchange, &Body::Ready(index..index + 1), &[]);
    }
}

/// At the destination.
impl<M: Clone> Machine<M> {
    pub(super) fn accept_in_turn(&mut self, id: RequestId) {
        let peer = self.request(id).about.peer;
        self.peer(peer).inflow.waiting.push_back(id);
        self.accept_waiting_pushes(peer);
    }

    pub(super) fn accept_waiting_pushes(&mut self, peer: ClusterId) {
        while let Some(&id) = self.peer(peer).inflow.waiting.front() {
            if let Some(open) = self.live_request(id) {
                let (link, exchange, extent) =
                    (open.link, open.exchange, open.side.span.extent.clone());
                let inflow = &mut self.peer(peer).inflow;
                if !inflow.admits(link) {
                    return;
                }
                (inflow.link, inflow.accepted) = (Some(link), inflow.accepted + 1);
                self.answered(id);
                self.send(link, exchange, &Body::Accept(extent), &[]);
            }
            self.peer(peer).inflow.waiting.pop_front();
        }
    }

    /// The source has said where the data lies.
    pub(super) fn sourced(
        &mut self,
        id: RequestId,
        source: Source,
        blocks: Arc<[u32]>,
    ) -> Result<()> {
        let now = self.now;
        let open = self.request(id);
        let is_pull = match (open.about.operation, &open.state) {
            (Operation::Pull, State::Checked) if open.about.is_incoming() => true,
            (Operation::Push, State::Answered) if open.about.is_incoming() => false,
            _ => return Err(out_of_turn("a source")),
        };
        let Source { extent, places, tickets, ready } = source;
        let span = Span { extent, places, blocks };
        span.check(tickets.len())?;
        let fit = Fit::new(&span.extent, &open.side.span.extent, open.terms.reshard)?;
        if open.fit.as_ref().is_some_and(|accepted| *accepted != fit) {
            return Err(Error::new(
                ErrorKind::Protocol,
                "the source is not the one that was accepted",
            ));
        }

        let count = fit.layer_count();
        (open.layers, open.layers_left) = (vec![false; count as usize], count);
        (open.fit, open.source) = (Some(fit), Some(span));
        let (link, memory) = (open.link, open.side.memory.clone());
        let opening = Opening {
            link,
            tickets,
            memory,
            deadline: open.deadline,
            priority: open.terms.priority,
        };
        if is_pull {
            self.answered(id);
        }
        self.request(id).state = State::Moving(now);
        self.actions.push_back(Action::Open(id, opening));
        if ready { self.ready(id, 0..count) } else { Ok(()) }
    }

    /// The source has said that `layers` may be read.
    pub(super) fn ready(&mut self, id: RequestId, layers: Range<u32>) -> Result<()> {
        let open = self.requests.get_mut(&id).expect("an open request");
        let (Some(source), Some(fit)) = (&open.source, &open.fit) else {
            return Err(out_of_turn("layers"));
        };
        let claimed =
            open.layers.get_mut(layers.start as usize..layers.end as usize).unwrap_or_default();
        ensure!(
            !claimed.is_empty() && !claimed.contains(&true),
            Layer,
            "the source announced layers {layers:?} of {}, which are out of range or not new",
            fit.layer_count()
        );
        claimed.fill(true);
        let step = if open.terms.by_layer { 1 } else { layers.len() as u32 };
        for first in layers.step_by(step as usize) {
            let layers = first..first + step;
            let route =
                Route::new(source.clone(), open.side.span.clone(), fit.clone(), layers.clone());
            self.actions.push_back(Action::Fetch(id, layers, Box::new(route)));
        }
        Ok(())
    }

    /// The `layers` of one [`Action::Fetch`] have arrived whole.
    pub(crate) fn fetched(&mut self, id: RequestId, layers: Range<u32>, path: Option<Path>) {
        let Some(open) = self.live_request(id) else { return };
        open.layers_left -= layers.len() as u32;
        open.path = path.or(open.path);
        let (first, is_last) = (open.fit().destination_layers.start, open.layers_left == 0);
        let layers = first + layers.start..first + layers.end;
        self.fill_reservation(id, layers.clone());
        self.emit(Event::Layers { request: id, layers });
        if is_last {
            self.stop(id, Ok(()), true);
        }
    }
}

impl<M: Clone> Machine<M> {
    fn answered(&mut self, id: RequestId) {
        let open = self.request(id);
        open.state = State::Answered;
        let (peer, began) = (open.about.peer, open.began);
        if !open.about.asked_here {
            let about = open.about.clone();
            self.emit(Event::Accepted(about));
        }
        self.record(peer, Phase::Answer, began, Some(0));
    }
}

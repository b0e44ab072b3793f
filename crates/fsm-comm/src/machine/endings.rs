//! How a request ends. Every ending takes one way: it stops, the driver says that it has, and only
//! then are its blocks let go and its one final event sent.

use hixl_exec::Path;
use xlane_core::ErrorKind;

use super::requests::{Ending, Open, State};
use super::timers::Timer;
use super::{Action, Machine, out_of_turn};
use crate::wire::Body;
use crate::{Error, Event, Operation, Phase, Receipt, Report, RequestId, Result};

impl<M: Clone> Machine<M> {
    /// Fails a request, unless it has ended.
    pub(crate) fn abort(&mut self, id: RequestId, mut error: Error) {
        let Some(open) = self.live_request(id) else { return };
        let (link, exchange) = (open.link, open.exchange);
        if open.about.is_incoming() {
            return self.stop(id, Err(error), true);
        }
        let may_have_arrived = open.about.operation == Operation::Push && open.has_offered_all();
        // The reason goes ahead of the revocation, so that it is usually what the reader reports.
        self.answer(link, exchange, Err(error.clone()));
        if may_have_arrived {
            let message = format_args!("{error}; the push may have arrived all the same");
            error = Error::new(ErrorKind::Unconfirmed, message);
        }
        self.stop(id, Err(error), false);
    }

    pub(super) fn request_timed_out(&mut self, id: RequestId) {
        let open = self.request(id);
        let (peer, timeout) = (open.about.peer, open.terms.timeout);
        let cause = match open.state {
            State::Checked => "it was not answered".into(),
            State::Moving(_) if open.layers_left > 0 => {
                format!("{} layers were left", open.layers_left)
            }
            _ => format!("{peer} had not finished"),
        };
        let message = format_args!("a request with {peer} timed out after {timeout:?}: {cause}");
        self.abort(id, Error::new(ErrorKind::Timeout, message));
    }

    pub(super) fn ended_by_peer(
        &mut self,
        id: RequestId,
        outcome: Result<Option<Path>>,
    ) -> Result<()> {
        let Some(open) = self.live_request(id) else { return Ok(()) };
        if let Ok(path) = outcome {
            // Only the destination can say that all has arrived.
            if open.about.is_incoming() || !open.has_offered_all() {
                return Err(out_of_turn("a success"));
            }
            open.path = path;
        }
        // `Stuck` tells a user to keep its blocks out of use, and these are not the ones.
        let peer = open.about.peer;
        let outcome = outcome.map(drop).map_err(|error| match error.kind() {
            ErrorKind::Stuck => Error::new(ErrorKind::Device, format_args!("{peer}: {error}")),
            _ => error,
        });
        self.stop(id, outcome, false);
        Ok(())
    }

    pub(super) fn stop(&mut self, id: RequestId, outcome: Result<()>, owes_end: bool) {
        let open = self.request(id);
        let was_answered = !matches!(open.state, State::Checked);
        let moving_since = if let State::Moving(since) = open.state { Some(since) } else { None };
        let (peer, is_failing) =
            (open.about.peer, outcome.is_err() && was_answered && open.is_incoming_push());
        open.state = State::Stopping(Ending { outcome, was_answered, moving_since, owes_end });
        self.peer(peer).inflow.failing += usize::from(is_failing);
        self.timers.cancel(Timer::Request(id));
        self.actions.push_back(Action::Stop(id));
    }

    /// The driver has stopped a request, or has found that its memory is `stuck`.
    pub(crate) fn stopped(&mut self, id: RequestId, stuck: Option<Error>) {
        let mut open = *self.requests.remove(&id).expect("a request that was told to stop");
        let was_incoming_push = open.is_incoming_push();
        let State::Stopping(ending) = open.state else { unreachable!("it was told to stop") };
        let peer = open.about.peer;
        if was_incoming_push && ending.was_answered {
            self.peer(peer).inflow.leave(ending.outcome.is_err());
        }
        // Blocks that a device may yet write stay held, and so out of use.
        if stuck.is_none() {
            self.stores.release(&mut open.side);
        }
        let outcome = stuck.map_or(ending.outcome, Err);
        if ending.owes_end {
            self.send(
                open.link,
                open.exchange,
                &Body::End(outcome.clone().map(|()| open.path)),
                &[],
            );
        }
        if let Some(link) = self.links.get_mut(&open.link) {
            link.requests.remove(&open.exchange);
        }
        self.peer(peer).open_requests -= 1;

        let bytes = open.fit.map_or(0, |fit| fit.bytes);
        let delivered = outcome.is_ok().then_some(bytes);
        if !ending.was_answered {
            self.record(peer, Phase::Answer, open.began, None);
        }
        if let Some(since) = ending.moving_since {
            self.record(peer, Phase::Move, since, delivered);
        }
        self.record(peer, open.about.operation.phase(), open.began, delivered);

        let receipt = outcome.clone().map(|()| Receipt { bytes, path: open.path });
        self.emit(Event::Finished(Report { request: open.about, outcome: receipt }));
        if let Some(lease) = open.lease {
            let outcome = ending.was_answered.then_some(outcome);
            self.leave_lease(lease, id, peer, outcome, open.terms.keep_lease);
        }
        self.accept_waiting_pushes(peer);
        self.settle_unlink(peer);
    }
}

impl<M> Open<M> {
    /// At the source, whether the destination has been given all that it needs to finish.
    fn has_offered_all(&self) -> bool {
        matches!(self.state, State::Moving(_)) && self.layers_left == 0
    }
}

//! How a request is opened: by this cluster's user, or by a peer.

use std::sync::Arc;
use std::time::Instant;

use hixl_exec::{Access, Path};
use xlane_core::limits::MESSAGE_BYTES;

use super::ledger::Hold;
use super::timers::Timer;
use super::{Action, LeaseId, LinkId, Machine, Side, StoreId};
use crate::error::ensure;
use crate::layout::{Fit, Selection, Span};
use crate::limits::{OPEN_REQUESTS, REQUEST_BLOCKS};
use crate::wire::{self, Body, Exchange, Target, Terms};
use crate::{ClusterId, Error, Event, Operation, Phase, Report, Request, RequestId, Result, Role};

/// What a user asks for.
#[derive(Clone, Debug)]
pub(crate) struct Order {
    pub(crate) operation: Operation,
    pub(crate) store: StoreId,
    pub(crate) local: Selection,
    pub(crate) peer: ClusterId,
    pub(crate) target: Target,
    /// The window on the target, and its blocks if it is a cache.
    pub(crate) remote: Selection,
    pub(crate) terms: Terms,
    /// Whether the layers of a push have yet to be computed.
    pub(crate) layered: bool,
}

/// A request is *received* within one step of the machine, and is forgotten once *finished*.
pub(super) enum State {
    /// This end has passed its checks.
    Checked,
    /// Both ends have.
    Answered,
    /// Both know the source, since this time.
    Moving(Instant),
    /// It is over, but may still touch memory.
    Stopping(Ending),
}

pub(super) struct Ending {
    pub(super) outcome: Result<()>,
    pub(super) was_answered: bool,
    pub(super) moving_since: Option<Instant>,
    /// Whether the peer has yet to be told.
    pub(super) owes_end: bool,
}

/// A request that has not finished.
pub(super) struct Open<M> {
    pub(super) about: Request,
    pub(super) state: State,
    pub(super) link: LinkId,
    pub(super) exchange: Exchange,
    pub(super) terms: Terms,
    pub(super) began: Instant,
    pub(super) deadline: Instant,
    pub(super) side: Side<M>,
    pub(super) lease: Option<LeaseId>,
    /// Known once both ends are.
    pub(super) fit: Option<Fit>,
    /// At the destination, the other end.
    pub(super) source: Option<Span>,
    /// At the source of a layered push, the cache's layers that are computed. At a destination,
    /// the moving layers that are being fetched or have arrived.
    pub(super) layers: Vec<bool>,
    /// The layers that the source has yet to announce, or the destination to receive.
    pub(super) layers_left: u32,
    /// At the source, whether more layers may be computed.
    pub(super) computing: bool,
    pub(super) path: Option<Path>,
}

impl<M> Open<M> {
    pub(super) fn is_stopping(&self) -> bool {
        matches!(self.state, State::Stopping(_))
    }

    pub(super) fn is_incoming_push(&self) -> bool {
        self.about.operation == Operation::Push && !self.about.asked_here
    }

    pub(super) fn fit(&self) -> &Fit {
        self.fit.as_ref().expect("a request whose ends are both known")
    }
}

impl<M: Clone> Machine<M> {
    /// An error means that there is no request, and so there will be no event.
    pub(crate) fn start(&mut self, order: Order) -> Result<RequestId> {
        let Order { operation, store, local, peer, target, remote, terms, layered } = order;
        let link = self.link_to(peer)?;
        let about = self.describe(peer, operation, true, &target);
        let id = about.id;
        self.admit(&about)?;
        let mut side = self.stores.select(store, &local)?;
        REQUEST_BLOCKS.check(remote.blocks.len() as u64)?;

        let (exchange, extent) = (Exchange::Ours(id.0), side.span.extent.clone());
        let request = wire::Request { operation, target, window: remote.window, terms, extent };
        let message = wire::encode(exchange, &Body::Request(request), &remote.blocks);
        MESSAGE_BYTES.check(message.len() as u64)?;
        self.stores.hold(&mut side, if about.is_incoming() { Hold::Fill } else { Hold::Read })?;

        let open = self.open(about, link, exchange, terms, side);
        if layered {
            (open.layers, open.computing) =
                (vec![false; open.side.span.extent.spec.layers as usize], true);
        }
        self.actions.push_back(Action::Send(link, message));
        Ok(id)
    }

    /// Checks a peer's request, and answers it.
    pub(super) fn serve(
        &mut self,
        link: LinkId,
        peer: ClusterId,
        exchange: Exchange,
        request: wire::Request,
        blocks: Arc<[u32]>,
    ) {
        let about = self.describe(peer, request.operation, false, &request.target);
        let (id, is_push) = (about.id, about.is_incoming());
        let (side, lease, fit) = match self.examine(&about, &request, blocks) {
            Ok(passed) => passed,
            Err(error) => return self.refuse(about, link, exchange, error),
        };
        let open = self.open(about, link, exchange, request.terms, side);
        (open.lease, open.fit) = (lease, Some(fit));
        if let Some(lease) = lease {
            self.leases.join(lease, id);
        }
        if is_push { self.accept_in_turn(id) } else { self.accept_pull(id) }
    }

    /// All the checks of a peer's request. It holds its blocks if it passes.
    fn examine(
        &mut self,
        about: &Request,
        request: &wire::Request,
        blocks: Arc<[u32]>,
    ) -> Result<(Side<M>, Option<LeaseId>, Fit)> {
        let wire::Request { target, window, terms, extent: theirs, .. } = request;
        self.admit(about)?;
        theirs.check()?;
        let incoming = about.is_incoming();
        let access = if incoming { Access::WRITE } else { Access::READ };
        let (mut side, lease) = match target {
            &Target::Cache { id, paged } => {
                let selection = Selection { blocks, paged, window: window.clone() };
                (self.stores.select_by_id(id, &selection, access)?, None)
            }
            Target::Key(key) => {
                let (lease, side) = self.leases.enter(key, incoming)?;
                (Side { span: side.span.narrow(window, key)?, ..side }, Some(lease))
            }
            Target::Ranges(ranges) => {
                let side = self.stores.select_ranges(ranges, theirs, access)?;
                (Side { span: side.span.narrow(window, "the ranges")?, ..side }, None)
            }
        };
        let ours = &side.span.extent;
        let (source, destination) = if incoming { (theirs, ours) } else { (ours, theirs) };
        let fit = Fit::new(source, destination, terms.reshard)?;

        match (incoming, lease) {
            (true, None) => self.stores.hold(&mut side, Hold::Fill)?,
            (true, Some(_)) => self.stores.take(&mut side, Hold::Fill),
            // Only a lease keeps blocks for a reader: this end hears last that a pull is over,
            // and a hold would make its next write fail now and then.
            (false, None) => self.stores.check(&side, Hold::Read)?,
            (false, Some(_)) => {}
        }
        Ok((side, lease, fit))
    }

    /// The checks that both ends make before they look at any blocks.
    fn admit(&mut self, about: &Request) -> Result<()> {
        self.check_room()?;
        OPEN_REQUESTS.check(self.peer(about.peer).open_requests as u64 + 1)?;
        about.key.as_ref().map_or(Ok(()), |key| key.check())?;
        let role = self.card.role;
        let (barred, verb) =
            if about.is_incoming() { (Role::Prompt, "take in") } else { (Role::Decoder, "send") };
        ensure!(
            role != barred,
            Direction,
            "a cluster in the {role:?} role does not {verb} caches; switch it to Mix"
        );
        Ok(())
    }

    fn refuse(&mut self, request: Request, link: LinkId, exchange: Exchange, error: Error) {
        let error = error.context(format_args!("{} refused", self.card.id));
        self.answer(link, exchange, Err(error.clone()));
        self.record(request.peer, Phase::Answer, self.now, None);
        self.record(request.peer, request.operation.phase(), self.now, None);
        self.emit(Event::Finished(Report { request, outcome: Err(error) }));
    }

    fn describe(
        &mut self,
        peer: ClusterId,
        operation: Operation,
        asked_here: bool,
        target: &Target,
    ) -> Request {
        let key = if let Target::Key(key) = target { Some(key.clone()) } else { None };
        let id = RequestId(self.new_id());
        Request { id, peer, operation, asked_here, key, cache: None, blocks: Arc::default() }
    }

    fn open(
        &mut self,
        mut about: Request,
        link: LinkId,
        exchange: Exchange,
        terms: Terms,
        side: Side<M>,
    ) -> &mut Open<M> {
        let (id, deadline) = (about.id, self.after(terms.timeout));
        if side.cache.is_some() {
            (about.cache, about.blocks) = (side.cache, side.span.blocks.clone());
        }
        self.peer(about.peer).open_requests += 1;
        self.links.get_mut(&link).expect("a link that is up").requests.insert(exchange, id);
        self.timers.set(Timer::Request(id), deadline);
        let open = Open {
            about,
            state: State::Checked,
            link,
            exchange,
            terms,
            began: self.now,
            deadline,
            side,
            lease: None,
            fit: None,
            source: None,
            layers: Vec::new(),
            layers_left: 0,
            computing: false,
            path: None,
        };
        self.requests.entry(id).or_insert(Box::new(open))
    }

    /// A request that the caller knows to be open.
    pub(super) fn request(&mut self, id: RequestId) -> &mut Open<M> {
        self.requests.get_mut(&id).expect("an open request")
    }

    /// A request that an input names, unless the input has come too late for it.
    pub(super) fn live_request(&mut self, id: RequestId) -> Option<&mut Open<M>> {
        self.requests.get_mut(&id).map(|open| &mut **open).filter(|open| !open.is_stopping())
    }
}

impl Operation {
    pub(super) const fn phase(self) -> Phase {
        match self {
            Self::Pull => Phase::Pull,
            Self::Push => Phase::Push,
        }
    }
}

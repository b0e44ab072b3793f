//! Carries out a machine's actions as the driver and the engine would. A read lands its pieces a
//! few at a time, is good only if its grant outlasts it, and does not stop at once.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::memory::{CELL_BYTES, RegionId};
use super::tally::Case;
use super::users::JobId;
use super::world::{NodeId, World};
use crate::layout::{Batch, Route};
use crate::machine::{Action, LinkId, Opening};
use crate::wire::Ticket;
use crate::{Error, ErrorKind, Path, RequestId};

/// The longest wait for a read's next step, which is also the longest that it takes to stop.
pub(super) const LONGEST_STEP: Duration = Duration::from_millis(8);

type GrantId = usize;

pub(super) struct Grant {
    region: RegionId,
    pub(super) valid: bool,
}

/// One node's grants and reads.
#[derive(Default)]
pub(super) struct Engine {
    pub(super) lent: FxHashMap<RequestId, Vec<GrantId>>,
    pub(super) readers: FxHashMap<RequestId, Reader>,
}

impl Engine {
    pub(super) fn is_reading(&self, request: RequestId) -> bool {
        self.readers.get(&request).is_some_and(|reader| reader.fetches > 0)
    }
}

pub(super) struct Reader {
    job: JobId,
    link: LinkId,
    sources: Vec<Option<GrantId>>,
    destinations: Arc<[RegionId]>,
    fetches: usize,
    stopping: bool,
}

struct Fetch {
    request: RequestId,
    layers: Range<u32>,
    grants: Vec<GrantId>,
    left: VecDeque<Move>,
}

/// One element of a piece.
struct Move {
    from: (RegionId, u64),
    to: (RegionId, u64),
}

impl World {
    pub(super) fn perform(&mut self, node: NodeId) {
        while let Some(action) = self.machine(node).next_action() {
            if let Some(action) = self.tamper(node, action) {
                self.carry_out(node, action);
            }
        }
    }

    pub(super) fn carry_out(&mut self, node: NodeId, action: Action<RegionId>) {
        match &action {
            Action::Send(..) => {}
            Action::Fetch(request, layers, _) => {
                trace!(self, node, "Fetch({request:?}, {layers:?})")
            }
            action => trace!(self, node, "{action:?}"),
        }
        match action {
            Action::Connect(link, address, _) => self.dial(node, link, &address),
            Action::Send(link, message) => self.send(node, link, message),
            Action::Disconnect(link) => self.disconnect(node, link),
            Action::Lend(request, _, regions) => self.lend(node, request, &regions),
            Action::Open(request, opening) => self.open(node, request, opening),
            Action::Fetch(request, layers, route) => self.fetch(node, request, layers, *route),
            Action::Stop(request) => self.stop(node, request),
            Action::Reply(call, result) => self.replied(node, call, &result),
            Action::Emit(event) => self.told(node, event),
            Action::LayerFilled(lease, layer) => self.layer_filled(node, lease, layer),
            Action::LeaseEnded(lease, report) => self.lease_ended(node, lease, &report),
        }
    }

    pub(super) fn revoke(&mut self, grants: impl IntoIterator<Item = GrantId>) {
        grants.into_iter().for_each(|grant| self.grants[grant].valid = false);
    }

    fn lend(&mut self, node: NodeId, request: RequestId, regions: &[Option<RegionId>]) {
        if self.engine_fails() {
            return self.machine(node).abort(request, failure(ErrorKind::LimitExceeded));
        }
        let lent = self.nodes[node].engine.lent.entry(request).or_default();
        let tickets = regions.iter().map(|&region| {
            let Some(region) = region else { return Ticket::new() };
            let grant = self.grants.len();
            self.grants.push(Grant { region, valid: true });
            lent.push(grant);
            grant.to_le_bytes().into()
        });
        let tickets = tickets.collect();
        self.machine(node).lent(request, tickets);
    }

    fn open(&mut self, node: NodeId, request: RequestId, opening: Opening<RegionId>) {
        if self.engine_fails() {
            return self.machine(node).abort(request, failure(ErrorKind::Revoked));
        }
        let redeem = |ticket: Ticket| ticket.try_into().ok().map(GrantId::from_le_bytes);
        let reader = Reader {
            job: self.party(node, request).job,
            link: opening.link,
            sources: opening.tickets.into_iter().map(redeem).collect(),
            destinations: opening.memory,
            fetches: 0,
            stopping: false,
        };
        self.nodes[node].engine.readers.insert(request, reader);
    }

    fn fetch(&mut self, node: NodeId, request: RequestId, layers: Range<u32>, mut route: Route) {
        let Some(reader) = self.nodes[node].engine.readers.get_mut(&request) else { return };
        let mut fetch = Fetch { request, layers, grants: Vec::new(), left: VecDeque::new() };
        let mut batch = Batch::default();
        while route.next_batch(&mut batch) {
            let grant = reader.sources[batch.source_region].expect("a region that was lent");
            let (from, to) =
                (self.grants[grant].region, reader.destinations[batch.destination_region]);
            fetch.grants.push(grant);
            for piece in &batch.pieces {
                fetch.left.extend((0..piece.len).step_by(CELL_BYTES as usize).map(|offset| Move {
                    from: (from, piece.remote + offset),
                    to: (to, piece.local + offset),
                }));
            }
        }
        reader.fetches += 1;
        self.go_on(node, fetch);
    }

    fn go_on(&mut self, node: NodeId, fetch: Fetch) {
        let wait = self.up_to(LONGEST_STEP);
        self.later(node, wait, move |world| world.read_a_step(node, fetch));
    }

    fn read_a_step(&mut self, node: NodeId, mut fetch: Fetch) {
        let request = fetch.request;
        let Reader { job, link, stopping, .. } = self.nodes[node].engine.readers[&request];
        let count = self.rng.usize(1..=48).min(fetch.left.len());
        trace!(self, node, "lands {count} elements for {request:?}");
        for Move { from, to } in fetch.left.drain(..count) {
            self.audit_landing(node, request, job, to);
            *self.memory.cell(to.0, to.1) = *self.memory.cell(from.0, from.1);
        }

        let revoked = fetch.grants.iter().any(|&grant| !self.grants[grant].valid);
        let cut = self.network.is_cut(self.nodes[node].life, link);
        // A reader of shared memory may find out late, or never, that its link is gone.
        let result = if revoked && (fetch.left.is_empty() || self.rng.bool()) {
            self.tally.count(Case::ReadRevoked);
            Err(ErrorKind::Revoked)
        } else if cut && self.one_in(4) {
            Err(ErrorKind::Disconnected)
        } else if fetch.left.is_empty() {
            Ok(())
        } else if stopping {
            Err(ErrorKind::Cancelled)
        } else {
            return self.go_on(node, fetch);
        };
        match result {
            Ok(()) => self.machine(node).fetched(request, fetch.layers, Some(Path::Tcp)),
            Err(kind) => self.machine(node).abort(request, failure(kind)),
        }
        self.nodes[node].engine.readers.get_mut(&request).expect("its reader").fetches -= 1;
        self.end_if_stopped(node, request);
    }

    fn stop(&mut self, node: NodeId, request: RequestId) {
        let lent = self.nodes[node].engine.lent.remove(&request);
        self.revoke(lent.unwrap_or_default());
        match self.nodes[node].engine.readers.get_mut(&request) {
            Some(reader) => reader.stopping = true,
            None => return self.machine(node).stopped(request, None),
        }
        if !self.end_if_stopped(node, request) {
            self.tally.count(Case::SlowStop);
        }
    }

    fn end_if_stopped(&mut self, node: NodeId, request: RequestId) -> bool {
        let readers = &mut self.nodes[node].engine.readers;
        let has_stopped = matches!(readers[&request], Reader { stopping: true, fetches: 0, .. });
        if has_stopped {
            readers.remove(&request);
            self.machine(node).stopped(request, None);
        }
        has_stopped
    }

    fn engine_fails(&mut self) -> bool {
        !self.calm && self.one_in(100)
    }
}

fn failure(kind: ErrorKind) -> Error {
    Error::new(kind, "the engine has failed")
}

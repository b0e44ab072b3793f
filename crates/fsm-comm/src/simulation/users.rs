//! What users do with a machine: they make calls, keep books of what they are owed, and free
//! blocks the moment that a final event lets them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::memory::{Part, PlotId, cache_id};
use super::tally::Case;
use super::world::{Node, NodeId, World, id};
use crate::machine::{CallId, LeaseId, LeaseKind, Order};
use crate::wire::{Target, Terms};
use crate::{
    ClusterId, Event, Key, LeaseEnd, LeaseReport, Operation, Priority, Report, RequestId, Result,
};

pub(super) type JobId = usize;

/// A transfer, as its users mean it.
#[derive(Clone, Debug)]
pub(super) struct Job {
    pub(super) operation: Operation,
    pub(super) asker: NodeId,
    pub(super) owner: NodeId,
    pub(super) local: PlotId,
    pub(super) remote: PlotId,
    /// Without one it names blocks by their cache's id, and their owner has promised to keep them
    /// until it has served the request, or the asker has given up.
    pub(super) key: Option<Key>,
    pub(super) story: u32,
    pub(super) part: Part,
    pub(super) layered: bool,
    /// How many pushes to the same blocks its asker has given up before it.
    pub(super) attempt: u32,
    /// Whether another job writes the same elements, and might spoil them.
    pub(super) overlaps: bool,
}

impl Job {
    pub(super) fn destination(&self) -> PlotId {
        if self.operation == Operation::Pull { self.local } else { self.remote }
    }
}

pub(super) struct Started {
    pub(super) job: Job,
    pub(super) timeout: Duration,
    /// The claim that stands for the owner's promise, until its request takes it over.
    promise: Option<PlotId>,
    /// What the source's user was told, if that leaves no doubt, and the destination's.
    pub(super) arrived: [Option<bool>; 2],
}

#[derive(Default)]
pub(super) struct Jobs {
    pub(super) all: Vec<Started>,
    /// By the asker's life, and its number for the request.
    by_exchange: FxHashMap<(u64, u64), JobId>,
}

/// One end of a request.
pub(super) struct Party {
    pub(super) job: JobId,
    pub(super) deadline: Instant,
    pub(super) accepted: bool,
    asked_here: bool,
    claim: Option<PlotId>,
}

pub(super) struct Tenure {
    pub(super) key: Key,
    plot: PlotId,
    story: u32,
}

/// All that a node has yet to end. Each entry is struck off by its one final event.
#[derive(Default)]
pub(super) struct Books {
    pub(super) requests: BTreeMap<RequestId, Party>,
    pub(super) leases: BTreeMap<LeaseId, Tenure>,
    /// With their deadlines.
    pub(super) calls: BTreeMap<CallId, Instant>,
}

/// Calls.
impl World {
    /// Starts a job, unless its asker's blocks have been freed.
    pub(super) fn start(&mut self, job: Job) -> Option<RequestId> {
        let Job { operation, asker, owner, local, remote, layered, .. } = job;
        if !self.memory.claim(local) {
            return None;
        }
        let by_id = Target::Cache { id: cache_id(self.memory.plots[remote].pool), paged: true };
        let terms = Terms {
            timeout: self.patience(),
            priority: Priority::default(),
            reshard: self.calm || !self.one_in(30),
            by_layer: layered || self.rng.bool(),
            keep_lease: !self.calm && self.one_in(10),
        };
        let order = Order {
            operation,
            store: self.memory.pool_of(local).store,
            local: self.memory.select(local, &job.part),
            peer: id(owner),
            target: job.key.clone().map_or(by_id, Target::Key),
            remote: self.memory.select(remote, &job.part),
            terms,
            layered,
        };
        let started = self.machine(asker).start(order);
        trace!(self, asker, "starts {job:?}: {started:?}");
        self.audit_success(&started);
        let Ok(request) = started else {
            self.memory.release(local);
            self.link_if_down(asker, owner);
            return None;
        };

        let promise = (job.key.is_none() && self.memory.claim(remote)).then_some(remote);
        let index = self.jobs.all.len();
        self.jobs.all.push(Started { job, timeout: terms.timeout, promise, arrived: [None; 2] });
        self.jobs.by_exchange.insert((self.nodes[asker].life, request.0), index);
        self.enter(asker, request, index, true, Some(local));
        Some(request)
    }

    /// A peer's request is about to reach `node`, which then owes it a final event.
    pub(super) fn heard_of(&mut self, node: NodeId, request: RequestId, exchange: (u64, u64)) {
        let job = self.jobs.by_exchange[&exchange];
        let claim = self.jobs.all[job].promise.take();
        self.enter(node, request, job, false, claim);
    }

    fn enter(
        &mut self,
        node: NodeId,
        request: RequestId,
        job: JobId,
        asked_here: bool,
        claim: Option<PlotId>,
    ) {
        let deadline = self.agenda.now() + self.jobs.all[job].timeout;
        let party = Party { job, deadline, accepted: asked_here, asked_here, claim };
        self.nodes[node].books.requests.insert(request, party);
    }

    /// Leases a whole plot, which holds the `story` or is to.
    pub(super) fn lease(
        &mut self,
        node: NodeId,
        key: &Key,
        plot: PlotId,
        story: u32,
        kind: LeaseKind,
    ) {
        let (whole, duration) = (self.memory.whole(plot), self.patience());
        let mut selection = self.memory.select(plot, &whole);
        if let LeaseKind::Reservation = kind {
            // Or else a push that reached the last block would be enough to fill it.
            selection.window.tokens = Some(0..whole.tokens.end.into());
        }
        let store = self.memory.pool_of(plot).store;
        let leased = self.machine(node).lease(key.clone(), store, &selection, kind, duration);
        trace!(self, node, "leases plot {plot} as {key}, {kind:?}, for {duration:?}: {leased:?}");
        self.audit_success(&leased);
        if let Ok(lease) = leased {
            self.memory.claim(plot);
            self.nodes[node].books.leases.insert(lease, Tenure { key: key.clone(), plot, story });
        }
    }

    pub(super) fn call(
        &mut self,
        node: NodeId,
        name: &str,
        peer: NodeId,
        call: impl FnOnce(&mut Node, Duration) -> Result<CallId>,
    ) {
        let timeout = self.patience();
        let called = call(&mut self.nodes[node], timeout);
        trace!(self, node, "calls {name} for node {peer}, within {timeout:?}: {called:?}");
        self.audit_success(&called);
        if let Ok(call) = called {
            self.nodes[node].books.calls.insert(call, self.agenda.now() + timeout);
        }
    }

    pub(super) fn link(&mut self, node: NodeId, peer: NodeId) {
        let address = peer.to_string().into();
        self.call(node, "link", peer, |node, timeout| node.machine.link(address, timeout));
    }

    fn link_if_down(&mut self, node: NodeId, peer: NodeId) {
        if !self.is_up(node, peer) {
            self.link(node, peer);
        }
    }

    /// A node has died, and its claims with it.
    pub(super) fn write_off(&mut self, books: Books) {
        books.requests.into_values().for_each(|party| self.let_go(&party));
        books.leases.into_values().for_each(|tenure| self.memory.release(tenure.plot));
    }

    fn let_go(&mut self, party: &Party) {
        let promise = self.jobs.all[party.job].promise.take();
        party.claim.into_iter().chain(promise).for_each(|plot| self.memory.release(plot));
    }
}

/// Events.
impl World {
    pub(super) fn party(&mut self, node: NodeId, request: RequestId) -> &mut Party {
        let party = self.nodes[node].books.requests.get_mut(&request);
        require!(
            party.is_some(),
            OneFinalEvent,
            "node {node} speaks of {request:?}, which has ended"
        );
        party.unwrap()
    }

    pub(super) fn told(&mut self, node: NodeId, event: Event) {
        match event {
            Event::Link(info) => self.tally.count_link(&info),
            Event::Accepted(request) => {
                let again = std::mem::replace(&mut self.party(node, request.id).accepted, true);
                require!(!again, OneFinalEvent, "node {node} accepts {request:?} again");
            }
            Event::Layers { request, layers } => {
                let job = self.party(node, request).job;
                self.audit_arrival(job, layers);
            }
            Event::Finished(report) => self.finished(node, &report),
            Event::LeaseEnded(_) => unreachable!("the driver makes these"),
        }
    }

    fn finished(&mut self, node: NodeId, report: &Report) {
        self.audit_report(node, report);
        let party = self.nodes[node].books.requests.remove(&report.request.id).unwrap();
        self.let_go(&party);

        let job = self.jobs.all[party.job].job.clone();
        self.tally.count_request(&job, report);
        if party.asked_here && report.outcome.is_err() && job.key.is_none() {
            let wait = self.up_to_millis(2);
            self.later(node, wait, move |world| world.push_again(&job));
        }
    }

    pub(super) fn layer_filled(&mut self, node: NodeId, lease: LeaseId, layer: u32) {
        self.tally.count(Case::LayerFilled);
        let &Tenure { plot, story, .. } = self.tenure(node, lease);
        let started = &self.jobs.all;
        if !started.iter().any(|Started { job, .. }| job.overlaps && job.remote == plot) {
            self.audit_layers(plot, story, layer..layer + 1);
        }
    }

    pub(super) fn lease_ended(&mut self, node: NodeId, lease: LeaseId, report: &LeaseReport) {
        self.tally.count_lease(report);
        let &Tenure { plot, story, .. } = self.tenure(node, lease);
        if report.untrusted_blocks().is_empty() {
            self.audit_layers(plot, story, self.memory.whole(plot).layers);
        }
        let went_well = matches!(report.end, LeaseEnd::Released | LeaseEnd::Filled);
        require!(!self.calm || went_well, Progress, "with no faults, {report:?}");
        self.nodes[node].books.leases.remove(&lease);
        self.memory.release(plot);
    }

    pub(super) fn replied(&mut self, node: NodeId, call: CallId, result: &Result<ClusterId>) {
        let deadline = self.nodes[node].books.calls.remove(&call);
        require!(deadline.is_some(), OneFinalEvent, "node {node} replies to {call:?} again");
        self.audit_deadline(node, deadline.unwrap(), call);
        self.audit_success(result);
        self.tally.count_reply(result);
    }

    fn tenure(&self, node: NodeId, lease: LeaseId) -> &Tenure {
        let tenure = self.nodes[node].books.leases.get(&lease);
        require!(
            tenure.is_some(),
            OneFinalEvent,
            "node {node} speaks of {lease:?}, which has ended"
        );
        tenure.unwrap()
    }

    fn audit_layers(&self, plot: PlotId, story: u32, layers: Range<u32>) {
        self.audit_contents(plot, story, &Part { layers, ..self.memory.whole(plot) });
    }
}

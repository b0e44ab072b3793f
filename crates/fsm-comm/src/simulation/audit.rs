//! The invariants, and the checks that hold a run to them.

use std::fmt;
use std::ops::Range;
use std::time::Instant;

use super::engine::LONGEST_STEP;
use super::memory::{CELL_BYTES, Part, PlotId, RegionId, TENSORS};
use super::users::{JobId, Party};
use super::world::{Node, NodeId, World, id};
use crate::{ErrorKind, LinkState, Report, RequestId, Result, Role};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Invariant {
    /// What is reported as good is what its owner stored for that request. Nothing lands in a
    /// block after its final event, nor on top of a later push.
    NoFreedBlockUsed,
    /// At rest every block is free, and nothing is left of any request, lease or call.
    NoBlockLeaked,
    /// Each request ends once at each end that heard of it, and the ends do not contradict each
    /// other. Each lease ends once, and each call has one reply.
    OneFinalEvent,
    /// No wait outlasts its deadline. Once faults stop, peers agree on their links, and every
    /// link and transfer succeeds.
    Progress,
}

#[derive(Debug)]
pub(super) struct Violation {
    pub(super) invariant: Invariant,
    pub(super) detail: String,
}

impl Invariant {
    /// Unwinds without a panic's message, as a planted bug is meant to end this way.
    pub(super) fn violate(self, detail: String) -> ! {
        std::panic::resume_unwind(Box::new(Violation { invariant: self, detail }))
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} is violated: {}", self.invariant, self.detail)
    }
}

/// As things happen.
impl World {
    pub(super) fn audit_landing(
        &mut self,
        node: NodeId,
        request: RequestId,
        job: JobId,
        (region, offset): (RegionId, u64),
    ) {
        let job = &self.jobs.all[job].job;
        let is_open = self.nodes[node].books.requests.contains_key(&request);
        require!(is_open, NoFreedBlockUsed, "bytes land after the final event of {job:?}");
        let is_inside = self.memory.lies_in(job.destination(), region, offset);
        require!(is_inside, NoFreedBlockUsed, "bytes land outside the blocks of {job:?}");
        let plot = &mut self.memory.plots[job.destination()];
        require!(plot.claims > 0, NoFreedBlockUsed, "bytes land in freed blocks for {job:?}");
        let is_latest = plot.attempt <= job.attempt;
        require!(is_latest, NoFreedBlockUsed, "bytes land on a later push than {job:?}");
        plot.attempt = job.attempt;
    }

    pub(super) fn audit_arrival(&self, job: JobId, layers: Range<u32>) {
        let job = &self.jobs.all[job].job;
        if !job.overlaps {
            self.audit_contents(job.destination(), job.story, &Part { layers, ..job.part.clone() });
        }
    }

    pub(super) fn audit_contents(&self, plot: PlotId, story: u32, part: &Part) {
        if let Some((found, due)) = self.memory.mismatch(plot, story, part) {
            let detail = format!("plot {plot} is reported as good, with {found:?} for {due:?}");
            Invariant::NoFreedBlockUsed.violate(detail);
        }
    }

    pub(super) fn audit_report(&mut self, node: NodeId, report: &Report) {
        let Report { request, outcome } = report;
        let Party { job, deadline, accepted, .. } = *self.party(node, request.id);
        self.audit_deadline(node, deadline, request);
        self.audit_success(outcome);
        if let Ok(receipt) = outcome {
            let Part { layers, tokens, heads } = self.jobs.all[job].job.part.clone();
            let bytes =
                (layers.len() * TENSORS as usize * tokens.len() * heads.len()) as u64 * CELL_BYTES;
            require!(accepted && receipt.bytes == bytes, OneFinalEvent, "{report:?} is unfounded");
            if request.is_incoming() {
                self.audit_arrival(job, layers);
            }
        }

        // The source of a pull is promised nothing by a failure.
        let in_doubt = outcome.as_ref().is_err_and(|error| {
            !request.is_incoming()
                && (!request.asked_here || error.kind() == ErrorKind::Unconfirmed)
        });
        let started = &mut self.jobs.all[job];
        started.arrived[usize::from(request.is_incoming())] =
            (!in_doubt).then_some(outcome.is_ok());
        if let [Some(source), Some(destination)] = started.arrived {
            require!(source == destination, OneFinalEvent, "the other end contradicts {report:?}");
        }
    }

    pub(super) fn audit_deadline(&self, node: NodeId, deadline: Instant, what: impl fmt::Debug) {
        let late = self.agenda.now() - deadline.max(self.nodes[node].thaw);
        require!(late <= LONGEST_STEP, Progress, "{what:?} of node {node} ends {late:?} late");
    }

    pub(super) fn audit_success<T: fmt::Debug>(&self, result: &Result<T>) {
        require!(!self.calm || result.is_ok(), Progress, "with no faults, {result:?}");
    }
}

/// Once nothing more will happen.
impl World {
    pub(super) fn audit_at_rest(&self) {
        (0..self.nodes.len()).for_each(|node| self.audit_node(node));
        let claimed = self.memory.plots.iter().position(|plot| plot.claims > 0);
        require!(claimed.is_none(), NoBlockLeaked, "plot {claimed:?} was never freed");
        let granted = self.grants.iter().filter(|grant| grant.valid).count();
        require!(granted == 0, NoBlockLeaked, "{granted} grants were never revoked");

        for (node, peer) in self.pairs() {
            let (is_up, link) =
                (self.is_up(node, peer), self.nodes[node].machine.link_info(id(peer)));
            let agree = is_up == self.is_up(peer, node) && (is_up || !self.calm);
            require!(agree, Progress, "node {node} is left with {link:?}");
            let knows_role = !is_up || link.is_ok_and(|link| link.role == Some(Role::Mix));
            require!(knows_role, Progress, "node {node} has missed the role of node {peer}");
        }
    }

    pub(super) fn audit_node(&self, node: NodeId) {
        let Node { machine, engine, books, .. } = &self.nodes[node];
        for (what, count) in [
            ("requests", books.requests.len()),
            ("leases", books.leases.len()),
            ("calls", books.calls.len()),
        ] {
            require!(count == 0, OneFinalEvent, "node {node} never ends {count} {what}");
        }
        let mut left = machine.leftovers();
        left.extend([("loans", engine.lent.len()), ("readers", engine.readers.len())]);
        left.retain(|&(_, count)| count > 0);
        require!(left.is_empty(), NoBlockLeaked, "node {node} is left with {left:?}");
    }

    pub(super) fn is_up(&self, node: NodeId, peer: NodeId) -> bool {
        let link = self.nodes[node].machine.link_info(id(peer));
        link.is_ok_and(|link| matches!(link.state, LinkState::Idle | LinkState::Serving))
    }
}

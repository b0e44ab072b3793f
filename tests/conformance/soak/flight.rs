//! One transfer, from the opening of its door to the judging of its bytes.
//!
//! Each end *concludes* as soon as the promises let it, and then fills its slot with [`Reused`]. So
//! a reused source that is delivered shows as a wrong byte, and a late byte spoils a slot at rest.

use hixl_exec::Result;

use super::crowd::{Crowd, Who};
use super::script::{DESTINATIONS, Door, Mishap, Move, SLOT};
use super::tally::Tally;
use crate::support::*;

pub(super) struct Flight {
    it: Move,
    /// The ends that have yet to conclude.
    open: Vec<Side>,
    /// Whether something beyond its own mishap may have made it fail.
    is_disturbed: bool,
    ticket: Vec<u8>,
    pending: Option<PendingId>,
    /// What the asker was told.
    outcome: Option<Result<Path>>,
    ending: Option<Ending>,
    was_announced: bool,
    /// The first wrong byte, if any, once the destination has concluded.
    arrived: Option<Option<(u64, u8)>>,
}

impl Flight {
    pub(super) fn launch(it: Move, crowd: &mut Crowd) -> Self {
        assert_at_rest(crowd.node(it.destination.who), Run::over(it.destination.slot()));
        crowd.node(it.source.who).fill_range(it.pattern, it.source.slot());
        let mut flight = Self {
            it,
            open: Side::BOTH.into(),
            is_disturbed: false,
            ticket: Vec::new(),
            pending: None,
            outcome: None,
            ending: None,
            was_announced: false,
            arrived: None,
        };
        let timeout = if let Mishap::Timeout(short) = flight.mishap() { short } else { PATIENCE };
        let started = match flight.it.door {
            Door::Lease => flight.start_request(crowd, timeout),
            _ => flight.start_transfer(crowd, timeout),
        };
        flight.outcome = started.err().map(Err);
        flight
    }

    fn start_request(&self, crowd: &Crowd, timeout: Duration) -> Result<()> {
        let Move { op, number, mishap, .. } = self.it;
        let (ours, theirs) = (self.it.asker(), self.it.asker().other());
        let (asker, owner) = (self.it.end(ours).who, self.it.end(theirs).who);
        crowd.link_clusters(asker, owner);
        let duration = if let Mishap::Expire(short) = mishap { short } else { 2 * PATIENCE };
        crowd.node(owner).lease(op, number, self.it.blocks(theirs), duration).unwrap();
        if mishap == Mishap::Release {
            crowd.node(asker).release(owner as u64, number, PATIENCE).unwrap();
        }
        crowd.node(asker).request(op, owner as u64, number, self.it.blocks(ours), timeout)
    }

    fn start_transfer(&mut self, crowd: &mut Crowd, timeout: Duration) -> Result<()> {
        let Move { op, number, door, priority, laps, .. } = self.it;
        let (ours, theirs) = (self.it.end(self.it.asker()), self.it.end(self.it.asker().other()));
        let peer = crowd.peer(ours.who, theirs.who);
        let (asker, owner) = (crowd.node(ours.who), crowd.node(theirs.who));
        let (remote, start) = match door {
            Door::View => {
                owner.view(&number.to_string(), theirs.slot(), Access::READ_WRITE).unwrap();
                (asker.look_up(peer, &number.to_string(), PATIENCE).unwrap(), 0)
            }
            Door::Grant => {
                self.ticket = owner.grant(vec![theirs.slot()], Access::READ_WRITE).unwrap();
                (asker.redeem(peer, &self.ticket, PATIENCE).unwrap(), theirs.start)
            }
            _ => (asker.look_up(peer, KV, PATIENCE).unwrap(), theirs.start),
        };
        let (once, notification) = match op {
            Op::Read => (self.it.runs(start, ours.start), None),
            Op::Write => (self.it.runs(ours.start, start), Some(number.to_le_bytes().into())),
        };
        let runs = [once[..(once.len() - 1).max(1)].repeat(laps - 1), once].concat();
        let local = KV.into();
        let transfer = Transfer { op, peer, local, remote, runs, timeout, priority, notification };
        let started = asker.start(transfer);
        asker.drop_remote(remote);
        started.map(|pending| self.pending = Some(pending))
    }

    pub(super) fn mishap(&self) -> Mishap {
        self.it.mishap
    }

    pub(super) fn side_of(&self, who: Who) -> Option<Side> {
        Side::BOTH.into_iter().find(|&side| self.it.end(side).who == who)
    }

    pub(super) fn disturb(&mut self) {
        self.is_disturbed = true;
    }

    /// `who` is dead, and so has nothing to conclude.
    pub(super) fn bereave(&mut self, who: Who) {
        if let Some(dead) = self.side_of(who) {
            self.disturb();
            self.open.retain(|&side| side != dead);
        }
    }

    /// Concludes one end with no help from the other.
    pub(super) fn give_up(&mut self, side: Side, crowd: &mut Crowd) {
        self.disturb();
        self.conclude(side, !matches!(self.mishap(), Mishap::Timeout(_)), crowd);
    }

    pub(super) fn conclude_both(&mut self, crowd: &mut Crowd) {
        let first = match self.mishap() {
            Mishap::Revoke | Mishap::Expire(_) => self.it.asker().other(),
            _ => self.it.asker(),
        };
        for side in [first, first.other()] {
            self.conclude(side, self.mishap() == Mishap::Cancel, crowd);
        }
    }

    fn conclude(&mut self, side: Side, cancels: bool, crowd: &mut Crowd) {
        if !self.open.contains(&side) {
            return;
        }
        self.open.retain(|&open| open != side);
        let end = self.it.end(side);
        if side == self.it.asker() {
            self.await_outcome(crowd.node(end.who), cancels);
        } else if self.it.door == Door::Region {
            // The asker may still be reading, and has every right to.
            return;
        } else {
            self.shut_door(end.who, crowd);
        }
        if side == Side::Destination {
            self.inspect(crowd.node(end.who));
        }
        crowd.node(end.who).fill_range(Reused, end.slot());
    }

    fn await_outcome(&mut self, asker: &Node, cancels: bool) {
        let number = self.it.number;
        self.outcome.get_or_insert_with(|| match self.pending {
            Some(pending) => {
                cancels.then(|| asker.cancel(pending));
                asker.wait(pending).map(|receipt| receipt.path)
            }
            None => {
                cancels.then(|| asker.cancel_request(number));
                asker.wait_for_request(number)
            }
        });
    }

    fn shut_door(&mut self, who: Who, crowd: &mut Crowd) {
        let (Move { number, door, op, mishap, .. }, owner) = (&self.it, crowd.node(who));
        let is_done = matches!(self.outcome, Some(Ok(_)));
        match door {
            Door::Lease => {
                let ends_by_itself = match mishap {
                    Mishap::Expire(_) | Mishap::Release => true,
                    // The owner's side may time out before it hears that the pull is done.
                    Mishap::Timeout(_) if *op == Op::Read => false,
                    _ => is_done && !self.is_disturbed,
                };
                let has_ended = || owner.lease_ends_within(*number, PATIENCE);
                assert!(!ends_by_itself || has_ended(), "the lease hangs: {:?}", self.it);
                self.ending = Some(owner.end_lease(*number));
                return;
            }
            Door::Grant => owner.revoke_ticket(&self.ticket),
            _ => owner.close(&number.to_string()),
        }
        if *op == Op::Write {
            eventually("a write that is done is announced", || {
                self.was_announced = crowd.is_notified(who, *number);
                self.was_announced || !is_done
            });
        }
    }

    fn inspect(&mut self, destination: &Node) {
        let Move { source, destination: slot, pattern, .. } = self.it;
        let runs = self.it.runs(source.start, slot.start);
        let gaps = layout::gaps(&runs, slot.slot().end).into_iter();
        let gaps = gaps.map(|gap| Run::over(gap.to.max(slot.start)..gap.to + gap.len));
        let stray = destination.mismatch(Reused, gaps.collect());
        assert_eq!(stray, None, "a byte landed between the pieces of {:?}", self.it);
        self.arrived = Some(destination.mismatch(pattern, runs));
    }

    pub(super) fn finish(mut self, crowd: &mut Crowd, tally: &mut Tally) {
        self.conclude_both(crowd);
        let Self { it, outcome, ending, arrived, .. } = self;
        let is_done = matches!(outcome, Some(Ok(_)));
        if is_done || self.was_announced || ending == Some(Ending::Filled) {
            assert_eq!(arrived.flatten(), None, "a wrong byte was reported done, in {it:?}");
        }
        let has_excuse = self.is_disturbed || it.mishap != Mishap::None;
        assert!(is_done || has_excuse, "{it:?} failed for no reason: {outcome:?}");
        assert!(!is_done || it.mishap != Mishap::Release, "{it:?} outlived its release");
        // What a killed process was told, or was sent, is beyond checking.
        tally.record(&it, outcome.filter(|it| it.is_err() || arrived.is_some()), ending);
    }
}

/// All of the node's transfers must have concluded.
pub(super) fn assert_no_late_bytes(node: &Node) {
    assert_at_rest(node, Run::over(DESTINATIONS.start * SLOT..DESTINATIONS.end * SLOT));
}

fn assert_at_rest(node: &Node, slots: Run) {
    let late = node.mismatch(Reused, vec![slots]);
    assert_eq!(late, None, "a late byte has landed at {}", node.address());
}

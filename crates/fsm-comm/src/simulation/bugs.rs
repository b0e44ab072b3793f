//! Bugs that are planted to show that the audit finds them. Each tampers with the machine's state,
//! inputs or actions from outside, so the code that ships knows nothing of them.

use super::memory::RegionId;
use super::world::{NodeId, World};
use super::{Invariant, SEEDS, run};
use crate::machine::{Action, LinkId};
use crate::wire::Body;
use crate::{Event, LinkState};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Bug {
    LeaseIgnoresItsReaders,
    LeaseIgnoresItsWriters,
    StopDoesNotRevoke,
    FinishesBeforeStopping,
    PushOvertakesAFailedOne,
    HoldIsNotReleased,
    LossForgetsRequests,
    LossForgetsQuestions,
    FinishesTwice,
    LeaseEndsTwice,
    ErrorIsForGood,
    HangsUpInSilence,
}

impl World {
    /// What the driver is given in place of an `action`.
    pub(super) fn tamper(
        &mut self,
        node: NodeId,
        action: Action<RegionId>,
    ) -> Option<Action<RegionId>> {
        let Some(bug) = self.bug else { return Some(action) };
        match (bug, &action) {
            (Bug::LeaseIgnoresItsReaders, &Action::Lend(request, ..))
            | (Bug::LeaseIgnoresItsWriters, &Action::Open(request, _)) => {
                self.machine(node).detach_from_lease(request);
            }
            (Bug::StopDoesNotRevoke, Action::Stop(request)) => {
                self.nodes[node].engine.lent.remove(request);
            }
            (Bug::FinishesBeforeStopping, &Action::Stop(request))
                if self.nodes[node].engine.is_reading(request) =>
            {
                self.machine(node).stopped(request, None);
                return None;
            }
            (Bug::HoldIsNotReleased, &Action::Stop(request)) if self.one_in(50) => {
                self.machine(node).forget_hold(request);
            }
            (Bug::FinishesTwice, Action::Emit(event @ Event::Finished(report)))
                if report.outcome.is_err() =>
            {
                self.carry_out(node, Action::Emit(event.clone()));
            }
            (Bug::LeaseEndsTwice, Action::LeaseEnded(lease, report)) => {
                self.carry_out(node, Action::LeaseEnded(*lease, report.clone()));
            }
            (Bug::HangsUpInSilence, Action::Disconnect(_)) => return None,
            _ => {}
        }
        Some(action)
    }

    pub(super) fn tamper_before_loss(&mut self, node: NodeId, link: LinkId) {
        match self.bug {
            Some(Bug::LossForgetsRequests) => self.machine(node).forget_requests_on(link),
            Some(Bug::LossForgetsQuestions) => self.machine(node).forget_questions(),
            _ => {}
        }
    }

    /// Gives a message to the machine.
    pub(super) fn hand_over(&mut self, node: NodeId, link: LinkId, body: &Body, bytes: &[u8]) {
        let machine = &mut self.nodes[node].machine;
        match (self.bug, body) {
            (Some(Bug::PushOvertakesAFailedOne), Body::Request(_)) => {
                machine.receive_heedless_of_failures(link, bytes);
            }
            (Some(Bug::ErrorIsForGood), Body::Hello(card))
                if let Ok(old) = machine.link_info(card.id)
                    && let (LinkState::Error, Some(error)) = (old.state, old.error.clone()) =>
            {
                machine.lost(link, error);
            }
            _ => machine.received(link, bytes),
        }
    }
}

/// Some seed must fail with the `bug`, on this `invariant` and with these `words`. Others may
/// meet another of its effects first.
fn is_caught(bug: Bug, invariant: Invariant, words: &str) {
    let caught = (0..SEEDS).find_map(|seed| {
        let violation = run(seed, Some(bug), false).err()??;
        (violation.invariant == invariant && violation.detail.contains(words)).then_some(seed)
    });
    println!("{bug:?} is caught by seed {}", caught.expect("a seed that finds the bug"));
}

macro_rules! caught {
    ($($test:ident: $bug:ident, $invariant:ident, $words:literal;)+) => {$(
        #[test]
        fn $test() {
            is_caught(Bug::$bug, Invariant::$invariant, $words);
        }
    )+};
}

caught! {
    an_offer_that_ends_under_its_readers_has_freed_blocks_read:
        LeaseIgnoresItsReaders, NoFreedBlockUsed, "is reported as good";
    a_reservation_that_ends_under_its_writers_has_freed_blocks_written:
        LeaseIgnoresItsWriters, NoFreedBlockUsed, "land in freed blocks";
    a_stop_that_does_not_revoke_has_freed_blocks_read:
        StopDoesNotRevoke, NoFreedBlockUsed, "is reported as good";
    a_final_event_before_the_stop_has_freed_blocks_written:
        FinishesBeforeStopping, NoFreedBlockUsed, "after the final event";
    a_push_accepted_while_a_failed_one_reads_is_overwritten:
        PushOvertakesAFailedOne, NoFreedBlockUsed, "on a later push";
    a_hold_that_is_not_released_leaks_blocks:
        HoldIsNotReleased, NoBlockLeaked, "held blocks";
    a_lost_link_that_forgets_its_requests_owes_final_events:
        LossForgetsRequests, OneFinalEvent, "requests";
    a_lost_link_that_forgets_its_questions_owes_replies:
        LossForgetsQuestions, OneFinalEvent, "calls";
    a_request_that_fails_twice_has_two_final_events:
        FinishesTwice, OneFinalEvent, "which has ended";
    a_lease_that_ends_twice_has_two_final_events:
        LeaseEndsTwice, OneFinalEvent, "which has ended";
    an_error_state_that_is_for_good_stops_progress:
        ErrorIsForGood, Progress, "with no faults";
    a_link_that_is_dropped_but_not_closed_stops_progress:
        HangsUpInSilence, Progress, "is left with";
}

//! Memory whose owner takes it back from under a transfer.

use std::thread;

use super::assert_nothing_lands;
use crate::support::*;

const VIEW: &str = "view";

/// What a transfer reaches one side's memory through.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Door {
    Region,
    View,
    Grant,
}

impl Door {
    /// A new pair for each kind of transfer and each door that `side` can have in it.
    fn each(route: Route, side: Side) -> impl Iterator<Item = (Pair, Self)> {
        let doors = [Self::Region, Self::View, Self::Grant];
        let all = doors.into_iter().flat_map(|door| [(Op::Read, door), (Op::Write, door)]);
        // An initiator needs no grant on its own memory.
        all.filter(move |&(op, door)| door != Self::Grant || side != Side::making(op))
            .inspect(|(_, door)| println!("through a {door:?}"))
            .map(move |(op, door)| (Pair::new(route, op), door))
    }

    /// Opens this door at `side`, and gives a transfer of `runs` through it.
    fn open(self, pair: &Pair, side: Side, runs: &[Run]) -> Transfer {
        let transfer = pair.announced(runs);
        match self {
            Self::Region => Transfer { remote: pair.look_up(KV), ..transfer },
            Self::Grant => Transfer { remote: pair.grant_all(), ..transfer },
            Self::View => {
                pair.node(side).view(VIEW, 0..SIZE, Access::READ_WRITE).unwrap();
                if side == pair.initiating_side() {
                    Transfer { local: VIEW.into(), ..transfer }
                } else {
                    Transfer { remote: pair.look_up(VIEW), ..transfer }
                }
            }
        }
    }

    fn shut(self, owner: &Node) {
        match self {
            Self::Region => owner.recycle(),
            Self::View => owner.close(VIEW),
            Self::Grant => owner.revoke(),
        }
    }
}

#[apply(on_every_path)]
fn a_destination_that_is_closed_in_flight_takes_nothing_more(route: Route) {
    for (pair, door) in Door::each(route, Side::Destination) {
        for source_is_frozen in [false, true] {
            let pending = pair.launch(door.open(&pair, Side::Destination, &layout::endless()));
            if source_is_frozen {
                pair.source.freeze();
            }
            door.shut(&pair.destination);
            assert_nothing_lands(&pair, || {
                pair.source.resume();
                pair.wait(pending).fails_with(ErrorKind::Revoked);
            });
            pair.target().assert_not_notified();
        }
    }
}

#[apply(on_every_path)]
fn a_source_that_is_closed_in_flight_fails_the_transfer(route: Route) {
    for (pair, door) in Door::each(route, Side::Source) {
        for destination_is_frozen in [false, true] {
            pair.source.fill(Sent);
            let pending = pair.launch(door.open(&pair, Side::Source, &layout::endless()));
            if destination_is_frozen {
                pair.destination.freeze();
            }
            door.shut(&pair.source);
            pair.source.fill(Reused);
            pair.destination.resume();

            let kinds = [ErrorKind::Revoked, pair.unanswered(ErrorKind::Revoked)];
            pair.wait(pending).fails_with_any(&kinds);
            pair.settle();
            pair.target().assert_not_notified();
        }
    }
}

/// The reader spends nearly all its time copying, so most freezes catch it with part of its last
/// chunk still to take from a source that is about to be reused.
#[apply(on_every_path_and_tls)]
fn a_lease_that_ends_in_the_middle_of_a_copy_is_not_delivered(route: Route) {
    let pair = Pair::new(route, Op::Read);
    let slots = [0, 1].map(|slot| Run { from: 0, to: slot * MIB, len: 512 * KIB });
    let (mut rounds_with_a_good_read, mut head_start) = (0, Duration::from_millis(3));
    eventually("enough leases have ended under their reader", || {
        pair.source.fill_range(Sent, 0..MIB);
        let remote = pair.grant_all();
        let reads = slots.map(|slot| Transfer { remote, ..pair.transfer(&[slot]) });
        let (done, refusal) = thread::scope(|scope| {
            let reader = scope.spawn(|| pair.destination.run_until_failure(reads.into()));
            thread::sleep(head_start);
            pair.destination.freeze();
            pair.source.revoke();
            pair.source.fill_range(Reused, 0..MIB);
            pair.destination.resume();
            reader.join().unwrap()
        });
        assert_eq!(refusal.kind(), ErrorKind::Revoked, "{refusal}");
        if let Some(last_good) = done.checked_sub(1) {
            pair.destination.assert_has(Sent, &[slots[last_good % 2]]);
            rounds_with_a_good_read += 1;
        } else {
            // A fabric may have to connect again first.
            head_start += head_start / 4;
        }
        rounds_with_a_good_read == 20
    });
}

/// One of these lengths fills the pipe in the middle of its last chunk. Long messages hold up
/// the word that the lease has ended, so only the chunk itself can tell the reader.
#[apply(on_every_path)]
fn a_lease_that_ends_with_its_last_chunk_half_sent_is_not_delivered(route: Route) {
    for len in (256 * KIB..=2 * MIB).step_by(256 * KIB as usize) {
        let pair = Pair::new(route, Op::Read);
        let (runs, to_reader) = ([Run::over(0..len)], pair.source.peers()[0]);
        let remote = pair.grant_all();
        pair.source.freeze();
        let read = pair.start(Transfer { remote, ..pair.transfer(&runs) });
        pair.destination.freeze();
        pair.source.resume();
        linger();

        for _ in 0..3 {
            pair.source.send(to_reader, &vec![0; MIB as usize], PATIENCE).unwrap();
        }
        pair.source.revoke();
        pair.source.fill(Reused);
        pair.destination.resume();
        match pair.wait(read) {
            Err(error) => assert_eq!(error.kind(), ErrorKind::Revoked, "{error}"),
            done => pair.assert_done(done, Sent, &runs),
        }
    }
}

//! A request is checked against both ends' registrations before a byte moves. The error has a kind
//! and the numbers, and the link lives on.

use hixl_exec::Error;

use crate::support::*;

/// Asserts that `transfer` is refused, blocking or not, and that it leaves no trace.
#[track_caller]
fn refused(pair: &Pair, transfer: Transfer, kind: ErrorKind) -> Error {
    let transfer = Transfer { notification: Some(b"refused".into()), ..transfer };
    let started = pair.initiator().start(transfer.clone());
    started.and_then(|pending| pair.wait(pending)).fails_with(kind);
    let error = pair.run(transfer).fails_with(kind);

    pair.look_up(KV);
    pair.destination.assert_has(Blank, &layout::whole());
    pair.target().assert_not_notified();
    error
}

#[apply(on_every_path)]
fn a_bad_range_on_either_side_moves_no_byte(route: Route) {
    let bad_ranges = [(SIZE - 2048, 4096), (SIZE, 1), (SIZE + 1, 0), (u64::MAX - 1, 4)];
    for pair in Pair::both_ways(route) {
        for (offset, len) in bad_ranges {
            for bad in [Run { from: offset, to: 0, len }, Run { from: 0, to: offset, len }] {
                // The bad piece comes last, after one frame's worth or many of good ones.
                for good in [layout::small(), layout::scattered(8000, 1000, KIB)] {
                    let transfer = pair.transfer(&[good, vec![bad]].concat());
                    let error = refused(&pair, transfer, ErrorKind::OutOfBounds);
                    error.naming(format!("{len} bytes at offset {offset}")).naming(SIZE);
                }
            }
        }
        pair.assert_works();
    }
}

#[apply(on_every_path)]
fn a_view_or_a_grant_gives_its_own_ranges_only(route: Route) {
    for pair in Pair::both_ways(route) {
        let granted = pair.grant(&[0..MIB, 2 * MIB..3 * MIB], Access::READ_WRITE);
        pair.target().view("view", 2 * MIB..3 * MIB, Access::READ_WRITE).unwrap();
        let view = pair.look_up("view");
        for remote in [granted, view] {
            for bad in [MIB - 1..MIB + 1, 0..3 * MIB] {
                let transfer = Transfer { remote, ..pair.transfer(&[Run::over(bad)]) };
                refused(&pair, transfer, ErrorKind::OutOfBounds);
            }
        }

        let inside = [Run::over(0..MIB), Run::over(2 * MIB..3 * MIB)];
        let result = pair.run(Transfer { remote: granted, ..pair.transfer(&inside) });
        pair.assert_done(result, Sent, &inside);

        let result = pair.run(Transfer { remote: view, ..pair.transfer(&inside[..1]) });
        let (from, to) = if pair.op == Op::Read { (2 * MIB, 0) } else { (0, 2 * MIB) };
        pair.assert_done(result, Sent, &[Run { from, to, len: MIB }]);
    }
}

#[apply(on_every_path)]
fn access_that_the_owner_withholds_moves_no_byte(route: Route) {
    for pair in Pair::both_ways(route) {
        let needed = if pair.op == Op::Read { Access::READ } else { Access::WRITE };
        for (name, access) in [("private", Access::empty()), ("opposite", needed.complement())] {
            pair.target().view(name, 0..SIZE, access).unwrap();
            for remote in [pair.look_up(name), pair.grant(&[0..MIB, MIB..SIZE], access)] {
                for runs in [vec![], layout::small(), layout::large()] {
                    let transfer = Transfer { remote, ..pair.transfer(&runs) };
                    refused(&pair, transfer, ErrorKind::PermissionDenied);
                }
            }
        }

        // What an owner withholds from peers, it may still do itself.
        pair.initiator().view("own", 0..SIZE, Access::empty()).unwrap();
        pair.target().view("enough", 0..SIZE, needed).unwrap();
        let (local, remote, runs) = ("own".into(), pair.look_up("enough"), layout::large());
        pair.assert_done(pair.run(Transfer { local, remote, ..pair.transfer(&runs) }), Sent, &runs);
    }
}

/// The initiator cannot know of these, so the refusal has to come from the target.
#[apply(on_every_path)]
fn a_closed_region_or_a_revoked_grant_moves_no_byte(route: Route) {
    for pair in Pair::both_ways(route) {
        pair.target().view("view", 0..SIZE, Access::READ_WRITE).unwrap();
        let gone = [pair.look_up("view"), pair.grant_all()];
        pair.target().close("view");
        pair.target().revoke();
        for remote in gone {
            for runs in [layout::small(), layout::large(), layout::scattered(8000, 1000, KIB)] {
                refused(&pair, Transfer { remote, ..pair.transfer(&runs) }, ErrorKind::Revoked);
            }
        }
        pair.assert_works();
    }
}

#[apply(on_every_path)]
fn an_unknown_name_or_a_damaged_ticket_is_refused(route: Route) {
    let pair = Pair::new(route, Op::Read);
    let unknown = pair.destination.look_up(pair.peer, "kv-cache", PATIENCE);
    unknown.fails_with(ErrorKind::NotFound).naming("\"kv-cache\"").naming("\"kv\"");

    let ticket = pair.source.grant(vec![0..KIB, MIB..SIZE], Access::READ).unwrap();
    for len in 0..ticket.len() {
        pair.destination.redeem(pair.peer, &ticket[..len], PATIENCE).unwrap_err();
    }
    pair.assert_works();
}

#[apply(on_every_path)]
fn a_refusal_does_not_disturb_the_transfers_around_it(route: Route) {
    for pair in Pair::both_ways(route) {
        let (revoked, runs) = (pair.grant_all(), layout::large());
        pair.target().revoke();
        pair.target().freeze();
        let start = |remote| pair.start(Transfer { remote, ..pair.transfer(&runs) });
        let [before, bad, after] = [pair.remote, revoked, pair.remote].map(start);
        pair.target().resume();

        pair.wait(bad).fails_with(ErrorKind::Revoked);
        pair.assert_done(pair.wait(before), Sent, &runs);
        pair.assert_done(pair.wait(after), Sent, &runs);
    }
}

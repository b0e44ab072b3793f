//! A notification comes after its data, at most once, and exactly once if the transfer is done.
//! The destination's owner decides the outcome.

use crate::support::*;

#[apply(on_every_path_and_tls)]
fn every_byte_is_in_its_place_and_no_other_is_touched(route: Route) {
    let layouts = [
        vec![Run { from: 1, to: SIZE - 1, len: 1 }],
        layout::small(),
        layout::scattered(1, 16 * KIB + 1, 0),
        layout::scattered(3, 100 * KIB, MIB + 3),
        layout::scattered(20_000, 61, 400),
        layout::large(),
        vec![Run { from: 3, to: 5, len: SIZE - 7 }],
    ];
    for pair in Pair::both_ways(route) {
        for runs in &layouts {
            let check = |result| {
                pair.assert_done(result, Sent, runs);
                pair.destination.assert_has(Blank, &layout::gaps(runs, SIZE));
                pair.destination.fill(Blank);
            };
            check(pair.run(pair.transfer(runs)));
            let urgent = Transfer { priority: Priority::Urgent, ..pair.transfer(runs) };
            check(pair.wait(pair.start(urgent)));
        }
        pair.source.assert_has(Sent, &layout::whole());
    }
}

#[apply(on_every_path)]
fn a_notification_comes_after_its_data(route: Route) {
    for pair in Pair::both_ways(route) {
        for runs in [layout::small(), layout::with_detour(32)] {
            pair.source.fill(Sent);
            pair.destination.fill(Blank);
            let pending = pair.start(pair.announced(&runs));
            assert_eq!(pair.target().notifications(PATIENCE), [b"done"]);

            pair.destination.assert_has(Sent, &runs[runs.len() - 1..]);
            pair.source.fill(Reused);
            pair.assert_done(pair.wait(pending), Sent, &runs);
        }
    }
}

#[apply(on_every_path)]
fn a_transfer_that_is_done_has_notified_exactly_once(route: Route) {
    let layouts = [vec![], vec![Run::over(SIZE..SIZE)], layout::small(), layout::large()];
    for pair in Pair::both_ways(route) {
        let mut expected = Vec::new();
        let start = |(tag, runs): (u8, &Vec<Run>)| {
            // The first payload is empty.
            let payload = expected.push_mut(vec![tag; tag.into()]).clone();
            pair.start(Transfer { notification: Some(payload), ..pair.transfer(runs) })
        };
        let transfers: Vec<_> = (0..40).zip(layouts.iter().cycle()).map(start).collect();
        for pending in transfers {
            pair.wait(pending).unwrap();
        }

        let mut notifications = pair.target().notifications(Duration::ZERO);
        notifications.sort();
        assert_eq!(notifications, expected);
        pair.settle();
        pair.target().assert_not_notified();
        pair.initiator().assert_not_notified();
    }
}

#[apply(on_every_path)]
fn a_failed_transfer_notifies_nobody(route: Route) {
    for pair in Pair::both_ways(route) {
        let refused = pair.announced(&[Run::over(0..SIZE + 1)]);
        pair.run(refused).fails_with(ErrorKind::OutOfBounds);

        let cancelled = pair.launch(pair.announced(&layout::endless()));
        pair.initiator().cancel(cancelled);
        pair.wait(cancelled).unwrap_err();

        let cut_off = pair.launch(pair.announced(&layout::endless()));
        pair.target().close(KV);
        pair.wait(cut_off).fails_with(ErrorKind::Revoked);

        for runs in [vec![], layout::small(), layout::large()] {
            pair.run(pair.announced(&runs)).fails_with(ErrorKind::Revoked);
        }
        pair.settle();
        pair.target().assert_not_notified();
    }
}

#[apply(on_every_path)]
fn a_transfer_waits_for_a_frozen_target_to_be_notified(route: Route) {
    for pair in Pair::both_ways(route) {
        for runs in layout::small_and_large() {
            pair.destination.fill(Blank);
            pair.target().freeze();
            let pending = pair.start(pair.announced(&runs));
            linger();
            assert!(!pair.initiator().is_finished(pending));

            pair.target().resume();
            pair.assert_done(pair.wait(pending), Sent, &runs);
            assert_eq!(pair.target().notifications(Duration::ZERO), [b"done"]);
        }
    }
}

#[apply(on_every_path)]
fn a_transfer_outlasts_a_freeze_in_its_middle(route: Route) {
    for pair in Pair::both_ways(route) {
        for side in Side::BOTH {
            retry_until("the freeze came in the middle", |attempt| {
                let runs = layout::with_detour(32 << attempt);
                let last = runs[runs.len() - 1..].to_vec();
                let is_unfinished = || pair.destination.mismatch(Sent, last.clone()).is_some();
                let pending = pair.launch(pair.announced(&runs));

                // A frozen destination cannot be asked, but nothing lands in it either.
                pair.node(side).freeze();
                let source_froze_in_time = side == Side::Source && is_unfinished();
                linger();
                pair.node(side).resume();
                let froze_in_time = source_froze_in_time || is_unfinished();

                pair.assert_done(pair.wait(pending), Sent, &runs);
                assert_eq!(pair.target().notifications(Duration::ZERO), [b"done"]);
                froze_in_time
            });
        }
    }
}

#[apply(on_every_path_and_tls)]
fn an_unconfirmed_write_completes_with_its_original_bytes_or_not_at_all(route: Route) {
    for runs in layout::small_and_large() {
        for loses_its_link in [false, true] {
            let pair = Pair::new(route, Op::Write);
            pair.destination.freeze();
            let result = if loses_its_link {
                let pending = pair.start(pair.announced(&runs));
                pair.source.disconnect(pair.peer, BRIEF).fails_with(ErrorKind::Timeout);
                pair.wait(pending)
            } else {
                pair.run(Transfer { timeout: BRIEF, ..pair.announced(&runs) })
            };
            result.fails_with(ErrorKind::Unconfirmed);

            pair.source.fill(Reused);
            pair.destination.resume();
            pair.settle();
            match &pair.destination.notifications(Duration::ZERO)[..] {
                [] => {}
                [_] => pair.destination.assert_has(Sent, &runs),
                many => panic!("one write gave {} notifications", many.len()),
            }
            assert!(!pair.destination.contains(Reused));
        }
    }
}

#[apply(on_every_path)]
fn revoking_its_grant_keeps_an_unconfirmed_write_out(route: Route) {
    let pair = Pair::new(route, Op::Write);
    let remote = pair.grant_all();
    let pending = pair.launch(Transfer { remote, ..pair.announced(&layout::endless()) });
    pair.destination.freeze();
    pair.source.cancel(pending);
    pair.wait(pending).fails_with(ErrorKind::Unconfirmed);
    pair.source.freeze();
    pair.destination.resume();

    pair.destination.revoke();
    pair.destination.fill(Reused);
    pair.source.resume();
    pair.settle();
    pair.destination.assert_has(Reused, &layout::whole());
    pair.destination.assert_not_notified();
}

//! Transfers that time out, are cancelled, or lose their peer.

use super::assert_nothing_lands;
use crate::support::*;

#[apply(on_every_path)]
fn a_read_that_is_ended_in_flight_lands_nothing_more(route: Route) {
    let endings: [fn(&Pair, PendingId); 4] = [
        |pair, read| {
            pair.destination.cancel(read);
            pair.wait(read).fails_with(ErrorKind::Cancelled);
        },
        |pair, read| pair.destination.abandon(read),
        |pair, read| {
            // A frozen source cannot answer the goodbye.
            let _ = pair.destination.disconnect(pair.peer, BRIEF);
            pair.wait(read).fails_with(ErrorKind::Disconnected);
        },
        |pair, read| {
            pair.source.resume();
            pair.destination.close_engine();
            pair.wait(read).fails_with(ErrorKind::Disconnected);
        },
    ];
    for end in endings {
        for source_is_frozen in [false, true] {
            let pair = Pair::new(route, Op::Read);
            let read = pair.launch(pair.transfer(&layout::endless()));
            if source_is_frozen {
                pair.source.freeze();
            }
            end(&pair, read);
            assert_nothing_lands(&pair, || pair.source.resume());
        }
    }
}

#[apply(on_every_path_and_tls)]
fn a_write_that_is_known_to_be_cancelled_lands_nothing_more(route: Route) {
    let pair = Pair::new(route, Op::Write);
    retry_until("the target answered in time", |_| {
        let write = pair.launch(pair.transfer(&layout::endless()));
        pair.source.cancel(write);
        let kinds = [ErrorKind::Cancelled, ErrorKind::Unconfirmed];
        let is_known = pair.wait(write).fails_with_any(&kinds).kind() == ErrorKind::Cancelled;
        if is_known {
            assert_nothing_lands(&pair, || pair.settle());
        }
        is_known
    });
    pair.assert_works();
}

/// A direct path needs nothing of the source's owner, so there such a read is simply done.
#[apply(on_every_path_and_tls)]
fn a_read_from_a_frozen_source_is_not_answered_after_its_timeout(route: Route) {
    let pair = Pair::new(route, Op::Read);
    for runs in layout::small_and_large() {
        pair.source.freeze();
        match pair.run(Transfer { timeout: BRIEF, ..pair.transfer(&runs) }) {
            Err(error) => assert_eq!(error.kind(), ErrorKind::Timeout, "{error}"),
            done => pair.assert_done(done, Sent, &runs),
        }
        assert_nothing_lands(&pair, || {
            pair.source.resume();
            pair.settle();
        });
    }
    pair.assert_works();
}

#[apply(on_every_path_and_tls)]
fn a_source_that_is_killed_in_flight_lands_nothing_more(route: Route) {
    for mut pair in Pair::both_ways(route) {
        let pending = pair.launch(pair.announced(&layout::endless()));
        // This leaves the pipes full of the dead source's bytes.
        pair.destination.freeze();
        linger();
        pair.source.kill();
        pair.destination.resume();
        match pair.op {
            Op::Read => drop(pair.wait(pending).fails_with(ErrorKind::Disconnected)),
            Op::Write => pair.destination.recycle(),
        }
        assert_nothing_lands(&pair, || ());
        pair.destination.assert_not_notified();
    }
}

#[apply(on_every_path)]
fn a_whole_cache_is_safe_to_reuse_after_a_timeout(route: Route) {
    let _turn = turn_with_memory();
    let (runs, whole) = (layout::r1(), [Run::over(0..layout::R1_SIZE)]);
    let [source, destination] =
        [(); 2].map(|()| stocked(bare_node(&settings(route)), large_backing(route), whole[0].len));

    let pair = Pair::of(route, Op::Write, source, destination);
    pair.destination.freeze();
    let late_write = Transfer { timeout: BRIEF, ..pair.transfer(&runs) };
    pair.run(late_write).fails_with(ErrorKind::Unconfirmed);
    pair.source.fill(Reused);
    pair.destination.resume();
    pair.settle();
    assert!(!pair.destination.contains(Reused));

    let pair = pair.turned();
    pair.source.fill(Sent);
    pair.source.freeze();
    // A direct path goes on without the source's owner, so it is given too much to finish.
    let late_read = Transfer { timeout: BRIEF, ..pair.transfer(&runs.repeat(64)) };
    pair.run(late_read).fails_with(ErrorKind::Timeout);
    pair.destination.fill(Reused);
    pair.source.resume();
    pair.settle();
    pair.destination.assert_has(Reused, &whole);

    pair.assert_done(pair.run(pair.transfer(&runs)), Sent, &runs);
}

//! A failed write never lands on top of a later write from the same peer.

use crate::support::*;

#[apply(on_every_path)]
fn on_the_same_link(route: Route) {
    for_each_failed_write(route, |pair, _| overwrite(pair, pair.peer));
}

#[apply(on_every_path)]
fn on_a_second_link(route: Route) {
    for_each_failed_write(route, |pair, spare| overwrite(pair, spare));
}

#[apply(on_every_path)]
fn on_a_second_link_once_the_first_is_lost(route: Route) {
    for_each_failed_write(route, |pair, spare| {
        pair.source.disconnect(pair.peer, Duration::ZERO).fails_with(ErrorKind::Timeout);
        overwrite(pair, spare);
    });
}

#[apply(on_every_path)]
fn after_a_reconnect(route: Route) {
    for_each_failed_write(route, |pair, _| {
        pair.source.disconnect(pair.peer, Duration::ZERO).fails_with(ErrorKind::Timeout);
        pair.destination.resume();
        pair.relink();
        overwrite(pair, pair.peer);
    });
}

/// Calls `then` with a frozen destination that has a failed write on its way, and a spare link.
fn for_each_failed_write(route: Route, then: fn(&mut Pair, PeerId)) {
    let failures: [fn(&Pair); 3] = [
        |pair| time_out(pair, &layout::small()),
        |pair| time_out(pair, &layout::large()),
        cancel_in_flight,
    ];
    for fail in failures {
        let mut pair = Pair::new(route, Op::Write);
        let spare = pair.peer;
        pair.relink();
        fail(&pair);
        then(&mut pair, spare);
    }
}

fn time_out(pair: &Pair, runs: &[Run]) {
    pair.destination.freeze();
    // With these ahead of it, the target comes to the write after whatever another link has.
    // They are many, to take it a while, and short, to leave the write room in the pipe.
    for _ in 0..2000 {
        pair.source.send(pair.peer, &[0; 64], PATIENCE).unwrap();
    }
    pair.run(Transfer { timeout: BRIEF, ..pair.transfer(runs) }).fails_with(ErrorKind::Unconfirmed);
}

fn cancel_in_flight(pair: &Pair) {
    let write = pair.launch(pair.transfer(&layout::endless()));
    pair.destination.freeze();
    pair.source.cancel(write);
    pair.wait(write).fails_with(ErrorKind::Unconfirmed);
}

/// Writes small pieces, which land at once, all over the destination, and asserts that they stay.
fn overwrite(pair: &Pair, peer: PeerId) {
    let runs = layout::scattered(128, 100, SIZE / 128);
    pair.source.fill(Later);
    let write = pair.start(Transfer { peer, ..pair.transfer(&runs) });
    pair.destination.resume();
    let result = pair.wait(write);
    pair.settle();
    pair.assert_done(result, Later, &runs);
}

//! A peer that exits is noticed within a second, and a silent one by heartbeat. Neither delays
//! other peers.

use std::thread;

use crate::support::*;

const EXIT_IS_NOTICED_WITHIN: Duration = Duration::from_secs(1);
/// Long enough that a busy host does not pass for a silent peer.
const PEER_TIMEOUT: Duration = Duration::from_secs(1);

/// Runs a call that is given [`BRIEF`], and asserts that it is that timeout which ends it.
#[track_caller]
fn lasts_its_timeout<T>(call: impl FnOnce() -> T) -> T {
    let started = Instant::now();
    let result = call();
    let took = started.elapsed();
    assert!((BRIEF..BRIEF + Duration::from_secs(5)).contains(&took), "it took {took:?}");
    result
}

#[apply(on_every_path)]
fn every_call_to_a_frozen_peer_ends_at_its_timeout(route: Route) {
    for pair in Pair::both_ways(route) {
        let (initiator, target, peer) = (pair.initiator(), pair.target(), pair.peer);
        let endless = Transfer { timeout: BRIEF, ..pair.transfer(&layout::endless()) };
        let small = Transfer { timeout: BRIEF, ..pair.announced(&layout::small()) };
        target.freeze();

        lasts_its_timeout(|| pair.run(endless)).fails_with(pair.unanswered(ErrorKind::Timeout));
        lasts_its_timeout(|| pair.run(small))
            .fails_with_any(&[ErrorKind::Timeout, ErrorKind::Unconfirmed]);
        lasts_its_timeout(|| initiator.notify(peer, b"", BRIEF)).fails_with(ErrorKind::Unconfirmed);
        lasts_its_timeout(|| initiator.look_up(peer, KV, BRIEF)).fails_with(ErrorKind::Timeout);
        lasts_its_timeout(|| initiator.connect(target.address(), BRIEF))
            .fails_with(ErrorKind::Timeout)
            .naming(target.address());
        assert!(lasts_its_timeout(|| initiator.notifications(BRIEF)).is_empty());
        assert!(lasts_its_timeout(|| initiator.receive(BRIEF)).is_none());

        target.resume();
        pair.settle();
        pair.assert_works();
        target.freeze();
        lasts_its_timeout(|| initiator.disconnect(peer, BRIEF)).fails_with(ErrorKind::Timeout);
    }
}

#[apply(on_every_path)]
fn a_timeout_runs_while_nobody_waits(route: Route) {
    for pair in Pair::both_ways(route) {
        pair.target().freeze();
        let pending = pair.start(Transfer { timeout: BRIEF, ..pair.transfer(&layout::endless()) });
        eventually("the transfer times out", || pair.initiator().is_finished(pending));
        pair.wait(pending).fails_with(pair.unanswered(ErrorKind::Timeout));
    }
}

#[apply(on_every_path)]
fn a_frozen_peer_does_not_hold_up_an_exit(route: Route) {
    let mut pair = Pair::new(route, Op::Write);
    pair.launch(pair.transfer(&layout::endless()));
    pair.destination.freeze();
    assert!(pair.source.exit().success());
}

#[apply(on_every_path)]
fn an_initiator_notices_an_exit_within_a_second(route: Route) {
    use ErrorKind::{Disconnected, Revoked, Unreachable};
    let exits: [fn(&mut Node); 2] = [Node::kill, |node| assert!(node.exit().success())];
    for exit in exits {
        for mut pair in Pair::both_ways(route) {
            let pending = pair.launch(pair.transfer(&layout::endless()));
            exit(pair.target_mut());
            let exited = Instant::now();
            let result = pair.wait(pending);
            assert!(exited.elapsed() < EXIT_IS_NOTICED_WITHIN, "it took {:?}", exited.elapsed());

            // A target that leaves in good order may answer first.
            let kinds = [pair.unanswered(Disconnected), Disconnected, Revoked];
            result.fails_with_any(&kinds).naming(pair.target().address());
            eventually("the link is down", || pair.initiator().check(pair.peer).is_err());
            pair.run(pair.transfer(&layout::small())).fails_with(Disconnected);
            let dialled = pair.initiator().connect(pair.target().address(), PATIENCE);
            dialled.fails_with(Unreachable);
        }
    }
}

#[apply(on_every_path)]
fn a_target_notices_an_exit_within_a_second(route: Route) {
    for is_busy in [false, true] {
        for mut pair in Pair::both_ways(route) {
            if is_busy {
                pair.launch(pair.transfer(&layout::endless()));
            }
            assert_eq!(pair.target().peers().len(), 1);
            pair.node_mut(pair.initiating_side()).kill();
            let exited = Instant::now();
            eventually("the link is down", || pair.target().peers().is_empty());
            assert!(exited.elapsed() < EXIT_IS_NOTICED_WITHIN, "it took {:?}", exited.elapsed());
        }
    }
}

#[apply(on_every_path)]
fn a_silent_peer_is_noticed_by_heartbeat_and_an_idle_one_is_kept(route: Route) {
    let watchful =
        || node_with(route, &Settings { peer_timeout: Some(PEER_TIMEOUT), ..settings(route) });
    // The watchful end is the initiator of a read, the initiator of a write, and a target.
    let reader = Pair::of(route, Op::Read, node(route), watchful());
    let writer = Pair::of(route, Op::Write, watchful(), node(route));
    let served = Pair::of(route, Op::Read, watchful(), node(route));
    let idle = Pair::of(route, Op::Read, watchful(), node(route));

    let mut initiators = [reader, writer];
    let pending = initiators.each_ref().map(|pair| {
        pair.target().freeze();
        pair.start(pair.announced(&layout::large()))
    });
    served.initiator().freeze();

    for (pair, pending) in initiators.iter().zip(pending) {
        let kinds = [ErrorKind::Disconnected, ErrorKind::Unconfirmed];
        pair.wait(pending).fails_with_any(&kinds).naming(format!("silent for {PEER_TIMEOUT:?}"));
    }
    eventually("the target gives up", || served.target().peers().is_empty());
    thread::sleep(PEER_TIMEOUT / 2);
    idle.assert_works();

    for pair in &mut initiators {
        pair.target().resume();
        eventually("the target learns of it", || pair.target().peers().is_empty());
        pair.relink();
        pair.assert_works();
    }
}

#[apply(on_every_path)]
fn a_frozen_or_dead_peer_delays_no_other(route: Route) {
    for side in Side::BOTH {
        for mut pair in Pair::both_ways(route) {
            pair.launch(pair.transfer(&layout::endless()));
            pair.node(side).freeze();

            // Its transfer goes on or stalls, but cannot end, while the other side gets a new peer.
            let mut troubled = std::mem::replace(pair.node_mut(side), node(route));
            pair.source.fill(Sent);
            pair.relink();
            let runs = layout::whole();
            pair.assert_done(pair.run(pair.transfer(&runs)), Sent, &runs);
            assert_eq!(pair.node(side.other()).peers().len(), 2);

            troubled.kill();
            pair.assert_done(pair.run(pair.transfer(&runs)), Sent, &runs);
        }
    }
}

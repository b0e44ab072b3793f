//! Even after `kill -9` there is no file in `/dev/shm`, and no growth in descriptors or mappings.
//! An idle engine costs under 0.5% of a core.

use std::thread;

use crate::support::*;

/// A node that has done what its device does only once, such as exporting its region.
fn settled_node(route: Route) -> Node {
    if !route.is_on_device() {
        return node(route);
    }
    let lending = Pair::new(route, Op::Write);
    lending.assert_works();
    let Pair { source: settled, destination: other, .. } = lending;
    let borrowing = Pair::of(route, Op::Read, other, settled);
    borrowing.assert_works();
    let Pair { source: other, destination: settled, .. } = borrowing;
    drop(other);
    eventually("the links are down", || settled.peers().is_empty());
    settled
}

#[apply(on_every_path)]
fn links_that_are_closed_or_dropped_leave_nothing(route: Route) {
    let nodes = [settled_node(route), settled_node(route)];
    let before = nodes.each_ref().map(Footprint::at_rest);
    let [source, destination] = nodes;

    let mut pair = Pair::of(route, Op::Read, source, destination);
    for cycle in 0..2 * Footprint::CYCLES {
        let runs = [Run::over(0..MIB)];
        pair.assert_done(pair.run(pair.announced(&runs)), Sent, &runs);
        pair.target().notifications(Duration::ZERO);
        // A disconnect keeps its handles, which must pin nothing.
        if cycle < Footprint::CYCLES {
            pair.initiator().drop_handles();
        } else {
            pair.initiator().disconnect(pair.peer, PATIENCE).unwrap();
        }
        pair = pair.turned();
    }
    pair.initiator().disconnect(pair.peer, PATIENCE).unwrap();
    before[0].assert_regained_by(&pair.source, route);
    before[1].assert_regained_by(&pair.destination, route);
}

#[apply(on_every_path)]
fn peers_that_are_killed_in_flight_leave_nothing(route: Route) {
    for doomed in Side::BOTH {
        let mut survivor = settled_node(route);
        let before = Footprint::at_rest(&survivor);
        for op in [Op::Read, Op::Write].into_iter().cycle().take(Footprint::CYCLES) {
            let mut pair = match doomed {
                Side::Source => Pair::of(route, op, node(route), survivor),
                Side::Destination => Pair::of(route, op, survivor, node(route)),
            };
            pair.launch(pair.transfer(&layout::endless()));
            pair.node_mut(doomed).kill();
            survivor = if doomed == Side::Source { pair.destination } else { pair.source };
            eventually("the link is down", || survivor.peers().is_empty());
        }
        before.assert_regained_by(&survivor, route);
    }
}

#[apply(on_every_path)]
fn regions_that_are_closed_leave_nothing_at_either_end(route: Route) {
    for mut pair in Pair::both_ways(route) {
        pair.assert_works();
        let before = Side::BOTH.map(|side| Footprint::at_rest(pair.node(side)));
        for _ in 0..Footprint::CYCLES {
            pair.source.recycle();
            pair.destination.recycle();
            pair.remote = pair.look_up(KV);
            assert_eq!(pair.run(pair.transfer(&layout::small())).unwrap().path, pair.path);
        }
        before[0].assert_regained_by(&pair.source, route);
        before[1].assert_regained_by(&pair.destination, route);
    }
}

#[apply(on_every_path)]
fn no_file_is_ever_in_dev_shm(route: Route) {
    if matches!(route, Route::UcxShm | Route::UcxCma) {
        return skip("UCX's own segments are outside this promise");
    }
    for mut pair in Pair::both_ways(route) {
        pair.launch(pair.transfer(&layout::endless()));
        for side in Side::BOTH {
            assert_eq!(Footprint::of(pair.node(side)).file_in_dev_shm(), None);
        }
        pair.source.kill();
        pair.destination.kill();
    }
    assert_nothing_left_in_dev_shm();
}

#[apply(on_every_path)]
fn an_idle_engine_costs_under_half_a_percent_of_a_core(route: Route) {
    /// Long enough for a heartbeat at the default rate.
    const WINDOW: Duration = Duration::from_secs(3);
    let usual =
        || node_with(route, &Settings { peer_timeout: None, threads: None, ..settings(route) });
    let pair = Pair::of(route, Op::Read, usual(), usual());
    pair.assert_works();
    let pair = pair.turned();
    pair.assert_works();
    linger();

    let cpu_times = || Side::BOTH.map(|side| pair.node(side).cpu_time());
    let before = cpu_times();
    thread::sleep(WINDOW);
    for (after, before) in cpu_times().into_iter().zip(before) {
        assert!(after - before < WINDOW / 200, "{:?} of CPU in {WINDOW:?}", after - before);
    }
    pair.assert_works();
}

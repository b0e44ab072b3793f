//! Every packet is dropped, and nobody is told.

use super::*;

#[apply(on_every_network_path)]
fn calls_time_out_in_a_partition_and_the_link_outlives_it(route: Route) {
    let Some(network) = faulty_network(route, 2) else { return };
    for op in OPS {
        let pair = pair_on(&network, route, op, PATIENCE);
        let (initiator, peer) = (pair.initiator(), pair.peer);
        let partition = network.partition(DESTINATION);
        for runs in layout::small_and_large() {
            let transfer = Transfer { timeout: BRIEF, ..pair.transfer(&runs) };
            within(BRIEF, || pair.run(transfer)).fails_with(pair.unanswered(ErrorKind::Timeout));
        }
        within(BRIEF, || initiator.look_up(peer, KV, BRIEF)).fails_with(ErrorKind::Timeout);
        within(BRIEF, || initiator.connect(pair.target().address(), BRIEF))
            .fails_with(ErrorKind::Timeout)
            .naming(pair.target().address());

        // The kernel now delivers the requests that it has kept.
        pair.source.fill(Reused);
        partition.heal();
        pair.settle();
        assert!(!pair.destination.contains(Reused), "a failed transfer took a reused source");
        pair.assert_works();
    }
}

#[apply(on_every_network_path)]
fn a_transfer_outlasts_a_short_partition_in_its_middle(route: Route) {
    let Some(network) = faulty_network(route, 2) else { return };
    for op in OPS {
        let pair = pair_on(&network, route, op, PATIENCE);
        retry_until("the partition came in the middle", |attempt| {
            let runs = layout::with_detour(16 << attempt);
            let pending = pair.launch(pair.announced(&runs));
            // A partition takes longer to make than the rest of the transfer would.
            pair.destination.freeze();
            let partition = network.partition(DESTINATION);
            pair.destination.resume();
            let is_over = || pair.initiator().is_finished(pending);
            eventually("a packet is dropped", || partition.strikes() > 0 || is_over());
            let was_cut = pair.destination.mismatch(Sent, runs[runs.len() - 1..].into()).is_some();
            drop(partition);

            pair.assert_done(pair.wait(pending), Sent, &runs);
            assert_eq!(pair.target().notifications(Duration::ZERO), [b"done"]);
            was_cut
        });
    }
}

#[apply(on_every_network_path)]
fn both_ends_give_up_in_a_long_partition_and_link_again_after_it(route: Route) {
    let Some(network) = faulty_network(route, 2) else { return };
    for op in OPS {
        let mut pair = pair_on(&network, route, op, WATCHFUL);
        let pending = pair.launch(pair.announced(&layout::endless()));
        let partition = network.partition(SOURCE);
        within(WATCHFUL, || {
            pair.wait(pending)
                .fails_with(pair.unanswered(ErrorKind::Disconnected))
                .naming(format!("silent for {WATCHFUL:?}"));
            eventually("the target gives up", || pair.target().peers().is_empty());
        });
        pair.run(pair.transfer(&layout::small())).fails_with(ErrorKind::Disconnected);

        pair.destination.fill(Reused);
        partition.heal();
        pair.relink();
        linger();
        pair.destination.assert_has(Reused, &layout::whole());
        pair.target().assert_not_notified();
        pair.assert_works();
    }
}

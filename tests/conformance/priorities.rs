//! An urgent transfer overtakes bulk ones, and bulk never starves. The transfer in front never
//! ends, so the order of completion shows each, and no clock is needed.

use crate::support::*;

/// Fills the second half of the regions, where the transfer in front does not go.
fn second_half() -> Vec<Run> {
    vec![Run::over(SIZE / 2..SIZE)]
}

fn launch_in_front(pair: &Pair, priority: Priority) -> PendingId {
    let runs: Vec<_> = layout::endless().iter().map(|_| Run::over(0..SIZE / 2)).collect();
    pair.launch(Transfer { priority, ..pair.transfer(&runs) })
}

#[apply(on_every_path_and_tls)]
fn urgent_overtakes_bulk(route: Route) {
    for pair in Pair::both_ways(route) {
        let in_front = launch_in_front(&pair, Priority::Bulk);
        let queued = pair.start(pair.transfer(&[Run::over(0..MIB)]));
        for runs in [vec![Run::over(SIZE - 4 * KIB..SIZE)], second_half()] {
            let urgent = Transfer { priority: Priority::Urgent, ..pair.transfer(&runs) };
            pair.assert_done(pair.run(urgent), Sent, &runs);
        }
        assert!(!pair.initiator().is_finished(in_front));
        assert!(!pair.initiator().is_finished(queued), "it took no priority to overtake");

        pair.initiator().cancel(in_front);
        pair.wait(queued).unwrap();
    }
}

#[apply(on_every_path)]
fn bulk_does_not_starve_behind_urgent(route: Route) {
    for pair in Pair::both_ways(route) {
        let in_front = launch_in_front(&pair, Priority::Urgent);
        pair.assert_done(pair.run(pair.transfer(&second_half())), Sent, &second_half());
        assert!(!pair.initiator().is_finished(in_front));
    }
}

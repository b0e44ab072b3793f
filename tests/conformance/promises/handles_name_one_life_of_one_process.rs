//! After a restart at the same address, old handles are refused and new ones work.

use crate::support::*;

#[apply(on_every_path)]
fn old_handles_are_refused_after_a_restart_and_new_ones_work(route: Route) {
    for mut pair in Pair::both_ways(route) {
        pair.assert_works();
        let ticket = pair.target().grant(vec![0..MIB, MIB..SIZE], Access::READ_WRITE).unwrap();
        let (old_peer, old_remotes) = (pair.peer, [pair.remote, pair.grant_all()]);

        restart(pair.target_mut(), route);
        pair.source.fill(Sent);
        eventually("the old link is down", || pair.initiator().check(old_peer).is_err());
        pair.relink();
        // The new life issues what the old one did, so only the life tells the two apart.
        pair.grant_all();
        pair.grant_all();

        for runs in layout::small_and_large() {
            for remote in old_remotes {
                let old = Transfer { remote, ..pair.announced(&runs) };
                pair.run(old.clone()).fails_with(ErrorKind::Stale);
                pair.run(Transfer { peer: old_peer, ..old }).fails_with(ErrorKind::Disconnected);
            }
        }
        pair.initiator().redeem(pair.peer, &ticket, PATIENCE).fails_with(ErrorKind::Stale);
        pair.initiator().look_up(old_peer, KV, PATIENCE).fails_with(ErrorKind::Disconnected);

        pair.settle();
        pair.destination.assert_has(Blank, &layout::whole());
        pair.target().assert_not_notified();
        pair.assert_works();
    }
}

/// The initiator is frozen meanwhile, so it has no chance to notice that the first life ended.
#[apply(on_every_path)]
fn a_transfer_in_flight_does_not_carry_on_into_the_next_life(route: Route) {
    for mut pair in Pair::both_ways(route) {
        let pending = pair.launch(pair.announced(&layout::endless()));
        pair.initiator().freeze();
        restart(pair.target_mut(), route);
        pair.target().fill(Later);
        pair.initiator().resume();

        pair.wait(pending).fails_with(pair.unanswered(ErrorKind::Disconnected));
        assert!(!pair.initiator().contains(Later));
        pair.target().assert_has(Later, &layout::whole());
        pair.target().assert_not_notified();
        pair.relink();
        pair.assert_works();
    }
}

#[apply(on_every_path)]
fn a_handle_is_refused_by_another_process(route: Route) {
    for pair in Pair::both_ways(route) {
        let twin = node(route);
        twin.fill(Later);
        let peer = pair.initiator().connect(twin.address(), PATIENCE).unwrap();
        for runs in layout::small_and_large() {
            pair.run(Transfer { peer, ..pair.transfer(&runs) }).fails_with(ErrorKind::Stale);
        }
        twin.assert_has(Later, &layout::whole());
        pair.destination.assert_has(Blank, &layout::whole());
    }
}

#[apply(on_every_path)]
fn a_handle_does_not_pass_to_a_new_region_of_the_same_name(route: Route) {
    for mut pair in Pair::both_ways(route) {
        pair.assert_works();
        pair.target().recycle();
        pair.source.fill(Sent);
        for runs in layout::small_and_large() {
            pair.run(pair.transfer(&runs)).fails_with(ErrorKind::Revoked);
        }
        pair.destination.assert_has(Blank, &layout::whole());
        pair.remote = pair.look_up(KV);
        pair.assert_works();
    }
}

#[apply(on_every_path)]
fn a_handle_outlives_its_link_while_the_process_lives(route: Route) {
    for mut pair in Pair::both_ways(route) {
        let (remote, runs) = (pair.remote, layout::large());
        pair.initiator().disconnect(pair.peer, PATIENCE).unwrap();
        pair.relink();
        pair.assert_done(pair.run(Transfer { remote, ..pair.transfer(&runs) }), Sent, &runs);
    }
}

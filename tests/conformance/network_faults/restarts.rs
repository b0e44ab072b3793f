//! A host loses power, and comes back. Unlike a killed process, it closes no connection.

use super::*;

fn reboot(network: &mut Network, pair: &mut Pair, side: Side, peer_timeout: Duration) {
    let host = if side == Side::Source { SOURCE } else { DESTINATION };
    network.reboot(host, || pair.node_mut(side).kill());
    *pair.node_mut(side) = server_on(&network[host], pair.route, peer_timeout);
}

#[apply(on_every_network_path)]
fn a_transfer_ends_when_its_target_reboots_and_a_new_link_works(route: Route) {
    let Some(mut network) = Network::of(2) else { return };
    for op in OPS {
        let mut pair = pair_on(&network, route, op, WATCHFUL);
        let (pending, old) = (pair.launch(pair.announced(&layout::endless())), pair.remote);
        let target = pair.initiating_side().other();
        reboot(&mut network, &mut pair, target, WATCHFUL);
        pair.target().fill(Later);

        let ended = within(WATCHFUL, || pair.wait(pending));
        ended.fails_with(pair.unanswered(ErrorKind::Disconnected)).naming(pair.target().address());
        pair.relink();
        let stale = Transfer { remote: old, ..pair.announced(&layout::large()) };
        pair.run(stale).fails_with(ErrorKind::Stale);
        assert!(!pair.initiator().contains(Later));
        pair.target().assert_has(Later, &layout::whole());
        pair.target().assert_not_notified();
        pair.assert_works();
    }
}

/// The target would wait minutes for the old link's heartbeat, and the new one must not.
#[apply(on_every_network_path)]
fn a_rebooted_initiator_is_served_before_it_is_missed(route: Route) {
    let Some(mut network) = Network::of(2) else { return };
    for op in OPS {
        let mut pair = pair_on(&network, route, op, 10 * PATIENCE);
        pair.launch(pair.announced(&layout::endless()));
        let initiator = pair.initiating_side();
        reboot(&mut network, &mut pair, initiator, 10 * PATIENCE);
        pair.relink();
        pair.assert_works();
        pair.target().assert_not_notified();
    }
}

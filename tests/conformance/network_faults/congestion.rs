//! Packets are lost or slow, or many peers come at once.

use std::sync::Barrier;
use std::{fs, thread};

use super::*;

#[apply(on_every_network_path)]
fn every_byte_arrives_once_through_one_percent_of_loss(route: Route) {
    let Some(network) = faulty_network(route, 2) else { return };
    for op in OPS {
        let loss = network.lose(DESTINATION, 1);
        let pair = pair_on(&network, route, op, PATIENCE);
        for runs in [layout::large(), layout::scattered(20_000, 61, 400)] {
            pair.assert_done(pair.run(pair.transfer(&runs)), Sent, &runs);
            pair.destination.assert_has(Blank, &layout::gaps(&runs, SIZE));
            pair.destination.fill(Blank);
        }
        let runs = layout::small();
        let start = |tag| Transfer { notification: Some(vec![tag]), ..pair.transfer(&runs) };
        for pending in Vec::from_iter((0..100).map(|tag| pair.start(start(tag)))) {
            pair.wait(pending).unwrap();
        }
        let mut tags = pair.target().notifications(Duration::ZERO);
        tags.sort();
        assert_eq!(tags, Vec::from_iter((0..100).map(|tag| [tag])));
        pair.destination.assert_has(Sent, &runs);

        // Over 12,000 packets have crossed.
        assert!(loss.strikes() > 40, "only {} packets were lost", loss.strikes());
        loss.heal();
        pair.assert_works();
    }
}

fn resident_bytes(node: &Node) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", node.pid())).unwrap();
    let mut words = status.split_whitespace().skip_while(|&word| word != "VmRSS:");
    words.nth(1).unwrap().parse::<u64>().unwrap() * KIB
}

/// Its lanes stay full for longer than either end would bear silence.
#[apply(on_every_network_path)]
fn a_slow_reader_keeps_its_link_and_holds_up_nobody(route: Route) {
    const TIMEOUT: Duration = WATCHFUL.saturating_add(Duration::from_millis(500));
    let Some(network) = faulty_network(route, 3) else { return };
    let other = server_on(&network[2], route, PATIENCE);
    for op in OPS {
        let pair = pair_on(&network, route, op, WATCHFUL);
        pair.assert_works();
        let before = resident_bytes(&pair.source);
        let slowness = network.throttle(DESTINATION, 4 * MIB);
        let crawling = pair.start(pair.transfer(&layout::endless()));

        let runs = [Run::over(SIZE - 256 * KIB..SIZE)];
        let urgent = Transfer { priority: Priority::Urgent, ..pair.transfer(&runs) };
        pair.assert_done(pair.run(urgent), Sent, &runs);
        let peer = other.connect(pair.source.address(), PATIENCE).unwrap();
        let remote = other.look_up(peer, KV, PATIENCE).unwrap();
        other.fill(Blank);
        other
            .run(Transfer { op: Op::Read, peer, remote, ..pair.transfer(&layout::whole()) })
            .unwrap();
        other.assert_has(Sent, &layout::whole());

        let late = Transfer { timeout: TIMEOUT, ..pair.transfer(&layout::endless()) };
        let kinds = [ErrorKind::Timeout, pair.unanswered(ErrorKind::Timeout)];
        within(TIMEOUT, || pair.run(late)).fails_with_any(&kinds);
        assert!(!pair.initiator().is_finished(crawling));
        let growth = resident_bytes(&pair.source).saturating_sub(before);
        assert!(growth < 64 * MIB, "the sender has piled up {growth} bytes");

        pair.initiator().abandon(crawling);
        slowness.heal();
        pair.settle();
        pair.assert_works();
    }
}

#[test]
fn thirty_two_peers_connect_at_once() {
    const PEERS: u64 = 32;
    const SLOT: u64 = SIZE / PEERS;
    let Some(network) = faulty_network(Route::Tcp, 5) else { return };
    let hub = server_on(&network[0], Route::Tcp, PATIENCE);
    let anywhere = Settings { listen: Some("0.0.0.0:0".into()), ..settings(Route::Tcp) };
    let spoke = |host| stocked(node_on(host, &anywhere), Backing::Buffer, 2 * SLOT);
    let spokes = Vec::from_iter(network[1..].iter().cycle().take(PEERS as usize).map(spoke));
    let all_at_once = |work: &(dyn Fn(u64, &Node) + Sync)| {
        let start = &Barrier::new(spokes.len());
        thread::scope(|scope| {
            for (slot, spoke) in (0..).zip(&spokes) {
                scope.spawn(move || {
                    start.wait();
                    work(slot * SLOT, spoke);
                });
            }
        });
    };

    let partition = network.partition(0);
    all_at_once(&|_, spoke| {
        within(BRIEF, || spoke.connect(hub.address(), BRIEF)).fails_with(ErrorKind::Timeout);
        spoke.fill_range(Sent, 0..SLOT);
    });
    partition.heal();

    // Each writes a slot of the hub's, and reads it back to another place.
    all_at_once(&|slot, spoke| {
        let peer = spoke.connect(hub.address(), PATIENCE).unwrap();
        let remote = spoke.look_up(peer, KV, PATIENCE).unwrap();
        for (op, from, to) in [(Op::Write, 0, slot), (Op::Read, slot, SLOT)] {
            let (local, runs) = (KV.into(), vec![Run { from, to, len: SLOT }]);
            let (timeout, priority, notification) = (PATIENCE, Priority::Bulk, Some(vec![]));
            spoke
                .run(Transfer { op, peer, local, remote, runs, timeout, priority, notification })
                .unwrap();
        }
        spoke.assert_has(Sent, &[Run { from: 0, to: SLOT, len: SLOT }]);
    });
    hub.assert_has(
        Sent,
        &Vec::from_iter((0..PEERS).map(|at| Run { from: 0, to: at * SLOT, len: SLOT })),
    );
    assert_eq!(hub.notifications(Duration::ZERO).len() as u64, 2 * PEERS);
    assert_eq!(hub.peers().len() as u64, PEERS);
}

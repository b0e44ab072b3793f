//! One past each limit is refused, with the numbers.

use std::fmt::Debug;

use hixl_exec::Result;
use hixl_exec::limits::Limit;

use crate::support::*;

#[track_caller]
fn assert_refuses<T: Debug>(limit: Limit, call: impl FnOnce(u64) -> Result<T>) {
    let error = call(limit.max() + 1).fails_with(ErrorKind::LimitExceeded);
    error.naming(limit.max() + 1).naming(limit.max());
}

fn text(len: u64) -> String {
    "x".repeat(len as usize)
}

/// The target is frozen, so a refusal that waited for it would be a timeout instead.
#[apply(on_every_path)]
fn a_request_past_a_limit_is_refused_without_asking_the_peer(route: Route) {
    for pair in Pair::both_ways(route) {
        let (initiator, peer) = (pair.initiator(), pair.peer);
        pair.target().freeze();
        assert_refuses(limits::PIECES, |count| {
            pair.run(Transfer { runs: vec![Run::over(0..1); count as usize], ..pair.transfer(&[]) })
        });
        assert_refuses(limits::MESSAGE_BYTES, |len| {
            let notification = Some(text(len).into());
            pair.run(Transfer { notification, ..pair.transfer(&layout::small()) })
        });
        assert_refuses(limits::MESSAGE_BYTES, |len| {
            initiator.notify(peer, text(len).as_bytes(), PATIENCE)
        });
        assert_refuses(limits::MESSAGE_BYTES, |len| {
            initiator.send(peer, text(len).as_bytes(), PATIENCE)
        });
        assert_refuses(limits::NAME_BYTES, |len| initiator.look_up(peer, &text(len), PATIENCE));

        pair.target().resume();
        pair.destination.assert_has(Blank, &layout::whole());
        pair.assert_works();
    }
}

#[apply(on_every_path)]
fn a_name_or_a_notification_at_its_limit_is_accepted(route: Route) {
    for pair in Pair::both_ways(route) {
        let (name, payload) = (text(limits::NAME_BYTES.max()), text(limits::MESSAGE_BYTES.max()));
        pair.target().view(&name, 0..SIZE, Access::READ_WRITE).unwrap();
        let (remote, notification) = (pair.look_up(&name), Some(payload.clone().into()));
        let runs = layout::small();
        let result = pair.run(Transfer { remote, notification, ..pair.transfer(&runs) });
        pair.assert_done(result, Sent, &runs);
        assert!(pair.target().notifications(Duration::ZERO) == [payload.as_bytes()]);
    }
}

#[apply(on_every_path)]
fn a_timeout_of_any_length_is_accepted(route: Route) {
    for pair in Pair::both_ways(route) {
        let runs = layout::large();
        let forever = Transfer { timeout: Duration::MAX, ..pair.announced(&runs) };
        pair.assert_done(pair.run(forever.clone()), Sent, &runs);
        pair.assert_done(pair.wait(pair.start(forever)), Sent, &runs);
        pair.initiator().connect(pair.target().address(), Duration::MAX).unwrap();

        let instant = Transfer { timeout: Duration::ZERO, ..pair.transfer(&layout::endless()) };
        pair.run(instant).fails_with_any(&[ErrorKind::Timeout, ErrorKind::Unconfirmed]);
        pair.settle();
        pair.assert_works();
    }
}

#[apply(on_every_path)]
fn running_out_of_descriptors_refuses_new_links_and_keeps_old_ones(route: Route) {
    // Each of a fabric's clients connects at its first transfer.
    let tcp_streams = route.ucx_layers().map(|_| 1);
    let node = || node_with(route, &Settings { tcp_streams, ..settings(route) });
    let mut pair = Pair::of(route, Op::Read, node(), node());
    pair.assert_works();
    let connect = |_| pair.initiator().connect(pair.target().address(), PATIENCE);
    // Each limit makes a link run out at another step.
    for most in 64..72 {
        assert!(pair.initiator().limit_descriptors(most));
        let links: Result<Vec<_>> = (0..most).map(connect).collect();
        links.fails_with(ErrorKind::LimitExceeded).naming("ulimit -n");
    }
    pair.assert_works();
    assert!(pair.initiator().limit_descriptors(256));
    pair.relink();
    pair.assert_works();
}

#[test]
fn a_region_or_a_setting_past_a_limit_is_refused() {
    let node = node(Route::Pooled);
    for backing in [Backing::Pool, Backing::HugePages, Backing::SparsePool] {
        // An attempt to allocate this much would fail in another way.
        assert_refuses(limits::REGION_BYTES, |size| node.provide("", backing, size, Access::READ));
    }
    assert_refuses(limits::NAME_BYTES, |len| node.view(&text(len), 0..1, Access::READ));
    assert_refuses(limits::PIECES, |count| node.grant(vec![0..1; count as usize], Access::READ));

    let (spawn, usual) = (|it| Node::spawn(node_command(&[]), &it), || settings(Route::Tcp));
    assert_refuses(limits::THREADS, |n| spawn(Settings { threads: Some(n as usize), ..usual() }));
    assert_refuses(limits::TCP_STREAMS, |n| {
        spawn(Settings { tcp_streams: Some(n as usize), ..usual() })
    });
}

/// Over one TCP stream, since a link then takes the fewest descriptors.
#[test]
fn an_engine_takes_4096_peers_and_refuses_the_next() {
    let (_turn, route) = (turn_with_memory(), Route::Tcp);
    let lean = || node_with(route, &Settings { tcp_streams: Some(1), ..settings(route) });
    let (mut pair, latecomer) = (Pair::of(route, Op::Read, lean(), lean()), lean());
    let descriptors = 4 * limits::PEERS.max();
    if !Side::BOTH.iter().all(|&side| pair.node(side).limit_descriptors(descriptors)) {
        return skip(format_args!("a process may not open {descriptors} descriptors"));
    }
    let first = pair.peer;
    (1..limits::PEERS.max()).for_each(|_| pair.relink());
    pair.assert_works();

    assert_refuses(limits::PEERS, |_| pair.initiator().connect(latecomer.address(), PATIENCE));
    assert_refuses(limits::PEERS, |_| latecomer.connect(pair.target().address(), PATIENCE));
    pair.initiator().disconnect(first, PATIENCE).unwrap();
    eventually("there is room", || latecomer.connect(pair.target().address(), PATIENCE).is_ok());
}

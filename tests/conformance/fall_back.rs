//! An engine takes the fastest path that works, and the next when that is closed to it.

use crate::support::hosts::Network;
use crate::support::namespaces::{apart, node_on};
use crate::support::*;

/// Asserts that reads and writes from `source` to `destination` take `route`.
fn assert_route(route: Route, backing: Backing, [source, destination]: [Node; 2]) -> Pair {
    let (source, destination) =
        (stocked(source, backing, SIZE), stocked(destination, backing, SIZE));
    let pair = Pair::of(route, Op::Read, source, destination);
    pair.assert_works();
    let pair = pair.turned();
    pair.assert_works();
    pair
}

fn would_cross_memory() -> Settings {
    settings(Route::CrossMemory)
}

#[test]
fn across_process_namespaces_pools_are_mapped_and_the_rest_takes_the_ring() {
    for (backing, route) in [(Backing::Pool, Route::Pooled), (Backing::Buffer, Route::Ring)] {
        let Some(source) = apart(&would_cross_memory()) else { return };
        let Some(destination) = apart(&would_cross_memory()) else { return };
        let mut pair = assert_route(route, backing, [source, destination]);
        assert_eq!(pair.initiator().transport(pair.peer), Transport::Shm);

        // With no process id to watch, an exit still has to be noticed.
        let pending = pair.launch(pair.transfer(&layout::endless()));
        pair.target_mut().kill();
        pair.wait(pending).fails_with(pair.unanswered(ErrorKind::Disconnected));
    }
}

#[test]
fn a_kernel_that_refuses_from_the_start_gets_the_ring() {
    let nodes = [(); 2].map(|()| bare_node(&would_cross_memory()));
    nodes[0].forbid_reading();
    assert_route(Route::Ring, Backing::Buffer, nodes);
}

#[test]
fn a_kernel_that_refuses_in_the_middle_of_a_transfer_gets_the_ring() {
    if !is_available(Route::CrossMemory) {
        return;
    }
    for op in [Op::Read, Op::Write] {
        retry_until("the refusal came in the middle", |attempt| {
            let mut pair = Pair::new(Route::CrossMemory, op);
            pair.assert_works();
            let runs = layout::with_detour(32 << attempt);
            let pending = pair.launch(pair.announced(&runs));
            pair.source.forbid_reading();
            let receipt = pair.wait(pending).unwrap();
            pair.destination.assert_has(Sent, &runs);
            assert_eq!(pair.target().notifications(Duration::ZERO), [b"done"]);

            pair.path = Path::Ring;
            pair.assert_works();
            receipt.path == Path::Ring
        });
    }
}

#[test]
fn left_to_itself_an_engine_crosses_memory_for_large_pieces_only() {
    if !is_available(Route::CrossMemory) {
        return;
    }
    for op in [Op::Read, Op::Write] {
        let free =
            || node_with(Route::Ring, &Settings { caller_path: None, ..settings(Route::Ring) });
        let mut pair = Pair::of(Route::CrossMemory, op, free(), free());
        let (large, tiny) = (layout::large(), layout::scattered(10_000, 100, 200));
        pair.assert_done(pair.run(pair.transfer(&large)), Sent, &large);
        pair.path = Path::Ring;
        pair.assert_done(pair.run(pair.transfer(&tiny)), Sent, &tiny);
    }
}

/// A node on each of two hosts, which listens on every interface.
fn on_hosts(network: &Network, transport: Transport) -> [Node; 2] {
    let settings = Settings { listen: Some("0.0.0.0:0".into()), transport, ..would_cross_memory() };
    [0, 1].map(|host| node_on(&network[host], &settings))
}

#[test]
fn across_network_namespaces_auto_gives_tcp() {
    for backing in [Backing::Pool, Backing::Buffer] {
        let Some(network) = Network::of(2) else { return };
        let nodes = on_hosts(&network, Transport::Auto);
        let pair = assert_route(Route::Tcp, backing, nodes);
        assert_eq!(pair.initiator().transport(pair.peer), Transport::Tcp);
    }
}

#[test]
fn across_network_namespaces_shm_says_why_it_cannot_work() {
    let Some(network) = Network::of(2) else { return };
    let [here, there] = on_hosts(&network, Transport::Shm);
    let error = here.connect(there.address(), PATIENCE).fails_with(ErrorKind::Unsupported);
    error.naming("network namespace").naming("use auto");
}

#[test]
fn the_two_ends_agree_on_a_transport_or_say_that_they_cannot() {
    use Transport::{Auto, Shm, Tcp};
    let nodes = [Auto, Shm, Tcp]
        .map(|transport| bare_node(&Settings { transport, ..settings(Route::Pooled) }));
    let agreed = [
        [Some(Shm), Some(Shm), Some(Tcp)],
        [Some(Shm), Some(Shm), None],
        [Some(Tcp), None, Some(Tcp)],
    ];
    for (caller, agreed) in nodes.iter().zip(agreed) {
        for (called, agreed) in nodes.iter().zip(agreed) {
            let dialled = caller.connect(called.address(), PATIENCE);
            match agreed {
                Some(transport) => assert_eq!(caller.transport(dialled.unwrap()), transport),
                None => drop(dialled.fails_with(ErrorKind::Unsupported)),
            }
        }
    }
}

//! Host or device to host or device, read and written.

use super::*;

const VIEW: &str = "view";

/// Asserts that both ends can start transfers between such memory, and that these take `path`.
fn check(
    route: Route,
    [source, destination]: [Node; 2],
    ends: [Backing; 2],
    path: Path,
) -> [Node; 2] {
    println!("from {:?} to {:?}", ends[0], ends[1]);
    let (source, destination) =
        (stocked(source, ends[0], SIZE), stocked(destination, ends[1], SIZE));
    let reading = Pair { path, ..Pair::of(route, Op::Read, source, destination) };
    check_doors(&reading);
    let writing = reading.turned();
    check_doors(&writing);

    let nodes = [writing.source, writing.destination];
    nodes.iter().for_each(|node| node.close(KV));
    nodes
}

/// Through the regions, through a grant, and through views that start at different offsets.
fn check_doors(pair: &Pair) {
    let check = |transfer: Transfer, landed: &[Run]| {
        pair.destination.fill(Blank);
        pair.assert_done(pair.run(transfer), Sent, landed);
        pair.destination.assert_has(Blank, &layout::gaps(landed, SIZE));
    };
    for runs in layout::small_and_large() {
        check(pair.transfer(&runs), &runs);
    }

    let runs = layout::scattered(3, MIB + 1, MIB + 7);
    let remote = pair.grant(&[0..4 * MIB, 5 * MIB..SIZE], Access::READ_WRITE);
    check(Transfer { remote, ..pair.transfer(&runs) }, &runs);

    let (from, to) = (MIB + 3, 2 * MIB + 5);
    pair.source.view(VIEW, from..SIZE, Access::READ_WRITE).unwrap();
    pair.destination.view(VIEW, to..SIZE, Access::READ_WRITE).unwrap();
    let shift = |run: &Run| Run { from: from + run.from, to: to + run.to, ..*run };
    let (local, remote) = (VIEW.into(), pair.look_up(VIEW));
    check(
        Transfer { local, remote, ..pair.transfer(&runs) },
        &Vec::from_iter(runs.iter().map(shift)),
    );
    Side::BOTH.iter().for_each(|&side| pair.node(side).close(VIEW));
}

/// The route names the host's memory, and the path that it takes as a source.
#[apply(on_every_own_host_path)]
fn all_eight_directions_arrive(route: Route) {
    let (host, from_host) = (backing(route), route.path());
    let over_tcp_or = |path| if route == Route::Tcp { Path::Tcp } else { path };
    let directions = [
        ([host, host], from_host),
        ([host, FIRST], from_host),
        ([FIRST, host], over_tcp_or(Path::Ring)),
        ([FIRST, FIRST], over_tcp_or(Path::Ipc)),
    ];
    let nodes = [(); 2].map(|()| free_node(route));
    directions.into_iter().fold(nodes, |nodes, (ends, path)| check(route, nodes, ends, path));
}

#[test]
fn ucx_refuses_device_memory_at_either_end_and_the_link_lives_on() {
    let route = Route::UcxTcp;
    if !is_available(route) {
        return;
    }
    let node = || stocked(free_node(route), Backing::Pool, SIZE);
    for pair in [Op::Read, Op::Write].map(|op| Pair::of(route, op, node(), node())) {
        for node in [&pair.source, &pair.destination] {
            node.provide("device", FIRST, SIZE, Access::READ_WRITE).unwrap();
        }
        let usual = || pair.transfer(&layout::small());
        let local = Transfer { local: "device".into(), ..usual() };
        for transfer in [local, Transfer { remote: pair.look_up("device"), ..usual() }] {
            pair.run(transfer).fails_with(ErrorKind::Unsupported).naming("only host memory");
        }
        pair.assert_works();
    }
}

#[test]
fn a_pool_and_a_device_exchange_bytes_over_tcp() {
    let nodes = [(); 2].map(|()| free_node(Route::Tcp));
    let nodes = check(Route::Tcp, nodes, [Backing::Pool, FIRST], Path::Tcp);
    check(Route::Tcp, nodes, [FIRST, Backing::Pool], Path::Tcp);
}

#[apply(on_every_device_path_and_the_fabric)]
fn memory_that_the_caller_allocated_arrives(route: Route) {
    let callers = Backing::CallersDevice { made_by: Unit::First, registered_on: Unit::First };
    let nodes = [(); 2].map(|()| bare_node(&settings(route)));
    check(route, nodes, [callers, callers], route.path());
}

#[test]
fn pinned_memory_travels_as_any_of_the_callers_does() {
    let nodes = [(); 2].map(|()| free_node(Route::Ring));
    let nodes = check(Route::Ring, nodes, [Backing::Pinned, FIRST], Path::Ring);
    check(Route::Ring, nodes, [FIRST, Backing::PinnedLater], Path::Ring);
}

#[apply(on_every_device_path_and_the_fabric)]
fn bytes_cross_from_one_device_to_another(route: Route) {
    let nodes = [(); 2].map(|()| bare_node(&settings(route)));
    if has_second_device(&nodes[0]) {
        let nodes = check(route, nodes, [FIRST, SECOND], route.path());
        check(route, nodes, [SECOND, FIRST], route.path());
    }
}

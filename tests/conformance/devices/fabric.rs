//! What is special about Ascend's fabric. The promises run on it as `::device_hixl`.

use super::*;
use crate::support::hosts::Network;
use crate::support::namespaces::node_on;

const ROUTE: Route = Route::DeviceHixl;
pub(super) const GET: &str = "HixlCSClientBatchGetAsync";
const CONNECT: &str = "HixlCSClientConnect";
const ENDPOINTS: &str = "XLANE_HIXL_ENDPOINTS";

fn each_pair() -> impl Iterator<Item = Pair> {
    has_stand_in().then(|| Pair::both_ways(ROUTE)).into_iter().flatten()
}

/// A node with no region, and `endpoints` in its environment.
fn node_at(endpoints: &str, settings: &Settings) -> hixl_exec::Result<Node> {
    let mut command = node_command(&[]);
    command.env(ENDPOINTS, endpoints);
    Node::spawn(command, settings)
}

#[test]
fn nothing_is_staged_and_only_the_destination_gets() {
    for pair in each_pair() {
        let others = |node: &Node| {
            let staging = calls(node, &["aclrtMallocHost", "aclrtIpcMemImportByKey"]);
            let puts = calls(node, &["HixlCSClientBatchPutAsync", "HixlCSClientBatchPutSync"]);
            (copy_calls(node), staging, puts)
        };
        let before = Side::BOTH.map(|side| others(pair.node(side)));
        let results = layout::small_and_large().map(|runs| pair.run(pair.transfer(&runs)));
        assert_eq!(Side::BOTH.map(|side| others(pair.node(side))), before);
        assert_eq!(Side::BOTH.map(|side| calls(pair.node(side), &[GET])), [0, 2]);

        let [small, large] = results;
        small.unwrap();
        pair.assert_done(large, Sent, &layout::large());
    }
}

#[test]
fn regions_that_are_newer_than_the_connection_cost_one_more() {
    for pair in each_pair() {
        pair.assert_works();
        let names = ["a", "b", "c"];
        for (connections, side) in (2..).zip(Side::BOTH) {
            let node = pair.node(side);
            for name in names {
                node.provide(name, FIRST, SIZE, Access::READ_WRITE).unwrap();
            }
            for name in names {
                let mut transfer = pair.transfer(&layout::small());
                match side == pair.initiating_side() {
                    true => transfer.local = name.into(),
                    false => transfer.remote = pair.look_up(name),
                }
                node.turn_to(name);
                pair.source.fill(Later);
                pair.destination.fill(Blank);
                pair.assert_done(pair.run(transfer), Later, &layout::small());
            }
            node.turn_to(KV);
            names.iter().for_each(|name| node.close(name));
            eventually("their memory is freed", || calls(node, &["aclrtFree"]) == 3);

            pair.assert_works();
            assert_eq!(calls(&pair.destination, &[CONNECT]), connections);
        }
    }
}

#[test]
fn host_memory_is_refused_at_either_end_and_the_link_lives_on() {
    for pair in each_pair() {
        for side in Side::BOTH {
            pair.node(side).provide("host", Backing::Pool, SIZE, Access::READ_WRITE).unwrap();
        }
        let small = || pair.announced(&layout::small());
        let remote = pair.look_up("host");
        for transfer in
            [Transfer { local: "host".into(), ..small() }, Transfer { remote, ..small() }]
        {
            pair.run(transfer).fails_with(ErrorKind::Unsupported).naming("\"host\": it is in host");
        }
        pair.target().assert_not_notified();
        pair.assert_works();
    }
}

#[test]
fn a_stalled_fabric_is_stuck_and_its_destination_stays_out_of_use() {
    for mut pair in each_pair() {
        let transfer = pair.announced(&layout::large());
        let pending = start_into_stall(&pair, Side::Destination, Stall::Hung, transfer);
        pair.initiator().cancel(pending);
        pair.wait(pending).fails_with_any(&[ErrorKind::Stuck, pair.unanswered(ErrorKind::Stuck)]);

        stalls::assert_out_of_use(&pair.destination);
        pair.target().assert_not_notified();
        pair.remote = pair.look_up(KV);
        pair.assert_works();
    }
}

#[test]
fn a_transfer_ends_only_once_the_fabric_has_let_go() {
    if !has_stand_in() {
        return;
    }
    retry_until("the get had started, and the fabric let go in time", |attempt| {
        let (pair, timeout) = (Pair::new(ROUTE, Op::Read), 4 * BRIEF * (1 + attempt));
        let reader = &pair.destination;
        reader.steer(Control::Stall(Stall::Hung));
        let read = pair.start(Transfer { timeout, ..pair.transfer(&layout::large()) });
        std::thread::sleep(timeout + 2 * BRIEF);
        let (had_started, had_ended) = (calls(reader, &[GET]) > 0, reader.is_finished(read));
        reader.steer(Control::Stall(Stall::Off));

        let ended = pair.wait(read).map_err(|why| why.kind());
        let is_the_case = had_started && ended == Err(ErrorKind::Timeout);
        if is_the_case {
            assert!(!had_ended, "it ended with its get still stalled");
            reader.fill(Reused);
            linger();
            reader.assert_has(Reused, &layout::whole());
            pair.assert_works();
        }
        is_the_case
    });
}

#[test]
fn a_source_stays_registered_while_a_peer_may_be_getting_it() {
    for pair in each_pair() {
        let transfer = pair.announced(&layout::large());
        let pending = start_into_stall(&pair, Side::Destination, Stall::Hung, transfer);
        pair.destination.freeze();
        pair.source.close(KV);
        linger();
        assert_eq!(pair.source.quarantined(), (1, SIZE));
        assert_eq!(calls(&pair.source, &["HixlCSServerUnregMem", "aclrtFree"]), 0);

        pair.destination.resume();
        pair.destination.steer(Control::Stall(Stall::Off));
        pair.wait(pending)
            .fails_with_any(&[ErrorKind::Revoked, pair.unanswered(ErrorKind::Revoked)]);
        eventually("the memory is freed", || pair.source.quarantined() == (0, 0));
        assert_eq!(calls(&pair.source, &["HixlCSServerUnregMem", "aclrtFree"]), 2);
    }
}

#[test]
fn a_call_or_a_get_that_fails_is_made_again_by_a_new_client() {
    let functions =
        ["Create", "RegMem", "Connect", "GetRemoteMem", "BatchGetAsync", "QueryCompleteStatus"];
    let faults = functions.map(|name| Control::FailCallTo(format!("HixlCSClient{name}"), 1));
    for mut pair in each_pair() {
        for (fault, count) in faults.iter().chain([&Control::FailTask(1)]).zip(1..) {
            println!("{fault:?}");
            pair.destination.fill(Blank);
            pair.relink();
            pair.destination.steer(fault.clone());
            pair.assert_done(pair.run(pair.announced(&layout::large())), Sent, &layout::large());

            let report = pair.destination.report();
            assert_eq!(
                (report.injected, report.calls_to("HixlCSClientCreate")),
                (count, 2 * count)
            );
            assert_eq!(pair.target().notifications(Duration::ZERO), [b"done"]);
        }
    }
}

#[test]
fn a_region_that_cannot_be_registered_is_refused_and_leaves_nothing() {
    if !has_stand_in() {
        return;
    }
    let source = node_at("port=0", &settings(ROUTE)).unwrap();
    source.steer(Control::FailCallTo("HixlCSServerRegMem".into(), 1));
    source.provide(KV, FIRST, SIZE, Access::READ).fails_with(ErrorKind::Device).naming("503900");
    assert_eq!(calls(&source, &["aclrtFree"]), 1);
    Pair::of(ROUTE, Op::Read, stocked(source, FIRST, SIZE), node(ROUTE)).assert_works();
}

#[test]
fn the_builder_and_the_variable_set_the_endpoint() {
    if !has_stand_in() {
        return;
    }
    let start = |variable, by_builder: Option<&str>| {
        let settings = Settings { hixl_endpoint: by_builder.map(Into::into), ..settings(ROUTE) };
        stocked(node_at(variable, &settings).unwrap(), FIRST, SIZE)
    };
    let roce = || start("device=0,address=192.0.2.10;device=1,protocol=hccs", None);
    let overridden = start("protocol=hccs", Some("protocol=roce,address=2001:db8::1"));
    Pair::of(ROUTE, Op::Read, roce(), overridden).assert_works();

    let mixed = Pair::of(ROUTE, Op::Read, roce(), start("protocol=hccs", None));
    let error = mixed.run(mixed.transfer(&layout::small())).fails_with(ErrorKind::Unsupported);
    error.naming("it is on RoCE and this end on HCCS").naming(ENDPOINTS);

    let typo = node_at("protocol=roce,adress=::1", &settings(ROUTE));
    typo.fails_with(ErrorKind::InvalidArgument).naming(ENDPOINTS).naming("adress");
}

#[test]
fn the_listener_is_on_the_engines_address_and_ends_with_it() {
    if !has_stand_in() {
        return;
    }
    // The node has an IP address to itself, and the system gives out no port as low.
    let node = node_at("port=7100", &settings(ROUTE)).unwrap();
    let (host, _) = node.address().rsplit_once(':').unwrap();
    let is_taken = || std::net::TcpListener::bind((host, 7101)).is_err();
    node.provide(KV, SECOND, SIZE, Access::READ).unwrap();
    assert!(is_taken());
    node.close_engine();
    assert!(!is_taken());
}

#[test]
fn hosts_that_listen_on_every_interface_get_from_each_other() {
    let Some(network) = has_stand_in().then(|| Network::of(2)).flatten() else { return };
    let settings = Settings { listen: Some("0.0.0.0:0".into()), ..settings(ROUTE) };
    let [first, second] = [0, 1].map(|at| stocked(node_on(&network[at], &settings), FIRST, SIZE));
    let pair = Pair::of(ROUTE, Op::Read, first, second);
    pair.assert_works();
    Pair::of(ROUTE, Op::Write, pair.destination, pair.source).assert_works();
}

#[test]
fn a_missing_library_is_an_error_when_the_engine_is_built() {
    let mut command = node_command(&[]);
    command.env("XLANE_HIXL_LIBRARY", "/absent/libcann_hixl.so");
    let built = Node::spawn(command, &Settings { device: None, ..settings(ROUTE) });
    built.fails_with(ErrorKind::Unsupported).naming("9.1.0 or later").naming("/absent/");
}

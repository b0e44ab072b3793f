//! Nodes on hosts of their own, and a network that fails them. Each transfer ends in the right
//! bytes or in a typed error by its deadline, and all works again once the network has healed.

macro_rules! on_every_network_path {
    ($($test:tt)*) => {
        on_routes! { $($test)* tcp: Tcp, device_tcp: DeviceTcp, tls: Tls, ucx_tcp: UcxTcp, }
    };
}

mod congestion;
mod partitions;
mod restarts;

use crate::support::hosts::{Host, Network};
use crate::support::namespaces::{node_on, suits};
use crate::support::*;

/// Where [`pair_on`] puts each side.
const SOURCE: usize = 0;
const DESTINATION: usize = 1;
const OPS: [Op; 2] = [Op::Read, Op::Write];
/// A timeout for silence that is meant to pass, and that a busy machine does not.
const WATCHFUL: Duration = Duration::from_secs(2);
/// How late a busy machine may make a deadline.
const SLACK: Duration = Duration::from_secs(5);

fn faulty_network(route: Route, hosts: u8) -> Option<Network> {
    Network::of(hosts).filter(|network| network.can_fail() && suits(&network[0], route))
}

/// Each life of a host's server has the same address.
fn server_on(host: &Host, route: Route, peer_timeout: Duration) -> Node {
    let (listen, peer_timeout) = (Some("0.0.0.0:7000".into()), Some(peer_timeout));
    let node = node_on(host, &Settings { listen, peer_timeout, ..settings(route) });
    stocked(node, backing(route), SIZE)
}

fn pair_on(network: &Network, route: Route, op: Op, peer_timeout: Duration) -> Pair {
    let [source, destination] =
        [SOURCE, DESTINATION].map(|host| server_on(&network[host], route, peer_timeout));
    Pair::of(route, op, source, destination)
}

/// Runs `call`, and asserts that it ends no later than `timeout` allows.
#[track_caller]
fn within<T>(timeout: Duration, call: impl FnOnce() -> T) -> T {
    let started = Instant::now();
    let result = call();
    assert!(started.elapsed() < timeout + SLACK, "it took {:?}", started.elapsed());
    result
}

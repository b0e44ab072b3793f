//! The ways to name an engine: IPv6, host names, and what a wildcard listener advertises.

use std::net::TcpListener;

use crate::support::hosts::Network;
use crate::support::namespaces::node_on;
use crate::support::*;

/// Asserts that the address which an engine advertises starts with `host`, and leads to it.
fn check_advertised(route: Route, listen: &str, advertise: Option<&str>, host: &str) {
    let (listen, advertise) = (Some(listen.into()), advertise.map(Into::into));
    let source = node_with(route, &Settings { listen, advertise, ..settings(route) });
    assert_eq!(source.address().rsplit_once(':').unwrap().0, host);
    Pair::of(route, Op::Read, source, node(route)).assert_works();
}

#[apply(on_every_path)]
fn ipv6_loopback_works(route: Route) {
    match TcpListener::bind("[::1]:0") {
        Ok(_) => check_advertised(route, "[::1]:0", None, "[::1]"),
        Err(cause) => skip(format_args!("there is no IPv6 loopback: {cause}")),
    }
}

#[apply(on_every_path)]
fn a_host_name_works(route: Route) {
    check_advertised(route, "localhost:0", Some("localhost"), "localhost");
}

#[test]
fn a_wildcard_listener_is_reached_at_the_address_that_it_advertises() {
    let Some(network) = Network::of(2) else { return };
    let wildcard = |host, advertise: Option<&str>| {
        let (listen, advertise) = (Some("0.0.0.0:7000".into()), advertise.map(Into::into));
        node_on(&network[host], &Settings { listen, advertise, ..settings(Route::Tcp) })
    };
    // The first finds its own address, and the second is as if behind a port mapping.
    let (prefill, decode) = (wildcard(0, None), wildcard(1, Some("decode.invalid:9000")));
    assert_eq!(prefill.address(), format!("{}:7000", network[0].address()));
    assert_eq!(decode.address(), "decode.invalid:9000");

    let [prefill, decode] = [prefill, decode].map(|node| stocked(node, Backing::Pool, SIZE));
    Pair::of(Route::Tcp, Op::Read, prefill, decode).assert_works();
}

#[test]
fn a_port_that_is_taken_is_refused_with_the_cure() {
    let first = node(Route::Tcp);
    let same_port = Settings { listen: Some(first.address().into()), ..settings(Route::Tcp) };
    let second = Node::spawn(node_command(&[]), &same_port);
    second.fails_with(ErrorKind::AlreadyExists).naming(first.address()).naming("another port");
}

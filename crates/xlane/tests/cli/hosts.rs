//! Commands on two hosts, made of network namespaces.

use std::fs;
use std::process::{Command, Output};
use std::thread;

use serde_json::{Value, json};
use xlane_tests::hosts::{Host, Network};

use crate::harness::*;

/// [`xlane`], on `host`.
pub(crate) fn xlane_on(host: &Host, args: &str) -> Command {
    let here = xlane(args);
    let mut there = host.command(here.get_program());
    there.args(here.get_args()).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    there.envs(here.get_envs().filter_map(|(name, value)| Some((name, value?))));
    there
}

/// Runs `bench kv` as one rank on each of `hosts`, with that rank's `flags`.
fn bench_kv(hosts: &[&Host], flags: &[&str]) -> Vec<Output> {
    let rank = |rank: usize| {
        let mut bench = xlane_on(hosts[rank], &format!("bench kv --runs 2 {}", flags[rank]));
        bench.env("XLANE_RANK", rank.to_string()).env("XLANE_RANKS", hosts.len().to_string());
        bench.env("XLANE_RENDEZVOUS", format!("{}:7000", hosts[0].address())).output().unwrap()
    };
    thread::scope(|scope| {
        let ranks = Vec::from_iter((0..hosts.len()).map(|it| scope.spawn(move || rank(it))));
        ranks.into_iter().map(|rank| rank.join().unwrap()).collect()
    })
}

#[test]
fn a_pull_from_another_host_fails_in_a_partition_and_works_after_it() {
    let Some(network) = Network::of(2) else { return };
    let server = Server::run(xlane_on(&network[0], "serve --listen 0.0.0.0:0").arg(SAMPLE));
    assert_says(&server.address, &format!("{}:", network[0].address()));
    let folder = Folder::new();
    let pull = |flags| {
        let mut pull = xlane_on(&network[1], &format!("pull {} {flags} --out", server.address));
        pull.arg(folder.path("cache"));
        pull
    };

    if network.can_fail() {
        let partition = network.partition(0);
        pull("--timeout 200ms").fails(&server.address);
        assert_eq!(folder.names(), [""; 0]);
        partition.heal();
    }
    assert_says(&pull("--timeout 60s").succeeds(), "path tcp\n");
    assert!(fs::read(folder.path("cache")).unwrap() == fs::read(SAMPLE).unwrap());
}

#[test]
fn the_doctor_tells_a_namespace_from_a_loopback_listener_and_a_partition() {
    let Some(network) = Network::of(2) else { return };
    let server = Server::run(xlane_on(&network[0], "serve --listen 0.0.0.0:0").arg(SAMPLE));
    let doctor = |flags| xlane_on(&network[1], &format!("doctor {} {flags}", server.address));
    let report = doctor("--timeout 60s").succeeds();
    assert_says(&report, "tcp: the peer is on this machine but in another network namespace");
    assert_says(&report, "path tcp (median of");
    doctor("--transport shm").fails("step `path`");

    let _hidden = Server::run(xlane_on(&network[0], "serve --listen 127.0.0.1:7000").arg(SAMPLE));
    xlane_on(&network[1], &format!("doctor {}:7000", network[0].address())).fails("on loopback");
    // No name server can be reached from these hosts.
    xlane_on(&network[1], "doctor absent.invalid:7000 --timeout 200ms").fails("cannot resolve");
    if network.can_fail() {
        let _partition = network.partition(0);
        doctor("--timeout 200ms").fails("has not answered in 200ms");
    }
}

#[test]
fn bench_kv_spans_hosts_and_only_rank_0_reports() {
    let Some(network) = Network::of(2) else { return };
    let ranks = bench_kv(&[&network[0], &network[0], &network[1]], &["--keys 3 --json"; 3]);
    for (rank, output) in ranks.iter().enumerate() {
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
        assert_eq!(output.stdout.is_empty(), rank != 0, "{output:?}");
    }
    let rows = serde_json::Deserializer::from_slice(&ranks[0].stdout).into_iter::<Value>();
    let rows = Vec::from_iter(rows.map(Result::unwrap));
    assert_eq!(rows.len(), 2);
    for (row, (op, runs)) in rows.iter().zip([("write", 2), ("read", 6)]) {
        assert_has(row, json!({"op": op, "runs": runs, "ranks": 3, "transport": "shm+tcp"}));
        assert_has(row, json!({"bytes": 3 * 8_994_816, "verified": true}));
    }
}

#[test]
fn every_rank_of_bench_kv_hears_of_one_ranks_mistake() {
    let Some(network) = Network::of(2) else { return };
    for (flags, cause) in [
        ("--keys 2", "rank 1 was given another --model, --keys"),
        ("--keys 1 --model nothing", "rank 1: "),
        ("--keys 1 --ranks 3", "rank 1: --ranks is 3, but the launcher started 2"),
        ("--keys 1 --transport shm", "use auto"),
    ] {
        for output in bench_kv(&[&network[0], &network[1]], &["--keys 1", flags]) {
            assert_eq!(output.status.code(), Some(1), "{output:?}");
            assert_says(&String::from_utf8_lossy(&output.stderr), cause);
        }
    }
}

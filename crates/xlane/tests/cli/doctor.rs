//! `xlane doctor ADDR`, against engines and against listeners that are not quite engines.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::thread;
use std::time::Duration;

use hixl_exec::{Engine, EngineBuilder, Secret, Transport, checkup};
use serde::Serialize;
use serde_json::{Value, json};
use xlane_core::Deadline;
use xlane_net::Listener;

use crate::harness::*;

const STEPS: [&str; 7] = ["reach", "tls", "secret", "versions", "path", "latency", "bandwidth"];
const LONG: Duration = Duration::from_secs(60);

fn secret() -> Secret {
    Secret::new("the tests' secret").unwrap().with_tls(false)
}

fn engine() -> EngineBuilder {
    Engine::builder().secret(secret()).transport(Transport::Auto)
}

fn doctor(address: impl ToString, flags: &str) -> Command {
    let timeout = if flags.contains("--timeout") { "" } else { "--timeout 60s" };
    xlane(&format!("doctor {} {flags} {timeout}", address.to_string()))
}

/// Checks that the steps which are reported end with `step`, and that it alone fails.
#[track_caller]
fn fails_at(doctor: &mut Command, step: &str, cause: &str) {
    let output = doctor.arg("--json").output().unwrap();
    let rows = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let rows = Vec::from_iter(rows.map(Result::unwrap));
    let (last, passed) = rows.split_last().unwrap();
    assert_has(last, json!({"name": step, "works": false}));
    assert!(passed.iter().all(|row| row["works"] == true), "{rows:?}");
    assert_says(last["detail"].as_str().unwrap(), cause);
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), complaint.lines().count()), (Some(1), 1), "{output:?}");
    assert_says(&complaint, cause);
}

/// The address of a listener that does this with the two connections that the doctor makes.
fn stranger(answer: fn(TcpStream)) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || listener.incoming().take(2).flatten().for_each(answer));
    address
}

fn say_and_wait(mut caller: TcpStream, words: &[u8]) {
    let _ = caller.write_all(words).and_then(|()| caller.read_to_end(&mut Vec::new()));
}

/// A listener that proves the secret, and then says this.
fn relative(greeting: impl Serialize + Send + Sync + 'static) -> (xlane_net::Server, String) {
    let listener = Listener::tcp(&"127.0.0.1:0".parse().unwrap()).unwrap();
    let address = listener.bound().unwrap().to_string();
    let greet = move |mut caller: xlane_net::Connection| {
        drop(caller.send(&greeting, Deadline::after(LONG)))
    };
    (xlane_net::Server::start(vec![listener], secret(), greet).unwrap(), address)
}

#[test]
fn an_engine_with_no_regions_passes_every_step_and_is_left_as_it_was() {
    for (flags, tls, transport, path) in
        [("", false, "shm", "pooled"), ("--transport tcp --tls", true, "tcp", "tcp")]
    {
        let engine = engine().tls(tls).build().unwrap();
        let before = engine.stats();
        let rows = doctor(engine.address(), flags).arg("--json").rows();
        assert_eq!(Vec::from_iter(rows.iter().map(|row| &row["name"])), STEPS);
        rows.iter().for_each(|row| assert_has(row, json!({"kind": "peer", "works": true})));
        assert_has(&rows[1], json!({"tls": tls}));
        assert_has(&rows[3], json!({"release": env!("CARGO_PKG_VERSION")}));
        assert_has(&rows[4], json!({"transport": transport}));
        assert!(rows[5]["p50_us"].as_f64() > Some(0.0) && rows[6]["gbps"].as_f64() > Some(0.0));
        assert_has(&rows[6], json!({"path": path, "verified": true}));
        eventually(|| (engine.stats() == before).then_some(()));
        assert!(engine.notifications(Duration::ZERO).is_empty());
    }
}

#[test]
fn doctors_share_one_sample_which_none_can_write_or_ask_for_twice() {
    let (ours, theirs) = (engine().build().unwrap(), engine().build().unwrap());
    let peers = [(); 2].map(|()| ours.connect(theirs.address(), LONG).unwrap());
    let samples = peers.each_ref().map(|peer| checkup::sample(peer, LONG).unwrap());
    assert_eq!((theirs.stats().regions, theirs.stats().grants), (0, 1));

    let local = ours.alloc("local", 8, hixl_exec::Access::empty()).unwrap();
    let word = [hixl_exec::Piece { local: 0, remote: 8, len: 8 }];
    let refusal = peers[0].write(&local, &samples[0], &word, LONG).unwrap_err();
    assert_eq!(refusal.kind(), hixl_exec::ErrorKind::PermissionDenied);
    assert!(checkup::sample(&peers[0], LONG).is_err());
    peers[1].read(&local, &samples[1], &word, LONG).unwrap();
}

#[test]
fn a_slower_path_on_one_host_is_explained() {
    let server = Server::start(SAMPLE, "--transport tcp");
    let report = doctor(&server.address, "").succeeds();
    assert_eq!(Vec::from_iter(report.lines().filter_map(|line| line.split(' ').next())), STEPS);
    assert_says(&report, "tcp: the peer's transport is tcp");
    let report = doctor(&server.address, "").env("XLANE_TRANSPORT", "tcp").succeeds();
    assert_says(&report, "tcp: this end's transport is tcp");

    let server = Server::start(SAMPLE, "");
    let by = if between_strangers("cma") == "cma" { "read by cma" } else { "ptrace_scope" };
    assert_says(&doctor(&server.address, "").succeeds(), by);
}

#[test]
fn an_engine_on_ucx_is_timed_there() {
    if has_ucx() {
        let server = Server::start(SAMPLE, "--transport ucx");
        fails_at(&mut doctor(&server.address, ""), "path", "the peer's is ucx");
        assert_says(&doctor(&server.address, "--transport ucx").succeeds(), "path ucx (median of");
    }
}

#[test]
fn each_disagreement_with_an_engine_is_named_at_its_step() {
    let engine = engine().transport(Transport::Tcp).build().unwrap();
    let doctor = |flags| doctor(engine.address(), flags);
    fails_at(&mut doctor("--tls"), "tls", "this end requires TLS and the peer has it off");
    fails_at(doctor("").env("XLANE_SECRET", "another"), "secret", "is from XLANE_SECRET");
    fails_at(doctor("").env_remove("XLANE_SECRET"), "secret", "set XLANE_SECRET");
    fails_at(&mut doctor("--transport shm"), "path", "only shm and the peer only tcp");
}

#[test]
fn another_version_is_named_with_this_one() {
    let (_server, address) = relative((99u64, "7.0.0\x1b[2J"));
    let (release, protocol) = (env!("CARGO_PKG_VERSION"), checkup::PROTOCOL);
    let both = format!(
        r"xlane 7.0.0\u{{1b}}[2J there and {release} here: the peer has version 99 of the transfer protocol and this process has version {protocol}"
    );
    fails_at(&mut doctor(address, ""), "versions", &both);
    let newer = stranger(|caller| say_and_wait(caller, b"xlane\r\n\0\x63\0\0\0"));
    fails_at(&mut doctor(newer, ""), "versions", "version 99 of the handshake");
    let (_rendezvous, address) = relative(1u64);
    fails_at(&mut doctor(address, ""), "versions", "xlane but no engine");
}

#[test]
fn what_is_not_xlane_is_told_apart() {
    let web = stranger(|caller| say_and_wait(caller, b"HTTP/1.1 400 Bad Request\r\n\r\n"));
    fails_at(&mut doctor(web, ""), "reach", "is not xlane; check the port");
    fails_at(&mut doctor(stranger(drop), ""), "reach", "closes them unanswered");
    let silent = stranger(|caller| say_and_wait(caller, b""));
    fails_at(&mut doctor(silent, "--timeout 200ms"), "reach", "has said nothing in 200ms");

    // The dialling end of a connection keeps a port from others, and does not listen on it.
    let holder = TcpStream::connect(stranger(|caller| say_and_wait(caller, b""))).unwrap();
    fails_at(&mut doctor(holder.local_addr().unwrap(), ""), "reach", "refuses connections");
}

#[test]
fn the_flags_for_a_peer_need_its_address() {
    xlane("doctor --tls").exits(2, "<ADDR>");
    xlane("doctor prefill-0").exits(2, "write HOST:PORT");
}

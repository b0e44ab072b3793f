//! Variables: those that tune the engine, and those that are mistyped.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde_json::json;

use crate::harness::*;

const PING: &str = "bench transfer --workload connect --runs 1 --json";

#[test]
fn a_flag_wins_over_its_variable() {
    for (flag, transport) in [("", "tcp"), ("--transport auto", "shm")] {
        let rows = xlane(&format!("{PING} {flag}")).env("XLANE_TRANSPORT", "tcp").rows();
        assert_has(&rows[0], json!({"transport": transport}));
    }
}

#[test]
fn a_heap_takes_its_transport_between_hosts_from_the_variable() {
    let bench = |transport, flags| {
        let rank = format!("XLANE_HEAP_HOST_NAME=$XLANE_RANK $0 bench allgather -b 8 -e 8 {flags}");
        let mut job = xlane("run -n 2 -- /bin/sh -c");
        job.args([&rank, env!("CARGO_BIN_EXE_xlane")]).env("XLANE_TRANSPORT", transport);
        job.env("XLANE_UCX_LIBRARY", "/absent/libucp.so");
        job
    };
    let refusal = bench("ucx", "").output().unwrap().stderr;
    assert_says(&String::from_utf8_lossy(&refusal), "cannot open UCX");
    bench("ucx", "--transport tcp").succeeds();
    bench("hixl", "").succeeds();
}

#[test]
fn an_engine_has_as_many_threads_as_its_variable_says() {
    let server = Server::run(xlane("serve").arg(SAMPLE).env("XLANE_THREADS", "11"));
    let name = |task: std::fs::DirEntry| std::fs::read_to_string(task.path().join("comm")).ok();
    eventually(|| {
        let names = server.process.proc("task").read_dir().unwrap().flatten().filter_map(name);
        (names.filter(|name| name == "xlane-mover\n").count() == 11).then_some(())
    });
}

#[test]
fn a_mistyped_name_is_one_warning_however_many_processes_start() {
    let nested = format!("run -n 2 -- {} {PING}", env!("CARGO_BIN_EXE_xlane"));
    for command in [PING, &nested, "run -n 1 -- /bin/sh -c test${IFS}$XLANE_TREADS"] {
        let mut command = xlane(command);
        command.env("XLANE_TREADS", "2").env("XLANE_OURS", "1");
        command.env("XLANE_ALLOW_UNKNOWN", "XLANE_OURS").exits(0, "did you mean XLANE_THREADS?");
    }
    let odd = OsStr::from_bytes(b"XLANE_\xff\n");
    xlane(PING).env(odd, odd).exits(0, "is not a setting of xlane");
}

#[test]
fn a_bad_value_stops_any_command_before_it_starts() {
    for (command, name, value, allowed) in [
        ("run -n 2 true", "XLANE_THREADS", "0", "a number from 1 to 256"),
        ("demo --transport tcp", "XLANE_TRANSPORT", "rdma", "auto, shm, tcp, ucx or hixl"),
        ("doctor", "XLANE_PEER_TIMEOUT", "30", "a time of 100ms or more"),
        ("demo", "XLANE_LOG", "dbug", "a level such as debug"),
        ("sched top", "XLANE_RENDEZVOUS", "head", "HOST:PORT"),
        ("serve absent", "XLANE_HIXL_ENDPOINTS", "prot=roce", "entries such as"),
    ] {
        xlane(command).env(name, value).fails(&format!("{name} is {value:?}"));
        xlane(command).env(name, value).fails(&format!("; set it to {allowed}"));
    }
}

#[test]
fn the_doctor_lists_what_is_in_force_but_not_the_secret() {
    let mut doctor = xlane("doctor --json");
    let output = doctor.env("XLANE_THREADS", "3").env("XLANE_SECRT", "hidden").output().unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    for finding in [
        r#""XLANE_SECRET","works":true,"detail":"set, and not shown""#,
        r#""XLANE_THREADS","works":true,"detail":"3""#,
        r#""XLANE_TCP_STREAMS","works":true,"detail":"not set, so 3""#,
        r#""XLANE_SECRT","works":false"#,
    ] {
        assert_says(&report, finding);
    }
    assert!(!report.contains("the tests' secret") && !report.contains("hidden"), "{report}");
}

#[test]
fn the_bindings_to_ascend_read_the_variables_that_are_listed() {
    use xlane_core::settings::{ACL_LIBRARY, HIXL_LIBRARY};
    let read = [acl_sys::LIBRARY_VARIABLE, acl_sys::hixl::LIBRARY_VARIABLE];
    assert_eq!(read, [ACL_LIBRARY.name, HIXL_LIBRARY.name]);
}

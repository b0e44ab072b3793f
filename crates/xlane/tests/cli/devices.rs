//! The commands on accelerators, over the stand-ins for their drivers.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};
use xlane_tests::stand_in::{self, Control, Face, Session};

use crate::harness::*;

/// Each path for device memory, with the flags that select it.
const DEVICE_PATHS: [(&str, &str); 3] =
    [("ipc", "--device-path ipc"), ("ring", "--device-path staged"), ("tcp", "--transport tcp")];

struct Backend {
    name: &'static str,
    face: &'static Face,
    /// What its driver is called for once in each process that opens a device.
    opens: &'static str,
}

const BACKENDS: &[Backend] = &[
    Backend { name: "ascend", face: &stand_in::ACL, opens: "aclrtSetDevice" },
    #[cfg(feature = "cuda")]
    Backend { name: "cuda", face: &stand_in::CUDA, opens: "cuDevicePrimaryCtxRetain" },
];

impl Backend {
    /// Runs `test` with the first device's name. At least so many `processes` must have opened a
    /// device and exited, and none may have broken a rule or leaked.
    fn check(&self, processes: u64, test: impl FnOnce(&Session, &str)) {
        let session = Session::on(self.face);
        test(&session, &format!("{}:0", self.name));
        let report = session.report();
        report.assert_clean();
        assert!(report.calls_to(self.opens) >= processes, "{:?}", report.calls);
    }
}

fn on(session: &Session, args: &str) -> Command {
    let mut command = xlane(args);
    command.envs(session.environment());
    command
}

#[test]
fn the_sample_goes_through_the_demo_on_every_device_path() {
    for backend in BACKENDS {
        for (path, flags) in DEVICE_PATHS {
            // The parent opens the device again, for the plain copy.
            backend.check(3, |session, device| {
                let mut demo = on(session, &format!("demo --device {device} {flags}"));
                let report = demo.arg(SAMPLE).succeeds();
                assert_says(&report, &format!(" on {device}\npath      {path}:"));
                assert_says(&report, "verified  all 1341752 bytes");
            });
        }
    }
}

#[test]
fn a_file_is_pulled_between_any_two_places() {
    // Three windows, and a part of one.
    let (folder, content) = (Folder::new(), layered(5, 5_000_001));
    let (file, out) = (folder.write("served", &content), folder.path("pulled"));
    let pull = |session: &Session, server: &Server, flags: &str, path: &str| {
        let said = server.pull(&out, flags).envs(session.environment()).succeeds();
        assert_says(&said, &format!("path {path}"));
        assert!(fs::read(&out).unwrap() == content, "the file differs after {flags}");
        fs::remove_file(&out).unwrap();
    };
    for backend in BACKENDS {
        backend.check(6, |session, device| {
            let server = Server::run(on(session, &format!("serve --device {device}")).arg(&file));
            for (path, flags) in DEVICE_PATHS {
                pull(session, &server, &format!("--device {device} {flags}"), path);
            }
            pull(session, &server, &format!("--device {}:1", backend.name), "ipc");
            pull(session, &server, "--device host", "ring");
            assert!(server.process.end_with(Signal::TERM).success());

            pull(session, &Server::start(&file, ""), &format!("--device {device}"), "pooled");
        });
    }
}

#[test]
fn transfers_verify_on_every_device_path_in_both_directions() {
    for backend in BACKENDS {
        for (path, flags) in DEVICE_PATHS {
            for (op, memory) in [("read", "caller"), ("write", "pooled")] {
                backend.check(2, |session, device| {
                    let mut bench = on(session, &format!("bench transfer {flags} --blocks 20"));
                    bench.args(["--device", device, "--op", op, "--memory", memory, "--json"]);
                    let [row] = bench.rows().try_into().unwrap();
                    assert_has(&row, json!({"device": device, "path": path, "op": op}));
                    assert_has(&row, json!({"bytes": 20 * 147_456, "verified": true}));
                });
            }
        }
    }
}

#[test]
fn kv_verifies_across_three_processes_on_every_device_path() {
    for backend in BACKENDS {
        for (_, flags) in DEVICE_PATHS {
            backend.check(3, |session, device| {
                let mut bench = on(session, &format!("bench kv --ranks 3 --keys 3 {flags}"));
                let rows = bench.args(["--device", device, "--runs", "1", "--json"]).rows();
                assert_eq!(rows.len(), 2);
                for (row, op) in rows.iter().zip(["write", "read"]) {
                    assert_has(row, json!({"device": device, "op": op, "ranks": 3}));
                    assert_has(row, json!({"bytes": 3 * 8_994_816, "verified": true}));
                }
            });
        }
    }
}

#[test]
fn the_commands_run_over_ascends_fabric() {
    let (folder, flags) = (Folder::new(), "--device ascend:0 --transport hixl");
    BACKENDS[0].check(7, |session, _| {
        let report = on(session, &format!("demo {flags}")).arg(SAMPLE).succeeds();
        assert_says(&report, "path      hixl:");
        let rows =
            on(session, &format!("bench kv --ranks 3 --keys 3 --runs 1 --json {flags}")).rows();
        assert_eq!(rows.len(), 2);
        rows.iter().for_each(|row| assert_has(row, json!({"transport": "hixl", "verified": true})));

        let (server, out) =
            (Server::run(on(session, &format!("serve {flags}")).arg(SAMPLE)), folder.path("out"));
        assert_says(&server.pull(&out, flags).envs(session.environment()).succeeds(), "path hixl");
        assert!(fs::read(&out).unwrap() == fs::read(SAMPLE).unwrap());
        let doctor = format!("doctor {} --transport hixl --timeout 60s", server.address);
        assert_says(&on(session, &doctor).succeeds(), "path hixl (median of");
        server.pull(&out, "--transport hixl").envs(session.environment()).fails("in host memory");
        assert!(server.process.end_with(Signal::TERM).success());
    });
}

fn finding(findings: &[Value], name: &str) -> (bool, String) {
    let found = findings.iter().find(|row| row["name"] == name);
    let found = found.unwrap_or_else(|| panic!("no {name} in {findings:?}"));
    (found["works"].as_bool().unwrap(), found["detail"].as_str().unwrap().to_owned())
}

#[test]
fn the_doctor_tries_each_device_and_the_paths_for_its_memory() {
    for backend in BACKENDS {
        backend.check(2, |session, device| {
            let findings = on(session, "doctor --json").rows();
            for name in [device, &format!("{}:1", backend.name), "ipc", "staged"] {
                let (works, detail) = finding(&findings, name);
                assert!(works, "{name}: {detail}");
            }
            assert_eq!(finding(&findings, "hixl").0, backend.name == "ascend");
        });
    }
}

/// A machine that lacks something, the back end that needs it, and what is then said.
fn lacking_machines() -> Vec<(Session, &'static str, [&'static str; 2])> {
    let no_library = Session::new().with_variable("XLANE_ACL_LIBRARY", "/absent/libacl_rt.so");
    vec![
        (no_library, "ascend", ["cannot load the Ascend runtime", "Tried: /absent/libacl_rt.so"]),
        (Session::new().with(Control::Driver(false)), "ascend", ["driver is missing", "install"]),
        (Session::new().with(Control::Devices(0)), "ascend", ["shows no device", "/dev/davinci"]),
        #[cfg(feature = "cuda")]
        (Session::on(&stand_in::CUDA).with(Control::Devices(0)), "cuda", ["NO_DEVICE", "cuInit"]),
    ]
}

#[test]
fn the_doctor_explains_a_missing_library_driver_or_device() {
    for (session, backend, words) in lacking_machines() {
        let findings = on(&session, "doctor --json").rows();
        let (works, detail) = finding(&findings, backend);
        assert!(!works && finding(&findings, "host").0);
        words.iter().for_each(|words| assert_says(&detail, words));
    }
}

#[test]
fn no_command_falls_back_from_an_absent_device_to_the_host() {
    let (folder, server) = (Folder::new(), Server::start(SAMPLE, ""));
    let absent = lacking_machines().into_iter();
    let absent = absent.map(|(session, name, [cause, _])| (session, format!("{name}:0"), cause));
    let past_the_last = (Session::new(), "ascend:2".into(), "the last Ascend device is ascend:1");
    for (session, device, cause) in absent.chain([past_the_last]) {
        let mut commands = ["demo", "serve", "bench transfer", "bench kv --keys 1"].map(xlane);
        commands[1].arg(SAMPLE);
        for mut command in commands.into_iter().chain([server.pull(&folder.path("out"), "")]) {
            command.args(["--device", &device]).envs(session.environment()).fails(cause);
        }
        session.report().assert_clean();
    }
    assert!(folder.names().is_empty());
}

#[test]
fn a_cache_that_the_device_cannot_hold_is_an_error() {
    let session = Session::new().with(Control::DeviceMemory(1 << 20));
    for command in ["demo", "bench kv"] {
        on(&session, command)
            .args(["--device", "ascend:0"])
            .fails("ACL_ERROR_RT_MEMORY_ALLOCATION");
    }
    session.report().assert_clean();
}

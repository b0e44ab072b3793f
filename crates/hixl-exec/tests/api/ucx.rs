//! UCX takes its settings from the environment, and unless told otherwise listens on every
//! interface. So these tests run only in a child process, which one of them starts.

use std::io::{Write, stderr};
use std::process::Command;
use std::{env, fs};

use hixl_exec::{Access, ErrorKind, HostMemory, Options, Path, Priority, Transport};

use crate::fixture::{LONG, ON_UCX, Pair, contents, eventually, kind, pattern, piece, settings};

const SIZE: u64 = 8 << 20;
const NO_UCX: &str = "cannot open UCX";

/// Runs the tests whose names have one of `filters` in them, and gives what they print.
fn run(filters: &[&str], variable: (&str, &str)) -> Result<String, String> {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(filters).args(["--include-ignored", "--skip=ucx::outside::"]);
    command.env(ON_UCX, "1").env("UCX_NET_DEVICES", "lo").env(variable.0, variable.1);
    let output = command.output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(printed) } else { Err(printed) }
}

fn passes(filters: &[&str], layers: &str) {
    match run(filters, ("UCX_TLS", layers)) {
        Ok(printed) => assert!(!printed.contains(" 0 passed"), "{printed}"),
        Err(printed) if printed.contains(NO_UCX) => {
            let line = format!("\nSKIPPED the interface on UCX's {layers}: {NO_UCX}\n");
            stderr().write_all(line.as_bytes()).unwrap();
        }
        Err(printed) => panic!("{printed}"),
    }
}

mod outside {
    use super::*;

    #[test]
    fn the_interface_holds_on_tcp() {
        passes(&["handles::", "regions::", "transfers::", "ucx::"], "tcp");
    }

    #[test]
    fn accidents_corrupt_nothing_on_cross_memory_attach() {
        passes(&["churn::", "ucx::"], "posix,cma");
    }

    #[test]
    fn a_miss_names_what_was_tried_and_the_cure() {
        let printed = run(&["ucx::both"], ("XLANE_UCX_LIBRARY", "/absent/libucp.so")).unwrap_err();
        for part in [NO_UCX, "1.13 or later", "/absent/libucp.so", "No such file"] {
            assert!(printed.contains(part), "{part:?} is not in {printed}");
        }
    }
}

#[test]
#[ignore = "another test runs it, in a process of its own"]
fn both_ends_have_to_ask_for_it() {
    use Transport::{Auto, Tcp, Ucx};
    let link = |dialler, listener| {
        let [ours, theirs] =
            [dialler, listener].map(|it| settings().transport(it).build().unwrap());
        ours.connect(theirs.address(), LONG).map(|peer| peer.transport())
    };
    assert_eq!(link(Ucx, Ucx), Ok(Ucx));
    for (dialler, listener) in [(Ucx, Auto), (Auto, Ucx), (Tcp, Ucx)] {
        let refusal = link(dialler, listener).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Unsupported);
        assert!(refusal.to_string().contains(&format!("{dialler} and the peer's is {listener}")));
    }
}

#[test]
#[ignore = "another test runs it, in a process of its own"]
fn the_process_keeps_its_signals() {
    const SIGHUP: u64 = 1;
    const SIGILL: u64 = 1 << 3;
    let _engine = settings().transport(Transport::Ucx).build().unwrap();
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
    assert_eq!(u64::from_str_radix(caught.trim(), 16).unwrap() & (SIGHUP | SIGILL), 0);
}

/// Each close unmaps memory that the server is answering from, and so costs the link its server.
#[test]
#[ignore = "another test runs it, in a process of its own"]
fn a_source_that_is_unmapped_in_flight_fails_no_other_transfer() {
    let pair = Pair::new(Path::Ucx, SIZE);
    let (whole, scratch) = (piece(0, 0, SIZE), pair.ours.alloc("scratch", SIZE, Access::empty()));
    let (scratch, pieces) = (scratch.unwrap(), vec![whole; 10_000]);
    let urgent = || Options::new(LONG).priority(Priority::Urgent);
    for _ in 0..10 {
        pair.local.write_at(0, &vec![0; SIZE as usize]).unwrap();
        scratch.write_at(0, &[0]).unwrap();
        let memory = HostMemory::private(SIZE).unwrap();
        let doomed = pair.theirs.register_memory("doomed", memory, Access::READ).unwrap();
        doomed.write_at(0, &[1]).unwrap();
        let remote = pair.peer.region("doomed", LONG).unwrap();
        let endless = pair.peer.start_read(&scratch, &remote, &pieces, urgent()).unwrap();
        eventually(|| contents(&scratch)[0] == 1);
        let other = pair.peer.start_read(&pair.local, &pair.remote, &[whole], LONG).unwrap();

        doomed.close().unwrap();
        assert_eq!(kind(endless.wait()), ErrorKind::Revoked);
        assert_eq!(other.wait().unwrap().path, Path::Ucx);
        assert!(contents(&pair.local) == pattern(SIZE));
    }
}

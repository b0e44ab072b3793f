//! What `serve` and `pull` refuse, and what a failed pull leaves behind.

use std::fs;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::Stdio;

use rustix::process::Signal;

use crate::harness::*;

#[track_caller]
fn assert_untouched(folder: &Folder) {
    assert_eq!(folder.names(), ["out"]);
    assert!(fs::read(folder.path("out")).unwrap() == b"old", "the old file was replaced");
}

#[test]
fn broken_files_are_refused_with_the_cause() {
    let whole = layered(2, 100);
    let wrong_shape = r#"{"a":{"dtype":"F32","shape":[3],"data_offsets":[0,8]}}"#;
    let wrong_type = r#"{"a":{"dtype":"F33","shape":[2],"data_offsets":[0,8]}}"#;
    let folder = Folder::new();
    for (bytes, cause) in [
        (Vec::new(), "it has only 0 bytes"),
        (b"version https://git-lfs".to_vec(), "not a safetensors file"),
        (whole[..20].to_vec(), "cut short"),
        (whole[..whole.len() - 1].to_vec(), "200 bytes of tensors, but 199 follow"),
        (safetensors("{}", 1), "0 bytes of tensors, but 1 follow"),
        (safetensors(wrong_shape, 8), "invalid shape"),
        (safetensors(wrong_type, 8), "F33"),
    ] {
        let file = folder.write("broken", bytes);
        xlane("serve").arg(&file).fails(cause);
        xlane("demo").arg(&file).fails(cause);
    }
    xlane("serve").arg(folder.path("two\nlines")).fails(r"two\nlines: No such file");
    xlane("serve").arg(folder.path("")).fails("not a regular file");
}

#[test]
fn a_bad_destination_is_refused_before_connecting() {
    let folder = Folder::new();
    let _socket = UnixListener::bind(folder.path("socket")).unwrap();
    for (out, cause) in [
        (folder.path("."), "it is a folder"),
        (folder.path("new/"), "it is a folder"),
        (folder.path("missing/out"), "there is no folder"),
        (folder.path("socket"), "device, pipe or socket"),
        (folder.path(&"n".repeat(300)), "too long"),
    ] {
        xlane("pull not-an-address --out").arg(out).fails(cause);
    }
    assert_eq!(folder.names(), ["socket"]);
}

#[test]
fn a_refused_pull_harms_nothing() {
    let (server, folder) = (Server::start(SAMPLE, ""), Folder::new());
    let out = folder.write("out", "old");
    server.pull(&out, "").env("XLANE_SECRET", "another").fails("secret");
    server.pull(&out, "--layers 30..32").fails("it has 0..30");
    xlane(&format!("serve --listen {}", server.address)).arg(SAMPLE).fails("choose another port");

    server.process.signal(Signal::STOP);
    wait_until_stopped(&server.process);
    server.pull(&out, "--timeout 100ms").fails("100ms");
    assert_untouched(&folder);
}

#[test]
fn a_pull_that_is_cut_off_harms_nothing() {
    let (source, folder) = (Folder::new(), Folder::new());
    let (file, out) = (source.write("in", layered(1, 100 << 20)), folder.path("out"));
    let server = Server::start(file, "");

    // Not SIGINT, which a shell has its background jobs ignore.
    for signal in [Signal::KILL, Signal::TERM] {
        let pull = stopped_midway(&server, &out);
        pull.signal(signal);
        assert_eq!(pull.end_with(Signal::CONT).code(), None);
        assert_untouched(&folder);
    }

    let pull = stopped_midway(&server, &out);
    drop(server);
    assert_eq!(pull.end_with(Signal::CONT).code(), Some(1));
    assert_untouched(&folder);
}

/// A pull onto an old file, stopped after writing a little. One that gets too far is run again.
fn stopped_midway(server: &Server, out: &Path) -> Running {
    eventually(|| {
        fs::write(out, "old").unwrap();
        let mut pull =
            Running::start(server.pull(out, "--transport tcp --timeout 60s").stderr(Stdio::null()));
        let ended = eventually(|| match written(&pull, out) {
            0 => pull.0.try_wait().unwrap().map(|_| true),
            _ => Some(false),
        });
        if ended {
            return None;
        }
        pull.signal(Signal::STOP);
        wait_until_stopped(&pull);
        (1..50 << 20).contains(&written(&pull, out)).then_some(pull)
    })
}

/// The length of the file that `pull` has open beside `out`.
fn written(pull: &Running, out: &Path) -> u64 {
    let folder = out.parent().unwrap();
    let open = fs::read_dir(pull.proc("fd")).into_iter().flatten().flatten().map(|fd| fd.path());
    let mut beside =
        open.filter(|fd| fs::read_link(fd).is_ok_and(|to| to.parent() == Some(folder)));
    beside.next().and_then(|fd| fs::metadata(fd).ok()).map_or(0, |file| file.len())
}

fn wait_until_stopped(process: &Running) {
    eventually(|| {
        let stat = fs::read_to_string(process.proc("stat")).unwrap();
        (stat.contains(") T ") || stat.contains(") Z ")).then_some(())
    });
}

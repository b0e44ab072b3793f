//! Files that go through `serve` and `pull`.

use std::fs::{self, Permissions};
use std::io::Read;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::thread;

use rustix::process::Signal;
use safetensors::SafeTensors;

use crate::harness::*;

/// Scalars, empty tensors, sub-byte types, odd names, and a header in no order.
const ODD_HEADER: &str = r#"{
    "层.2.键":  {"dtype": "F4",      "shape": [2, 3], "data_offsets": [13, 16]},
    "__metadata__": {"note": "naïve \"quoted\"\n", "": ""},
    "step":    {"dtype": "I64",     "shape": [],     "data_offsets": [0, 8]},
    "h.0.nil": {"dtype": "F32",     "shape": [4, 0], "data_offsets": [8, 8]},
    "h.1.k":   {"dtype": "F8_E4M3", "shape": [5],    "data_offsets": [8, 13]},
    "h7_3":    {"dtype": "F6_E2M3", "shape": [4],    "data_offsets": [16, 19]},
    "":        {"dtype": "BOOL",    "shape": [1],    "data_offsets": [19, 20]}
}  "#;

#[track_caller]
fn assert_same_file(a: impl AsRef<Path>, b: impl AsRef<Path>) {
    assert!(fs::read(a).unwrap() == fs::read(b).unwrap(), "the files differ");
}

/// Checks that `part` has the metadata of `whole`, and exactly its tensors called `names`.
#[track_caller]
fn assert_excerpt(part: &Path, whole: impl AsRef<Path>, names: &[&str]) {
    let files = [fs::read(part).unwrap(), fs::read(whole).unwrap()];
    let headers = files.each_ref().map(|file| SafeTensors::read_metadata(file).unwrap());
    assert_eq!(headers[0].1.metadata(), headers[1].1.metadata());
    assert_eq!(headers[0].0 % 8, 0, "the tensors are not aligned");
    let [part, whole] = files.each_ref().map(|file| SafeTensors::deserialize(file).unwrap());
    assert_eq!(part.len(), names.len(), "{:?}", part.names());
    for name in names {
        assert!(part.tensor(name).unwrap() == whole.tensor(name).unwrap(), "{name} differs");
    }
}

#[test]
fn the_sample_arrives_unchanged_on_every_path() {
    let folder = Folder::new();
    for (path, memory, flags) in PATHS {
        let server = Server::start(SAMPLE, &format!("--memory {memory}"));
        let report = server.pull(&folder.path(path), flags).succeeds();
        assert_says(&report, "pulled 60 tensors");
        assert_says(&report, &format!("path {}\n", between_strangers(path)));
        assert_same_file(folder.path(path), SAMPLE);
    }
    assert_eq!(folder.names(), ["cma", "pooled", "ring", "tcp"]);
}

#[test]
fn the_sample_arrives_over_ucx_if_both_ends_ask_for_it() {
    if !has_ucx() {
        return;
    }
    let (server, folder) = (Server::start(SAMPLE, "--transport ucx"), Folder::new());
    server.pull(&folder.path("out"), "").fails("transport is auto and the peer's is ucx");
    assert_says(&server.pull(&folder.path("out"), "--transport ucx").succeeds(), "path ucx\n");
    assert_same_file(folder.path("out"), SAMPLE);
}

#[test]
fn odd_files_arrive_unchanged_and_pass_the_demo() {
    let long_metadata = format!(r#"{{"__metadata__":{{"prompt":"{}"}}}}"#, "x".repeat(9 << 20));
    let files = [
        safetensors(ODD_HEADER, 20),
        safetensors("{}", 0),
        safetensors(&long_metadata, 0),
        layered(70_000, 3),
    ];
    let folder = Folder::new();
    for file in files {
        let (original, copy) = (folder.write("in", file), folder.path("out"));
        let server = Server::start(&original, "");
        server.pull(&copy, "").succeeds();
        assert_same_file(&copy, &original);
        xlane("demo").arg(original).succeeds();
    }
}

#[test]
fn many_pull_a_file_of_several_windows_at_once() {
    let folder = Folder::new();
    let original = folder.write("in", layered(3, 9_000_001));
    let server = Server::start(&original, "--memory caller");
    thread::scope(|scope| {
        for (name, _, flags) in PATHS {
            let (copy, original, server) = (folder.path(name), &original, &server);
            scope.spawn(move || {
                server.pull(&copy, flags).succeeds();
                assert_same_file(&copy, original);
                server.pull(&copy, &format!("{flags} --layers 1..")).succeeds();
                assert_excerpt(&copy, original, &["h.1", "h.2"]);
            });
        }
    });
}

#[test]
fn layers_are_chosen_by_number_and_exclude_the_end() {
    let (server, folder) = (Server::start(SAMPLE, ""), Folder::new());
    let out = folder.path("out");
    assert_says(&server.pull(&out, "--layers 9..11").succeeds(), "4 of 60 tensors");
    assert_excerpt(
        &out,
        SAMPLE,
        &["layers.9.key", "layers.9.value", "layers.10.key", "layers.10.value"],
    );
    server.pull(&out, "--layers 29..99 --transport tcp").succeeds();
    assert_excerpt(&out, SAMPLE, &["layers.29.key", "layers.29.value"]);
}

#[test]
fn tensors_with_no_number_belong_to_no_layer() {
    let folder = Folder::new();
    let (original, out) = (folder.write("in", safetensors(ODD_HEADER, 20)), folder.path("out"));
    let server = Server::start(&original, "");
    for (range, names) in [
        ("..", &["h.0.nil", "h.1.k", "层.2.键", "h7_3"][..]),
        ("..1", &["h.0.nil"]),
        ("7", &["h7_3"]),
    ] {
        server.pull(&out, &format!("--layers {range}")).succeeds();
        assert_excerpt(&out, &original, names);
    }
    server.pull(&out, "--layers 3..7").fails("no tensor is in layers 3..7; it has 0..3, 7..8");
    Server::start(folder.write("bare", safetensors("{}", 0)), "")
        .pull(&out, "--layers 0..")
        .fails("no tensor has a layer number");
}

#[test]
fn a_pull_writes_through_a_link_and_keeps_permissions() {
    let (server, folder) = (Server::start(SAMPLE, ""), Folder::new());
    let mode = |name| fs::metadata(folder.path(name)).unwrap().permissions().mode() & 0o777;
    let private = folder.write("private", "old");
    let usual_mode = mode("private");
    fs::set_permissions(&private, Permissions::from_mode(0o600)).unwrap();

    for (link, target, target_mode) in [("to-old", "private", 0o600), ("to-new", "new", usual_mode)]
    {
        symlink(target, folder.path(link)).unwrap();
        server.pull(Path::new(link), "").current_dir(folder.path("")).succeeds();
        assert!(folder.path(link).is_symlink());
        assert_same_file(folder.path(target), SAMPLE);
        assert_eq!(mode(target), target_mode);
    }
}

#[test]
fn progress_shows_on_a_terminal() {
    let (mut screen, terminal) = terminal();
    let (server, folder) = (Server::start(SAMPLE, ""), Folder::new());
    let pull =
        Running::start(server.pull(&folder.path("out"), "").env("TERM", "xterm").stderr(terminal));
    let mut shown = Vec::new();
    // A terminal that nobody holds open any more reads as an error.
    screen.read_to_end(&mut shown).unwrap_err();
    drop(pull);
    assert_says(&String::from_utf8_lossy(&shown), "/1.28 MiB");
}

#[test]
fn serve_advertises_an_address_and_ends_cleanly() {
    for signal in [Signal::INT, Signal::TERM] {
        let server = Server::start(SAMPLE, "--advertise localhost");
        assert!(server.address.starts_with("localhost:"), "{}", server.address);
        server.pull(&Folder::new().path("out"), "").succeeds();
        assert_eq!(server.process.end_with(signal).code(), Some(0));
    }
}

#[test]
fn a_pull_is_encrypted_if_both_ends_ask_and_refused_if_one_does() {
    let (plain, encrypted) = (Server::start(SAMPLE, ""), Server::start(SAMPLE, "--tls"));
    let folder = Folder::new();
    let out = folder.path("out");
    plain.pull(&out, "--tls").fails("this end requires TLS and the peer has it off");
    encrypted.pull(&out, "").fails("the peer requires TLS and this end has it off");
    plain.pull(&out, "").env("XLANE_TLS", "yes please").fails("set it to 1 or 0");
    let report = encrypted.pull(&out, "--transport tcp").env("XLANE_TLS", "1").succeeds();
    assert_says(&report, "path tcp with TLS");
    assert!(fs::read(&out).unwrap() == fs::read(SAMPLE).unwrap());
    assert!(!encrypted.pull(&out, "--tls").succeeds().contains("TLS"), "this is shared memory");
}

//! Opening real shared libraries, and calling into them.

#![expect(unsafe_code)]

mod support;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::ptr::null_mut;

use acl_sys::*;
use support::build_library;
use tempfile::tempdir;

fn open(path: impl AsRef<Path>) -> Result<Acl, LoadError> {
    // SAFETY: the libraries are ours, and the tests call only functions that have bodies.
    unsafe { Acl::open(path) }
}

fn open_without(missing: &[&str]) -> Result<Acl, LoadError> {
    let dir = tempdir().unwrap();
    let path = dir.path().join("libacl_rt.so");
    build_library(&path, missing);
    open(path)
}

#[test]
fn arguments_and_results_cross_to_c_and_back() {
    let acl = open_without(&[]).unwrap();
    assert_eq!(acl.capabilities(), Capabilities::all());
    let (mut to, from) = ([0u8; 4], *b"lane");
    let (mut a, mut b, mut c) = (0, 0, 0);
    let kind = aclrtMemcpyKind::ACL_MEMCPY_DEVICE_TO_HOST;
    let flags = EventFlags::ACL_EVENT_SYNC | EventFlags::ACL_EVENT_TIME_LINE;
    // SAFETY: every pointer that the library uses is to a local of the right size.
    unsafe {
        let mut copy =
            |max| acl.aclrtMemcpy(to.as_mut_ptr().cast(), max, from.as_ptr().cast(), 4, kind);
        assert_eq!(name(copy(3)), Some("ACL_ERROR_RT_PARAM_INVALID"));
        assert_eq!(copy(4), 2);
        assert_eq!(acl.aclrtCreateEventWithFlag(null_mut(), flags), 9);
        assert_eq!(acl.aclrtGetVersion(&mut a, &mut b, &mut c), Some(ACL_SUCCESS));
    }
    assert_eq!((to, a, b, c), (from, 1, 17, 2));
}

#[test]
fn an_enum_holds_a_value_that_has_no_name() {
    let acl = open_without(&[]).unwrap();
    let mut status = aclrtStreamStatus::ACL_STREAM_STATUS_NOT_READY;
    assert_eq!(format!("{status:?}"), "ACL_STREAM_STATUS_NOT_READY");
    // SAFETY: the library writes to `status` only.
    unsafe { acl.aclrtStreamQuery(null_mut(), &mut status) };
    assert_eq!(format!("{status:?}"), "aclrtStreamStatus(12345)");
}

#[test]
fn an_absent_optional_function_clears_its_capability_and_answers_none() {
    let acl = open_without(&["aclrtGetVersion"]).unwrap();
    assert_eq!(acl.capabilities(), Capabilities::all() - Capabilities::API_VERSION);
    // SAFETY: nothing is called.
    assert_eq!(unsafe { acl.aclrtGetVersion(null_mut(), null_mut(), null_mut()) }, None);

    for half in ["aclrtMemcpyBatchV2", "aclrtMemcpyBatchAsyncV2"] {
        let acl = open_without(&[half]).unwrap();
        assert_eq!(acl.capabilities(), Capabilities::all() - Capabilities::BATCH_V2);
    }
}

#[test]
fn a_missing_required_function_is_named() {
    let error = open_without(&["aclrtStreamAbort"]).unwrap_err();
    assert_eq!(error.attempts()[0].reason, Reason::MissingSymbol("aclrtStreamAbort".into()));
    assert!(error.to_string().contains("libacl_rt.so: it lacks the function `aclrtStreamAbort`"));
}

#[test]
fn hixl_from_cann_9_0_0_is_refused_with_the_release_that_is_needed() {
    let dir = tempdir().unwrap();
    let open = |name, missing: &[&str]| {
        // SAFETY: the library is ours, and nothing in it is called.
        unsafe { hixl::Hixl::open(install(dir.path(), name, missing)) }
    };
    open("new.so", &[]).unwrap();
    let old = open("old.so", &["HixlCSClientBatchPutSync", "HixlCSClientBatchGetSync"]);
    let message = old.unwrap_err().to_string();
    assert!(message.contains("old.so: it is from CANN 9.0.0"), "{message}");
    assert!(message.ends_with("9.1.0 or later is needed"), "{message}");

    let other = open("other.so", &["HixlCSServerCreate"]).unwrap_err();
    assert_eq!(other.attempts()[0].reason, Reason::MissingSymbol("HixlCSServerCreate".into()));
}

#[test]
fn what_is_no_library_is_an_error() {
    let dir = tempdir().unwrap();
    let text = dir.path().join("text.so");
    std::fs::write(&text, "no library, but long enough to have a header\n".repeat(9)).unwrap();
    for path in [text, dir.path().into(), dir.path().join("absent.so"), "".into(), "a\0b".into()] {
        let error = open(&path).unwrap_err();
        let [Attempt { path: tried, reason: Reason::Unopened(why), .. }] = error.attempts() else {
            panic!("{error:?}");
        };
        assert!(*tried == path && !why.is_empty(), "{error:?}");
    }
}

#[test]
fn a_library_outlives_its_handle() {
    let acl = open_without(&[]).unwrap();
    let path = acl.path().display().to_string();
    drop(acl);
    assert!(std::fs::read_to_string("/proc/self/maps").unwrap().contains(&path));
}

#[test]
fn error_codes_have_names() {
    assert_eq!(name(0), Some("ACL_SUCCESS"));
    assert_eq!(name(107_002), Some("ACL_ERROR_RT_CONTEXT_NULL"));
    assert_eq!(name(-1), None);
}

#[test]
#[ignore = "run by `load_with`, in an environment of its own"]
fn report_what_load_finds() {
    match Acl::load() {
        Ok(acl) => eprint!("found {}", acl.path().display()),
        Err(error) => eprint!("{error}"),
    }
}

fn load_with(environment: &[(&str, &Path)]) -> String {
    let child = Command::new(std::env::current_exe().unwrap())
        .args(["report_what_load_finds", "--ignored", "--nocapture"])
        .env_clear()
        .envs(environment.iter().copied())
        .output()
        .unwrap();
    assert!(child.status.success());
    String::from_utf8(child.stderr).unwrap()
}

/// The search would find a real installation before those that a test makes.
fn cann_is_installed() -> bool {
    let installed = load_with(&[]).starts_with("found");
    if installed {
        eprintln!("SKIPPED: this machine has CANN");
    }
    installed
}

fn install(root: &Path, name: &str, missing: &[&str]) -> PathBuf {
    let path = root.join("lib64").join(name);
    build_library(&path, missing);
    path
}

fn found(path: impl AsRef<Path>) -> String {
    format!("found {}", path.as_ref().display())
}

#[test]
fn the_variable_is_the_only_thing_tried() {
    let root = tempdir().unwrap();
    install(root.path(), "libacl_rt.so", &[]);
    let chosen = install(root.path(), "chosen.so", &[]);
    let with = |path| load_with(&[(LIBRARY_VARIABLE, path), ("ASCEND_HOME_PATH", root.path())]);
    assert_eq!(with(&chosen), found(&chosen));

    let absent = root.path().join("absent.so");
    let message = with(&absent);
    let [cure, attempt] = message.lines().collect::<Vec<_>>()[..] else { panic!("{message}") };
    assert!(cure.contains(LIBRARY_VARIABLE) && attempt.contains("absent.so: "), "{message}");
}

#[test]
fn the_search_keeps_its_order() {
    if cann_is_installed() {
        return;
    }
    let dir = tempdir().unwrap();
    let [linker, home, toolkit] = ["linker", "home", "toolkit"].map(|name| dir.path().join(name));
    let load = || {
        load_with(&[
            (LIBRARY_VARIABLE, Path::new("")),
            ("LD_LIBRARY_PATH", &linker.join("lib64")),
            ("ASCEND_HOME_PATH", &home),
            ("ASCEND_TOOLKIT_HOME", &toolkit),
        ])
    };
    // From the last place to the first, so that each new library must win.
    for name in ["libascendcl.so", "libacl_rt.so"] {
        for root in [&toolkit, &home] {
            let path = install(root, name, &[]);
            assert_eq!(load(), found(path));
        }
        install(&linker, name, &[]);
        assert_eq!(load(), found(name));
    }
}

#[test]
fn a_miss_lists_everything_tried_once_with_its_reason() {
    if cann_is_installed() {
        return;
    }
    let dir = tempdir().unwrap();
    let old = install(dir.path(), "libacl_rt.so", &["aclInit"]);
    let message =
        load_with(&[("ASCEND_HOME_PATH", dir.path()), ("ASCEND_TOOLKIT_HOME", dir.path())]);
    let tried: Vec<_> =
        message.lines().skip(1).map(|line| line.trim().split_once(": ").unwrap()).collect();
    let paths: Vec<_> = tried.iter().map(|(path, _)| Path::new(path)).collect();
    let expected = [
        Path::new("libacl_rt.so"),
        &old,
        Path::new("/usr/local/Ascend/cann/lib64/libacl_rt.so"),
        Path::new("libascendcl.so"),
        &old.with_file_name("libascendcl.so"),
        Path::new("/usr/local/Ascend/cann/lib64/libascendcl.so"),
    ];
    assert_eq!(paths, expected);
    assert!(tried[0].1.contains("No such file"), "{message}");
    assert_eq!(tried[1].1, "it lacks the function `aclInit`");
}

//! A driver that is absent, old or without devices is an error that names the cure.

use std::fs;
use std::os::unix::fs::symlink;

use xlane_device::{DeviceId, ErrorKind};

use crate::support::*;

#[track_caller]
fn assert_refused(ordinal: u32, kind: ErrorKind, words: &str) {
    let error = xlane_device::open(DeviceId::new("cuda", ordinal)).unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

/// Runs `body` with `file` in the place of the driver's library.
fn with_library(file: &str, body: impl FnOnce()) {
    let Some(session) = stand_in() else { return };
    let folder = tempfile::tempdir().unwrap();
    for name in ["libcuda.so", "libcuda.so.1"] {
        symlink(file, folder.path().join(name)).unwrap();
    }
    session.with_variable("LD_LIBRARY_PATH", folder.path()).isolated(body);
}

#[test]
fn a_library_that_does_not_load() {
    with_library(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml"), || {
        assert_refused(0, ErrorKind::NotFound, "so.1: invalid ELF header); install the driver");
    });
}

#[test]
fn a_library_that_lacks_a_symbol() {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let libc = maps
        .split_whitespace()
        .find(|word| word.contains("/libc.so") || word.contains("/libc-"))
        .unwrap();
    with_library(libc, || assert_refused(0, ErrorKind::Unsupported, "lacks cu"));
}

#[test]
fn a_driver_that_is_too_old() {
    let Some(session) = stand_in() else { return };
    session.with_variable("STAND_IN_FOR_CUDA", "11080").isolated(|| {
        assert_refused(0, ErrorKind::Unsupported, "only CUDA 11.8; install one for CUDA 12.0");
    });
}

#[test]
fn a_driver_with_no_device() {
    let Some(session) = stand_in() else { return };
    session.with(Control::Devices(0)).isolated(|| {
        assert_refused(0, ErrorKind::NotFound, "code 100, CUDA_ERROR_NO_DEVICE");
    });
}

#[test]
fn an_ordinal_past_the_last() {
    on_any_gpu(|| assert_refused(u32::MAX, ErrorKind::NotFound, "the last GPU is cuda:"));
}

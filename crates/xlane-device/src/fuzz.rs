//! What names another process's memory, for the fuzzer. Nothing is imported.

use serde::Serialize;
use serde::de::DeserializeOwned;
use xlane_core::fuzz::Parser;

use crate::accelerator::sharing::Ticket;
use crate::export::{decode, encode};
use crate::hixl::Key;
use crate::host::export::Export;

/// Exports of each kind, and keys to memory on Ascend's fabric.
pub const PARSERS: &[Parser] = &[Parser { check, seeds }];

fn check(bytes: &[u8]) {
    assert_survives::<Export>("host", bytes);
    assert_survives::<Ticket>("ascend", bytes);
    if let Ok(key) = Key::from_bytes(bytes) {
        assert_eq!(Key::from_bytes(&key.to_bytes()), Ok(key));
    }
}

fn assert_survives<T: Serialize + DeserializeOwned>(backend: &str, bytes: &[u8]) {
    if let Ok(export) = decode::<T>(backend, bytes) {
        let sent = encode(backend, &export);
        assert_eq!(encode(backend, &decode::<T>(backend, &sent).unwrap()), sent);
    }
}

/// The real ones need a driver. Every field reads a 1 as something, so these are whole.
fn seeds() -> Vec<Vec<u8>> {
    let ones = [1_u8; 32];
    vec![encode("host", &ones), encode("ascend", &ones), [ones, ones].concat()]
}

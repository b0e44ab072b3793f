//! Fuzzes [`BUNDLE`].
#![no_main]
#![cfg(fuzzing)]

use xlane_fuzz::BUNDLE;

libfuzzer_sys::fuzz_target!(init: BUNDLE.sow(), |input: &[u8]| BUNDLE.check(input));

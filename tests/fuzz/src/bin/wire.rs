//! Fuzzes [`WIRE`].
#![no_main]
#![cfg(fuzzing)]

use xlane_fuzz::WIRE;

libfuzzer_sys::fuzz_target!(init: WIRE.sow(), |input: &[u8]| WIRE.check(input));

//! Fuzzes [`MODEL_FILE`].
#![no_main]
#![cfg(fuzzing)]

use xlane_fuzz::MODEL_FILE;

libfuzzer_sys::fuzz_target!(init: MODEL_FILE.sow(), |input: &[u8]| MODEL_FILE.check(input));

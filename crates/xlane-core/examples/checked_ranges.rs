//! Checks untrusted offsets against a buffer's size, and an untrusted count against its limit.

use xlane_core::{limits, span};

fn main() {
    for (offset, len) in [(2048, 4096), (1 << 20, 1), (u64::MAX, 2)] {
        match span(offset, len, 1 << 20) {
            Ok(range) => println!("{range:?} is in the buffer"),
            Err(error) => println!("{error}"),
        }
    }
    if let Err(error) = limits::PIECES.check(5_000_000) {
        println!("{:?}: {error}", error.kind());
    }
}

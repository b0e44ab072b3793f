//! Checks untrusted offsets against a buffer's size, and then against a lease.

use xlane_core::{RangeSet, span};

fn main() {
    let lease: RangeSet = [0..4096, 4096..8192, 16_384..20_480].into_iter().collect();
    for (offset, len) in [(2048, 4096), (8192, 1), (u64::MAX, 2)] {
        match span(offset, len, 1 << 20) {
            Ok(range) if lease.contains(&range) => println!("{range:?} is leased"),
            Ok(range) => println!("{range:?} is in the buffer, but not leased"),
            Err(error) => println!("{error}"),
        }
    }
}

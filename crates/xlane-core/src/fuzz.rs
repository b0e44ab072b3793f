//! What the fuzz targets in `tests/fuzz` are made of. Only `cargo fuzz` builds this.

/// One parser, as a fuzzer sees it.
#[derive(Clone, Copy, Debug)]
pub struct Parser {
    /// Parses any bytes, and panics if what it makes of them is wrong.
    pub check: fn(&[u8]),
    /// Real encodings, for the fuzzer to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

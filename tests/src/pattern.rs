//! Contents that show both where a byte came from and when.

use std::ops::Range;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

/// A prime, so that a byte misplaced by any likely distance, 4 GiB included, is out of step.
pub(crate) const PERIOD: usize = 65_521;

/// What a region is filled with. The low bits of a byte depend on its offset, and each pattern has
/// a high bit of its own, so that a single stray byte of it can be found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[repr(u8)]
pub enum Pattern {
    /// Zeros, as in a new region.
    Blank = 0,
    /// What a transfer is meant to move.
    Sent = 0x20,
    /// What an owner stores once it has its memory back.
    Reused = 0x40,
    /// What a second transfer moves.
    Later = 0x80,
}

impl Pattern {
    /// The `len` bytes at `offset`, where `len` is at most a period.
    pub(crate) fn bytes(self, offset: u64, len: usize) -> &'static [u8] {
        static TWO_PERIODS: [OnceLock<Vec<u8>>; 5] = [const { OnceLock::new() }; 5];
        let noise = |index: u64| (index * index).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 59;
        let byte = |index| if self == Self::Blank { 0 } else { self as u8 | noise(index) as u8 };
        let table = TWO_PERIODS[self as usize >> 5]
            .get_or_init(|| (0..PERIOD as u64).map(byte).collect::<Vec<_>>().repeat(2));
        &table[offset as usize % PERIOD..][..len]
    }

    pub(crate) fn occurs_in(self, bytes: &[u8]) -> bool {
        let (words, rest) = bytes.as_chunks();
        let bits = words.iter().fold(0, |bits, word| bits | u64::from_ne_bytes(*word));
        bits.to_ne_bytes().iter().chain(rest).any(|byte| byte & self as u8 != 0)
    }
}

/// `range` as offsets and lengths of at most a period.
pub(crate) fn periods(range: Range<u64>) -> impl Iterator<Item = (u64, usize)> {
    let end = range.end;
    range.step_by(PERIOD).map(move |at| (at, PERIOD.min((end - at) as usize)))
}

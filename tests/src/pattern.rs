//! Contents that show both where a byte came from and when.

use std::ops::Range;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

/// A prime, so that a byte misplaced by any likely distance, 4 GiB included, is out of step.
const PERIOD: usize = 65_521;
/// The most that is read or written at once. A device takes long over each call, however small.
pub(crate) const BLOCK: u64 = 1 << 20;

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
    /// The `len` bytes at `offset`, where `len` is at most a [`BLOCK`].
    pub(crate) fn bytes(self, offset: u64, len: usize) -> &'static [u8] {
        static TABLES: [OnceLock<Vec<u8>>; 5] = [const { OnceLock::new() }; 5];
        let noise = |index: u64| (index * index).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 59;
        let byte = |index| if self == Self::Blank { 0 } else { self as u8 | noise(index) as u8 };
        let period = || (0..PERIOD as u64).map(byte).collect::<Vec<_>>();
        let table =
            TABLES[self as usize >> 5].get_or_init(|| period().repeat(BLOCK as usize / PERIOD + 2));
        &table[offset as usize % PERIOD..][..len]
    }

    pub(crate) fn occurs_in(self, bytes: &[u8]) -> bool {
        let (words, rest) = bytes.as_chunks();
        let bits = words.iter().fold(0, |bits, word| bits | u64::from_ne_bytes(*word));
        bits.to_ne_bytes().iter().chain(rest).any(|byte| byte & self as u8 != 0)
    }
}

/// `range` as offsets and lengths, cut at each multiple of [`BLOCK`].
pub(crate) fn blocks(Range { start, end }: Range<u64>) -> impl Iterator<Item = (u64, usize)> {
    let cut = move |block: u64| (block * BLOCK).max(start)..((block + 1) * BLOCK).min(end);
    (start / BLOCK..end.div_ceil(BLOCK)).map(cut).map(|it| (it.start, (it.end - it.start) as usize))
}

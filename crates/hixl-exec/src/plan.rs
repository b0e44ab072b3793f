//! A piece list that has been checked and merged, and its division into chunks.

use std::{iter, mem};

use smallvec::SmallVec;
use xlane_core::{CopyRange, Error, ErrorKind, Result, limits};
use xlane_device::host::MAX_VECTORS;

use crate::memory::Bounds;
use crate::{Path, Receipt};

/// The most pieces in a chunk: one system call's worth, less its header and trailer.
pub(crate) const CHUNK_PIECES: usize = MAX_VECTORS - 2;

/// Ranges that lie within both ends of a transfer. None is empty.
#[derive(Debug, Default)]
pub(crate) struct Plan {
    ranges: SmallVec<[CopyRange; 4]>,
    bytes: u64,
}

/// A position in a plan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cursor {
    pub(crate) piece: usize,
    pub(crate) offset: u64,
}

/// The `len` bytes of a plan from `start` on: the unit of scheduling and of revocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Chunk {
    pub(crate) start: Cursor,
    pub(crate) len: u64,
}

/// The ranges of a chunk.
pub(crate) trait Ranges: Iterator<Item = CopyRange> + Clone {}

impl<I: Iterator<Item = CopyRange> + Clone> Ranges for I {}

impl Plan {
    pub(crate) fn new(
        ranges: impl ExactSizeIterator<Item = CopyRange>,
        src: &Bounds,
        dst: &Bounds,
    ) -> Result<Self> {
        let mut plan = Self::with_room(ranges.len() as u64)?;
        plan.extend(ranges, src, dst)?;
        Ok(plan)
    }

    pub(crate) fn with_room(pieces: u64) -> Result<Self> {
        limits::PIECES.check(pieces)?;
        Ok(Self { ranges: SmallVec::with_capacity(pieces as usize), bytes: 0 })
    }

    /// Checks and appends `ranges`, merging each that continues the last at both ends.
    pub(crate) fn extend(
        &mut self,
        ranges: impl Iterator<Item = CopyRange>,
        src: &Bounds,
        dst: &Bounds,
    ) -> Result<()> {
        // Copying first and merging in place keeps the vector out of the loop.
        let first = self.ranges.len();
        self.ranges.extend(ranges);
        let (list, mut kept, mut bytes) = (&mut self.ranges[..], first, self.bytes);
        for index in first..list.len() {
            let next = list[index];
            check_range(index, "source", src, next.src, next.len)?;
            check_range(index, "destination", dst, next.dst, next.len)?;
            // The limits on pieces and on regions keep this below 2^62.
            bytes += next.len;
            match list[..kept].last_mut() {
                Some(last)
                    if (last.src + last.len, last.dst + last.len) == (next.src, next.dst) =>
                {
                    last.len += next.len;
                }
                _ if next.len == 0 => {}
                _ => {
                    list[kept] = next;
                    kept += 1;
                }
            }
        }
        self.ranges.truncate(kept);
        self.bytes = bytes;
        Ok(())
    }

    pub(crate) fn ranges(&self) -> &[CopyRange] {
        &self.ranges
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(crate) fn receipt(&self, path: Path) -> Receipt {
        Receipt { bytes: self.bytes, pieces: self.ranges.len() as u64, path }
    }

    /// The whole plan as one chunk, if it has at most `max_bytes`.
    pub(crate) fn as_one_chunk(&self, max_bytes: u64) -> Option<Chunk> {
        let fits = self.bytes <= max_bytes && self.ranges.len() <= CHUNK_PIECES;
        fits.then_some(self.whole())
    }

    /// Moves `cursor` on by up to `max_bytes`, and returns what it passed. That is empty only at
    /// the plan's end, or when no bytes were asked for.
    pub(crate) fn advance(&self, cursor: &mut Cursor, max_bytes: u64) -> Chunk {
        let mut chunk = Chunk { start: *cursor, len: 0 };
        for range in self.ranges[cursor.piece..].iter().take(CHUNK_PIECES) {
            let (left, room) = (range.len - cursor.offset, max_bytes - chunk.len);
            if left > room {
                cursor.offset += room;
                chunk.len += room;
                break;
            }
            *cursor = Cursor { piece: cursor.piece + 1, offset: 0 };
            chunk.len += left;
        }
        chunk
    }

    /// All of the plan, to be [split](Self::split).
    pub(crate) fn whole(&self) -> Chunk {
        Chunk { start: Cursor::default(), len: self.bytes }
    }

    /// `whole` in chunks of up to `max_bytes`, each after the count of bytes that precede it.
    pub(crate) fn split(&self, whole: Chunk, max_bytes: u64) -> impl Iterator<Item = (u64, Chunk)> {
        let (mut cursor, mut passed) = (whole.start, 0);
        iter::from_fn(move || {
            let chunk = self.advance(&mut cursor, max_bytes.min(whole.len - passed));
            passed += chunk.len;
            (chunk.len > 0).then_some((passed - chunk.len, chunk))
        })
    }

    /// Checks that a chunk named by a peer is one that `advance` could have made.
    pub(crate) fn check(&self, chunk: Chunk) -> Result<()> {
        let Chunk { mut start, len } = chunk;
        let starts_inside = self.ranges.get(start.piece).is_some_and(|at| start.offset < at.len);
        if starts_inside && self.advance(&mut start, len) == chunk {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Protocol, format_args!("{chunk:?} is not in its transfer")))
    }

    /// The ranges of `chunk`, with the first and last cut to fit.
    pub(crate) fn ranges_of(&self, chunk: Chunk) -> impl Ranges {
        let state = (chunk.start.offset, chunk.len);
        self.ranges[chunk.start.piece..].iter().scan(state, |(skip, left), range| {
            let (skip, len) = (*skip, (range.len - std::mem::take(skip)).min(*left));
            *left -= len;
            (len > 0).then_some(CopyRange { src: range.src + skip, dst: range.dst + skip, len })
        })
    }
}

/// `ranges`, with their destinations end to end from offset 0.
pub(crate) fn packed(ranges: impl Ranges) -> impl Ranges {
    ranges.scan(0, |end, at| Some(CopyRange { dst: mem::replace(end, *end + at.len), ..at }))
}

/// `ranges`, with their sources end to end from offset 0.
pub(crate) fn unpacked(ranges: impl Ranges) -> impl Ranges {
    ranges.scan(0, |end, at| Some(CopyRange { src: mem::replace(end, *end + at.len), ..at }))
}

/// Checks one end of piece `index`.
#[inline]
pub(crate) fn check_range(
    index: usize,
    side: &str,
    bounds: &Bounds,
    offset: u64,
    len: u64,
) -> Result<()> {
    #[cold]
    fn refuse(index: usize, side: &str, why: Error) -> Error {
        why.context(format_args!("piece {index}, in the {side}"))
    }
    if bounds.allow(offset, len) {
        Ok(())
    } else {
        Err(refuse(index, side, bounds.refusal(offset, len)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn plan(ranges: &[(u64, u64, u64)]) -> Result<Plan> {
        let bounds = Bounds::whole("region \"kv\"", 64);
        let ranges = ranges.iter().map(|&(src, dst, len)| CopyRange { src, dst, len });
        Plan::new(ranges, &bounds, &bounds)
    }

    fn bytes_of(ranges: impl Iterator<Item = CopyRange>) -> Vec<(u64, u64)> {
        ranges.flat_map(|at| (0..at.len).map(move |n| (at.src + n, at.dst + n))).collect()
    }

    #[test]
    fn only_pieces_that_are_adjacent_at_both_ends_merge() {
        let plan = plan(&[(0, 8, 4), (9, 9, 0), (4, 12, 4), (8, 20, 4)]).unwrap();
        let expected =
            [CopyRange { src: 0, dst: 8, len: 8 }, CopyRange { src: 8, dst: 20, len: 4 }];
        assert_eq!((plan.ranges(), plan.bytes()), (&expected[..], 12));
    }

    #[test]
    fn a_refusal_names_the_piece_the_side_and_the_numbers() {
        assert_eq!(
            plan(&[(0, 0, 1), (0, 60, 5)]).unwrap_err().to_string(),
            "piece 1, in the destination: region \"kv\": 5 bytes at offset 60 do not fit in 64 bytes"
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn chunks_cover_every_byte_once_and_in_order(
            ranges in prop::collection::vec((0..8u64, 0..8u64, 0..8u64), 0..1500),
            max_bytes in prop_oneof![1..20u64, Just(u64::MAX)],
        ) {
            let plan = plan(&ranges)?;
            let (mut cursor, mut moved) = (Cursor::default(), Vec::new());
            while cursor.piece < plan.ranges().len() {
                let chunk = plan.advance(&mut cursor, max_bytes);
                plan.check(chunk)?;
                prop_assert!(plan.ranges_of(chunk).count() <= CHUNK_PIECES);
                moved.extend(bytes_of(plan.ranges_of(chunk)));
            }
            let asked = ranges.iter().map(|&(src, dst, len)| CopyRange { src, dst, len });
            prop_assert_eq!(&moved, &bytes_of(asked));

            let mut again = Vec::new();
            for (at, chunk) in plan.split(plan.whole(), max_bytes) {
                prop_assert_eq!(at, again.len() as u64);
                let (there, back) = (packed(plan.ranges_of(chunk)), unpacked(plan.ranges_of(chunk)));
                for ((src, staged), (restaged, dst)) in bytes_of(there).into_iter().zip(bytes_of(back)) {
                    prop_assert_eq!((at + staged, restaged), (again.len() as u64, staged));
                    again.push((src, dst));
                }
            }
            prop_assert_eq!(again, moved);
        }

        #[test]
        fn a_chunk_that_passes_the_check_has_all_its_bytes(
            piece in 0..4usize,
            offset in prop_oneof![0..12u64, any::<u64>()],
            len in prop_oneof![0..24u64, any::<u64>()],
        ) {
            let plan = plan(&[(0, 0, 8), (32, 16, 8)])?;
            let chunk = Chunk { start: Cursor { piece, offset }, len };
            let fits = piece < 2 && offset < 8 && len <= 16 - 8 * piece as u64 - offset;
            prop_assert_eq!(plan.check(chunk).is_ok(), fits);
        }
    }
}

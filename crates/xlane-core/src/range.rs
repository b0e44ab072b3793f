use std::ops::Range;

use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::{Error, ErrorKind};

/// A range that does not fit in the memory it refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{len} bytes at offset {offset} do not fit in {size} bytes")]
#[non_exhaustive]
pub struct OutOfBounds {
    /// Where the range starts.
    pub offset: u64,
    /// How long the range is.
    pub len: u64,
    /// How long the memory is.
    pub size: u64,
}

impl From<OutOfBounds> for Error {
    fn from(cause: OutOfBounds) -> Self {
        Self::new(ErrorKind::OutOfBounds, cause)
    }
}

/// The `len` bytes at `offset`, if they fit in `size` bytes.
///
/// ```
/// assert_eq!(xlane_core::span(4, 4, 8), Ok(4..8));
/// assert!(xlane_core::span(u64::MAX, 2, 8).is_err());
/// ```
#[inline]
pub fn span(offset: u64, len: u64, size: u64) -> Result<Range<u64>, OutOfBounds> {
    let end = offset.checked_add(len).filter(|&end| end <= size);
    end.map(|end| offset..end).ok_or(OutOfBounds { offset, len, size })
}

/// One run of bytes in a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct CopyRange {
    /// The offset in the source.
    pub src: u64,
    /// The offset in the destination.
    pub dst: u64,
    /// The number of bytes.
    pub len: u64,
}

const _: () = assert!(size_of::<CopyRange>() == 24);

/// A set of offsets, kept as sorted ranges that neither touch nor overlap.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<Range<u64>>")]
pub struct RangeSet(Vec<Range<u64>>);

impl RangeSet {
    /// The ranges, in ascending order.
    pub fn ranges(&self) -> &[Range<u64>] {
        &self.0
    }

    /// Whether every offset in `range` is in the set.
    #[inline]
    pub fn contains(&self, range: &Range<u64>) -> bool {
        let covers = |held: &Range<u64>| held.start <= range.start && range.end <= held.end;
        range.is_empty() || self.first_past(range.start).is_some_and(covers)
    }

    /// Whether any offset in `range` is in the set.
    pub fn overlaps(&self, range: &Range<u64>) -> bool {
        !range.is_empty() && self.first_past(range.start).is_some_and(|held| held.start < range.end)
    }

    #[inline]
    fn first_past(&self, offset: u64) -> Option<&Range<u64>> {
        self.0.get(self.0.partition_point(|held| held.end <= offset))
    }
}

impl From<Vec<Range<u64>>> for RangeSet {
    fn from(mut ranges: Vec<Range<u64>>) -> Self {
        ranges.retain(|range| !range.is_empty());
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, kept| {
            let joins = next.start <= kept.end;
            if joins {
                kept.end = kept.end.max(next.end);
            }
            joins
        });
        Self(ranges)
    }
}

impl FromIterator<Range<u64>> for RangeSet {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Self {
        Vec::from_iter(ranges).into()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn range() -> impl Strategy<Value = Range<u64>> {
        (0..64u64, 0..12u64).prop_map(|(start, len)| start..start + len)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn span_agrees_with_wide_arithmetic(offset: u64, len: u64, size: u64) {
            let fits = u128::from(offset) + u128::from(len) <= u128::from(size);
            prop_assert_eq!(span(offset, len, size).is_ok(), fits);
        }

        #[test]
        fn a_set_agrees_with_its_offsets(
            ranges in prop::collection::vec(range(), 0..12),
            probe in range(),
        ) {
            let set: RangeSet = ranges.iter().cloned().collect();
            let held = |offset| ranges.iter().any(|range| range.contains(&offset));
            prop_assert_eq!(set.contains(&probe), probe.clone().all(held));
            prop_assert_eq!(set.overlaps(&probe), probe.clone().any(held));
        }
    }
}

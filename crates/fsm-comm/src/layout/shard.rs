//! Which heads a tensor-parallel rank holds.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::error::ensure;

/// One of the ranks among which a model's heads are split.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Shard {
    pub(crate) rank: u32,
    pub(crate) ranks: u32,
}

impl Shard {
    pub(crate) const WHOLE: Self = Self { rank: 0, ranks: 1 };

    pub(crate) fn check(self, heads: u32) -> Result<()> {
        let Self { rank, ranks } = self;
        ensure!(rank < ranks, Layout, "rank {rank} is not one of {ranks} ranks");
        ensure!(
            heads.is_multiple_of(ranks) || ranks.is_multiple_of(heads),
            Layout,
            "{heads} heads cannot be split evenly among {ranks} ranks"
        );
        Ok(())
    }

    /// Its share of `heads`. Where ranks outnumber heads, neighbours hold copies of one.
    pub(crate) fn heads(self, heads: u32) -> Range<u32> {
        let first = u64::from(self.rank) * u64::from(heads) / u64::from(self.ranks.max(1));
        let first = first.min(heads.into()) as u32;
        first..first.saturating_add((heads / self.ranks.max(1)).max(1))
    }

    /// Those of `heads` that both ranks hold.
    pub(crate) fn common_heads(self, other: Self, heads: u32) -> Range<u32> {
        let (ours, theirs) = (self.heads(heads), other.heads(heads));
        let first = ours.start.max(theirs.start);
        first..ours.end.min(theirs.end).max(first)
    }

    /// The rank, of `ranks`, from which this one takes `head`. Readers spread over its copies.
    pub(crate) fn source_of(self, head: u32, heads: u32, ranks: u32) -> u32 {
        let [head, heads, ranks] = [head, heads, ranks].map(u64::from);
        let copies = (ranks / heads).max(1);
        let nearest = u64::from(self.rank) * ranks / u64::from(self.ranks);
        (head * ranks / heads + nearest % copies) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(heads: u32, ranks: u32) -> Vec<Range<u32>> {
        (0..ranks).map(|rank| Shard { rank, ranks }.heads(heads)).collect()
    }

    #[test]
    fn heads_are_split_or_copied() {
        assert_eq!(shares(8, 4), [0..2, 2..4, 4..6, 6..8]);
        assert_eq!(shares(2, 4), [0..1, 0..1, 1..2, 1..2]);
        assert_eq!(shares(1, 2), [0..1, 0..1]);
    }

    #[test]
    fn readers_of_one_head_spread_over_its_copies() {
        let sources = (0..4).map(|rank| Shard { rank, ranks: 4 }.source_of(0, 1, 2));
        assert_eq!(sources.collect::<Vec<_>>(), [0, 0, 1, 1]);
    }
}

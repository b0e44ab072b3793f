//! How much of a reservation has been filled. Its pushes may each bring some layers, some tokens
//! and some heads, and may overlap.

use std::ops::Range;

use crate::CacheSpec;
use crate::layout::{Basis, Extent, Shard};

/// Tokens of one layer, in the heads that one rank holds.
#[derive(Clone)]
struct Patch {
    tokens: Range<u64>,
    source: Shard,
}

pub(super) struct Coverage {
    spec: CacheSpec,
    needed: Range<u64>,
    first_layer: u32,
    /// For each layer, its patches in the order of their tokens; `None` once it is whole.
    layers: Vec<Option<Vec<Patch>>>,
    layers_left: usize,
    /// A push has failed, and may have left anything where others had filled.
    spoilt: bool,
}

impl Coverage {
    pub(super) fn new(extent: &Extent) -> Self {
        let Extent { spec, tokens, layers, .. } = extent;
        // With no count of tokens given, the data may end anywhere in the last block.
        let slack =
            if extent.basis == Basis::Blocks { u64::from(spec.block_tokens) - 1 } else { 0 };
        Self {
            spec: spec.clone(),
            needed: tokens.start..tokens.end.saturating_sub(slack),
            first_layer: layers.start,
            layers: vec![Some(Vec::new()); layers.len()],
            layers_left: layers.len(),
            spoilt: false,
        }
    }

    pub(super) fn is_whole(&self) -> bool {
        self.layers_left == 0 && !self.spoilt
    }

    pub(super) fn spoil(&mut self) {
        self.spoilt = true;
    }

    /// Notes what has arrived in a `layer`, and returns whether that has made it whole.
    pub(super) fn add(&mut self, layer: u32, tokens: Range<u64>, source: Shard) -> bool {
        let entry = &mut self.layers[(layer - self.first_layer) as usize];
        let Some(patches) = entry else { return false };
        let position = patches.partition_point(|patch| patch.tokens.start <= tokens.start);
        patches.insert(position, Patch { tokens, source });

        let is_whole = self.spec.tensors.iter().all(|tensor| {
            self.spec.shard.heads(tensor.heads).all(|head| {
                let of_head =
                    patches.iter().filter(|patch| patch.source.heads(tensor.heads).contains(&head));
                let reach = of_head.fold(self.needed.start, |reach, Patch { tokens, .. }| {
                    if tokens.start <= reach { reach.max(tokens.end) } else { reach }
                });
                reach >= self.needed.end
            })
        });
        if is_whole {
            *entry = None;
            self.layers_left -= 1;
        }
        is_whole
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DType, Tensor};

    fn coverage(basis: Basis) -> Coverage {
        let spec = CacheSpec::paged(2, [Tensor::new(DType::F16, 2, 4)], 8, 16);
        Coverage::new(&Extent { spec, tokens: 0..48, basis, layers: 1..2, layers_stated: true })
    }

    #[test]
    fn every_head_and_token_is_needed_and_repeats_do_not_count() {
        let (mut coverage, rank) = (coverage(Basis::Lease), |rank| Shard { rank, ranks: 2 });
        for (tokens, source) in [(0..48, 0), (0..48, 0), (32..48, 1), (0..31, 1)] {
            assert!(!coverage.add(1, tokens, rank(source)));
        }
        assert!(!coverage.is_whole());
        assert!(coverage.add(1, 31..32, rank(1)) && coverage.is_whole());
    }

    #[test]
    fn with_no_count_the_last_block_must_be_reached() {
        let mut coverage = coverage(Basis::Blocks);
        assert!(!coverage.add(1, 0..32, Shard::WHOLE));
        assert!(coverage.add(1, 32..33, Shard::WHOLE));
    }
}

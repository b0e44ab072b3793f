//! How the two ends of a transfer agree on what moves. Each works it out from the same two
//! extents, so neither has to believe the other's sums.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::selection::{check_layers, check_tokens};
use super::{CacheSpec, Shard};
use crate::Result;
use crate::error::ensure;
use crate::limits::REQUEST_BLOCKS;

/// What an end's count of tokens rests on. The firmer end decides how many move.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Basis {
    /// Nobody gave a count: it is all that the blocks hold.
    Blocks,
    /// The owner gave it for a lease.
    Lease,
    /// The caller gave it for this request.
    Caller,
}

/// One end of a transfer, without its addresses.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub(crate) spec: CacheSpec,
    pub(crate) tokens: Range<u64>,
    pub(crate) basis: Basis,
    pub(crate) layers: Range<u32>,
    pub(crate) layers_stated: bool,
}

impl Extent {
    /// Checks an extent that a peer has sent.
    pub(crate) fn check(&self) -> Result<()> {
        self.spec.check()?;
        check_layers(&self.layers, &(0..self.spec.layers))?;
        let most = REQUEST_BLOCKS.max() * u64::from(self.spec.block_tokens);
        check_tokens(&self.tokens, &(0..most), "the longest request")
    }

    pub(crate) fn token_count(&self) -> u64 {
        self.tokens.end - self.tokens.start
    }

    /// Its layers that go with the `other` end's: all if they are as many, else those of the same
    /// numbers if only the other end has stated any.
    fn layers_for(&self, other: &Self) -> Result<Range<u32>> {
        if self.layers_stated || !other.layers_stated || self.layers.len() == other.layers.len() {
            return Ok(self.layers.clone());
        }
        check_layers(&other.layers, &self.layers)?;
        Ok(other.layers.clone())
    }

    /// Whether moving `tokens` suits this end, when the count rests on `basis`.
    fn takes(&self, tokens: u64, basis: Basis) -> bool {
        let Some(spare) = self.token_count().checked_sub(tokens) else { return false };
        match (self.basis, basis) {
            (Basis::Caller, _) => spare == 0,
            (_, Basis::Caller) => true,
            // A block that nothing would move to or from is a mistake in one of the lists.
            _ => spare < self.spec.block_tokens.into(),
        }
    }
}

/// What moves between two extents.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fit {
    pub(crate) tokens: u64,
    pub(crate) source_layers: Range<u32>,
    pub(crate) destination_layers: Range<u32>,
    pub(crate) source_shard: Shard,
    pub(crate) bytes: u64,
}

impl Fit {
    pub(crate) fn new(source: &Extent, destination: &Extent, reshard: bool) -> Result<Self> {
        source.spec.check_matches(&destination.spec, reshard)?;

        let source_layers = source.layers_for(destination)?;
        let destination_layers = destination.layers_for(source)?;
        ensure!(
            source_layers.len() == destination_layers.len(),
            Layer,
            "layers: {source_layers:?} at the source and {destination_layers:?} at the destination"
        );

        let firmer = if destination.basis > source.basis { destination } else { source };
        let tokens = firmer.token_count();
        ensure!(
            source.takes(tokens, firmer.basis) && destination.takes(tokens, firmer.basis),
            Size,
            "tokens: {} at the source and {} at the destination{}",
            source.token_count(),
            destination.token_count(),
            if firmer.basis == Basis::Caller { "" } else { "; to move only some, say which" }
        );

        let source_shard = source.spec.shard;
        let token_bytes = source.spec.tensors.iter().map(|tensor| {
            let heads = source_shard.common_heads(destination.spec.shard, tensor.heads);
            heads.len() as u64 * tensor.row_bytes()
        });
        let bytes = (token_bytes.sum::<u64>() * source_layers.len() as u64).saturating_mul(tokens);
        Ok(Self { tokens, source_layers, destination_layers, source_shard, bytes })
    }

    pub(crate) fn layer_count(&self) -> u32 {
        self.source_layers.len() as u32
    }
}

//! The two ends that a caller names: a part of its own cache, and a peer's.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Cache;
use crate::layout::Selection;
use crate::limits::CACHE_TENSORS;
use crate::wire::Target;
use crate::{CacheId, ClusterId, Key};

/// Some [blocks](Cache::blocks) or a [slot](Cache::slot) of one of this cluster's caches.
///
/// It covers all their layers and tokens unless it is narrowed. Where only one end of a transfer
/// gives tokens, as many are taken from the start of the other. Where only one gives layers, the
/// other end takes all of its own if they are as many, and else those of the same numbers.
#[derive(Clone, Debug)]
#[must_use]
pub struct Part<'a> {
    pub(super) cache: &'a Cache,
    pub(super) selection: Selection,
}

impl Part<'_> {
    /// Only these layers.
    pub fn layers(mut self, layers: Range<u32>) -> Self {
        self.selection.window.layers = Some(layers);
        self
    }

    /// Only these tokens, counted from the start of the first block.
    pub fn tokens(mut self, tokens: Range<u64>) -> Self {
        self.selection.window.tokens = Some(tokens);
        self
    }
}

/// A peer's end of a pull or a push. It is narrowed as a [`Part`] is, and the peer checks it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Remote {
    pub(super) peer: ClusterId,
    pub(super) target: Target,
    pub(super) selection: Selection,
}

impl Remote {
    /// The blocks that `peer` has [offered](crate::Cluster::offer) or
    /// [reserved](crate::Cluster::reserve) under `key`.
    pub fn key(peer: ClusterId, key: Key) -> Self {
        Self { peer, target: Target::Key(key), selection: Selection::blocks([]) }
    }

    /// Blocks of a paged cache that [allows](Cache::allow) it. No lease keeps them.
    pub fn blocks(peer: ClusterId, cache: CacheId, blocks: impl IntoIterator<Item = u32>) -> Self {
        Self {
            peer,
            target: Target::Cache { id: cache, paged: true },
            selection: Selection::blocks(blocks),
        }
    }

    /// The slot at `batch_index` of a cache that [allows](Cache::allow) it. No lease keeps it.
    pub fn slot(peer: ClusterId, cache: CacheId, batch_index: u32) -> Self {
        Self {
            peer,
            target: Target::Cache { id: cache, paged: false },
            selection: Selection::slot(batch_index),
        }
    }

    /// Ranges of [exposed](crate::Cluster::expose) regions: one for each tensor, layer by layer.
    /// Each holds the caller's tokens as one long block, in the caller's order.
    pub fn ranges(peer: ClusterId, ranges: impl IntoIterator<Item = RegionRange>) -> Self {
        // One past the limit is enough to be refused.
        let ranges = ranges.into_iter().take(CACHE_TENSORS.max() as usize + 1);
        let target = Target::Ranges(ranges.collect());
        Self { peer, target, selection: Selection::blocks([]) }
    }

    /// Only these layers, by their numbers at the peer.
    pub fn layers(mut self, layers: Range<u32>) -> Self {
        self.selection.window.layers = Some(layers);
        self
    }

    /// Only these tokens, counted from the start of the first block.
    pub fn tokens(mut self, tokens: Range<u64>) -> Self {
        self.selection.window.tokens = Some(tokens);
        self
    }
}

/// Bytes of a region that a peer has [exposed](crate::Cluster::expose).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RegionRange {
    pub(crate) region: String,
    pub(crate) offset: u64,
    pub(crate) len: u64,
}

impl RegionRange {
    /// `len` bytes at `offset` of the region called `region`.
    pub fn new(region: impl Into<String>, offset: u64, len: u64) -> Self {
        Self { region: region.into(), offset, len }
    }
}

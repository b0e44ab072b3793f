//! What a cache holds, wherever it lies.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xlane_core::DType;
use xlane_core::limits::{PEERS, REGION_BYTES};

use super::{Shard, Strides};
use crate::Result;
use crate::error::ensure;
use crate::limits::{CACHE_BLOCKS, CACHE_TENSORS, HEADS};

/// One of the tensors that each layer has, such as its keys or its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tensor {
    /// The type of its elements.
    pub dtype: DType,
    /// The model's KV heads, over all ranks.
    pub heads: u32,
    /// Elements for each token and head.
    pub head_dim: u32,
}

impl Tensor {
    /// A tensor of `heads` heads, counted over all tensor-parallel ranks.
    pub const fn new(dtype: DType, heads: u32, head_dim: u32) -> Self {
        Self { dtype, heads, head_dim }
    }

    /// A tensor that every rank holds whole, such as MLA's latent vector.
    pub const fn latent(dtype: DType, width: u32) -> Self {
        Self::new(dtype, 1, width)
    }

    /// The bytes of one token and head, which are always adjacent.
    pub(crate) fn row_bytes(self) -> u64 {
        u64::from(self.head_dim) * self.dtype.size()
    }
}

/// How a block is arranged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Order {
    /// `[token, head, element]`, also known as NHD.
    #[default]
    TokenMajor,
    /// `[head, token, element]`, also known as HND.
    HeadMajor,
}

/// The shape of a cache on one rank.
///
/// ```
/// use fsm_comm::{CacheSpec, DType, Order, Tensor};
///
/// // Rank 1 of 4 holds two of the model's eight heads, in 1,024 blocks of 16 tokens.
/// let kv = Tensor::new(DType::BF16, 8, 128);
/// let spec = CacheSpec::paged(32, [kv, kv], 1024, 16).order(Order::HeadMajor).shard(1, 4);
/// assert_eq!(spec.heads(0), 2..4);
/// assert_eq!(spec.block_bytes(0), 8192);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CacheSpec {
    pub(crate) layers: u32,
    pub(crate) tensors: Arc<[Tensor]>,
    /// A batch slot is a long block.
    pub(crate) blocks: u32,
    pub(crate) block_tokens: u32,
    pub(crate) paged: bool,
    pub(crate) order: Order,
    pub(crate) shard: Shard,
}

impl CacheSpec {
    /// `layers` layers, each with `tensors`, in `blocks` blocks of `block_tokens` tokens.
    pub fn paged(
        layers: u32,
        tensors: impl IntoIterator<Item = Tensor>,
        blocks: u32,
        block_tokens: u32,
    ) -> Self {
        let tensors = tensors.into_iter().collect();
        let (order, shard) = (Order::default(), Shard::WHOLE);
        Self { layers, tensors, blocks, block_tokens, paged: true, order, shard }
    }

    /// `layers` layers, each with `tensors`, in a batch of `slots` slots of `slot_tokens` tokens.
    pub fn slots(
        layers: u32,
        tensors: impl IntoIterator<Item = Tensor>,
        slots: u32,
        slot_tokens: u32,
    ) -> Self {
        Self { paged: false, ..Self::paged(layers, tensors, slots, slot_tokens) }
    }

    /// Arranges each block in `order`. The default is token-major.
    #[must_use]
    pub fn order(self, order: Order) -> Self {
        Self { order, ..self }
    }

    /// Holds only the heads of `rank`, one of `ranks` tensor-parallel ranks.
    #[must_use]
    pub fn shard(self, rank: u32, ranks: u32) -> Self {
        Self { shard: Shard { rank, ranks }, ..self }
    }

    /// The number of layers.
    pub fn layers(&self) -> u32 {
        self.layers
    }

    /// The tensors of each layer.
    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }

    /// The number of blocks, or of batch slots.
    pub fn blocks(&self) -> u32 {
        self.blocks
    }

    /// The tokens in a block, or in a batch slot.
    pub fn block_tokens(&self) -> u32 {
        self.block_tokens
    }

    /// The heads of a layer's `tensor`-th tensor that this rank holds: none if there is no such
    /// tensor.
    pub fn heads(&self, tensor: usize) -> Range<u32> {
        self.tensors.get(tensor).map_or(0..0, |tensor| self.shard.heads(tensor.heads))
    }

    /// The bytes in one block, or slot, of a layer's `tensor`-th tensor.
    pub fn block_bytes(&self, tensor: usize) -> u64 {
        let row = self.tensors.get(tensor).map_or(0, |tensor| tensor.row_bytes());
        row.saturating_mul(self.heads(tensor).len() as u64 * u64::from(self.block_tokens))
    }

    /// The ranks to pull from, of a peer group of `ranks`, to get all of this rank's heads.
    pub fn sources(&self, ranks: u32) -> Result<Vec<u32>> {
        self.check_group(ranks)?;
        Ok(self.sources_of(self.shard, ranks).into_iter().collect())
    }

    /// The ranks to push to, of a peer group of `ranks`: those that have this one among their
    /// [`sources`](Self::sources). Their number is also the readers that an offer should expect.
    pub fn destinations(&self, ranks: u32) -> Result<Vec<u32>> {
        self.check_group(ranks)?;
        let Shard { rank: ours, ranks: our_ranks } = self.shard;
        let reads_us =
            |&rank: &u32| self.sources_of(Shard { rank, ranks }, our_ranks).contains(&ours);
        Ok((0..ranks).filter(reads_us).collect())
    }

    fn check_group(&self, ranks: u32) -> Result<()> {
        self.check()?;
        self.clone().shard(0, ranks).check()
    }

    fn sources_of(&self, reader: Shard, ranks: u32) -> BTreeSet<u32> {
        let sources = self.tensors.iter().flat_map(|&Tensor { heads, .. }| {
            reader.heads(heads).map(move |head| reader.source_of(head, heads, ranks))
        });
        sources.collect()
    }

    /// The strides of a `tensor` with no gaps.
    pub(crate) fn dense_strides(&self, tensor: usize) -> Strides {
        let (block, row) = (self.block_bytes(tensor), self.tensors[tensor].row_bytes());
        match self.order {
            Order::TokenMajor => Strides::new(block, row * self.heads(tensor).len() as u64, row),
            Order::HeadMajor => Strides::new(block, row, row * u64::from(self.block_tokens)),
        }
    }

    /// The tensors of all layers.
    pub(crate) fn tensor_count(&self) -> usize {
        self.layers as usize * self.tensors.len()
    }

    /// Whether a cache can have this spec. Every call that takes one asks this first.
    // After this, no product of the spec's numbers overflows or is zero.
    pub fn check(&self) -> Result<()> {
        let Self { layers, blocks, block_tokens, .. } = *self;
        ensure!(!self.tensors.is_empty(), NoTensors, "a layer has 0 tensors, and needs at least 1");
        ensure!(layers > 0, Layer, "a cache has 0 layers, and needs at least 1");
        ensure!(
            blocks > 0 && block_tokens > 0,
            Shape,
            "a cache of {blocks} blocks of {block_tokens} tokens holds nothing"
        );
        CACHE_TENSORS.check(self.tensor_count() as u64)?;
        CACHE_BLOCKS.check(blocks.into())?;
        PEERS.check(self.shard.ranks.into())?;
        for (index, &Tensor { heads, head_dim, .. }) in self.tensors.iter().enumerate() {
            ensure!(
                heads > 0 && head_dim > 0,
                Shape,
                "tensor {index}, of {heads} heads of {head_dim} elements, holds nothing"
            );
            HEADS.check(heads.into())?;
            self.shard.check(heads)?;
            REGION_BYTES.check(self.block_bytes(index).saturating_mul(blocks.into()))?;
        }
        Ok(())
    }

    /// Refuses a `destination` that holds other tensors, or that arranges them otherwise when the
    /// caller has not asked to `reshard`.
    pub(crate) fn check_matches(&self, destination: &Self, reshard: bool) -> Result<()> {
        macro_rules! same {
            ($fault:ident, $field:literal, $ours:expr, $theirs:expr, $cure:expr) => {
                let (ours, theirs) = ($ours, $theirs);
                ensure!(
                    ours == theirs,
                    $fault,
                    "{}: {ours:?} at the source and {theirs:?} at the destination{}",
                    format_args!($field),
                    $cure
                );
            };
        }
        const RESHARD: &str = "; ask for resharding if that is meant";

        same!(Shape, "tensors per layer", self.tensors.len(), destination.tensors.len(), "");
        let mut common_heads = 0;
        for (index, (from, to)) in self.tensors.iter().zip(&*destination.tensors).enumerate() {
            same!(DType, "dtype of tensor {index}", from.dtype, to.dtype, "");
            same!(Shape, "heads of tensor {index}", from.heads, to.heads, "");
            same!(Shape, "head_dim of tensor {index}", from.head_dim, to.head_dim, "");
            common_heads += self.shard.common_heads(destination.shard, from.heads).len();
            if !reshard {
                let (held, wanted) = (self.heads(index), destination.heads(index));
                same!(Layout, "shard of tensor {index}'s heads", &held, &wanted, RESHARD);
                // With one head, both orders are the same bytes.
                if held.len() > 1 {
                    same!(Layout, "order", self.order, destination.order, RESHARD);
                }
            }
        }
        if common_heads == 0 {
            let cure = "; they have no head in common";
            same!(Layout, "shard of tensor 0's heads", self.heads(0), destination.heads(0), cure);
        }
        if self.paged && destination.paged && !reshard {
            same!(Layout, "block_tokens", self.block_tokens, destination.block_tokens, RESHARD);
        }
        Ok(())
    }
}

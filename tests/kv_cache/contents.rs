//! Cache contents in which every row says which layer, tensor, head and token it belongs to.

use std::ops::Range;

use fsm_comm::{Cache, Order};

/// The first tokens of one prompt, in some of a cache's layers.
#[derive(Clone)]
pub(crate) struct Prompt {
    pub(crate) seed: u64,
    pub(crate) tokens: u64,
    pub(crate) layers: Range<u32>,
    /// The layer of the model that the first of those holds.
    pub(crate) first_layer: u32,
    pub(crate) order: Order,
}

impl Prompt {
    pub(crate) fn of(tokens: u64) -> Self {
        Self { seed: 1, tokens, layers: 0..4, first_layer: 0, order: Order::TokenMajor }
    }

    pub(crate) fn layer(&self, layer: u32) -> Self {
        Self { layers: layer..layer + 1, first_layer: layer, ..self.clone() }
    }

    pub(crate) fn write(&self, cache: &Cache, blocks: &[u32]) {
        for (layer, tensor) in self.tensors(cache, self.layers.clone()) {
            for (position, &block) in blocks.iter().enumerate() {
                let bytes = self.block(cache, layer, tensor, Some(position));
                cache.write_block(layer, tensor, block, &bytes).unwrap();
            }
        }
    }

    /// Its own layers of `blocks` hold it. The other layers may be in motion.
    #[track_caller]
    pub(crate) fn assert_in(&self, cache: &Cache, blocks: &[u32]) {
        self.assert(cache, self.layers.clone(), blocks.iter().copied(), blocks);
    }

    /// `blocks` hold it, and all the rest of the cache is still zero.
    #[track_caller]
    pub(crate) fn assert_alone_in(&self, cache: &Cache, blocks: &[u32]) {
        self.assert(cache, 0..cache.spec().layers(), 0..cache.spec().blocks(), blocks);
    }

    #[track_caller]
    fn assert(
        &self,
        cache: &Cache,
        layers: Range<u32>,
        checked: impl Iterator<Item = u32> + Clone,
        blocks: &[u32],
    ) {
        for (layer, tensor) in self.tensors(cache, layers) {
            for block in checked.clone() {
                let position = blocks.iter().position(|&held| held == block);
                let expected = self.block(
                    cache,
                    layer,
                    tensor,
                    position.filter(|_| self.layers.contains(&layer)),
                );
                let found = cache.read_block(layer, tensor, block).unwrap();
                assert!(
                    found == expected,
                    "layer {layer}, tensor {tensor}, block {block} is wrong"
                );
            }
        }
    }

    fn tensors(
        &self,
        cache: &Cache,
        layers: Range<u32>,
    ) -> impl Iterator<Item = (u32, usize)> + use<> {
        let count = cache.spec().tensors().len();
        layers.flat_map(move |layer| (0..count).map(move |tensor| (layer, tensor)))
    }

    /// The block at `position` of the prompt, or an empty one.
    pub(crate) fn block(
        &self,
        cache: &Cache,
        layer: u32,
        tensor: usize,
        position: Option<usize>,
    ) -> Vec<u8> {
        let spec = cache.spec();
        let mut bytes = vec![0; spec.block_bytes(tensor) as usize];
        let Some(position) = position else { return bytes };
        let (heads, tokens) = (spec.heads(tensor), spec.block_tokens() as usize);
        let row_bytes = bytes.len() / heads.len() / tokens;
        for (index, row) in bytes.chunks_mut(row_bytes).enumerate() {
            let (head, token) = match self.order {
                Order::TokenMajor => (index % heads.len(), index / heads.len()),
                _ => (index / tokens, index % tokens),
            };
            let (head, token) = (heads.start + head as u32, (position * tokens + token) as u64);
            let layer = layer - self.layers.start + self.first_layer;
            if token < self.tokens {
                let tag = self.seed << 48
                    | token << 24
                    | u64::from(layer << 16 | head << 8)
                    | tensor as u64;
                fastrand::Rng::with_seed(tag).fill(row);
            }
        }
        bytes
    }
}

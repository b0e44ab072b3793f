//! Caches whose every element says what it is, and the allocator that users take blocks from.

use std::ops::Range;

use fastrand::Rng;

use crate::layout::{Layout, Place, Selection, Shard, Window};
use crate::machine::{Machine, StoreId};
use crate::{Access, CacheId, CacheSpec, DType, Order, Result, Tensor};

pub(super) const LAYERS: u32 = 3;
pub(super) const HEADS: u32 = 2;
pub(super) const SHARDS: [Shard; 3] =
    [Shard::WHOLE, Shard { rank: 0, ranks: 2 }, Shard { rank: 1, ranks: 2 }];
pub(super) const CELL_BYTES: u64 = 8;
pub(super) const TENSORS: u32 = 2;
/// Few, so that a block is soon used again.
const TOKENS: u32 = 64;

pub(super) type PoolId = usize;
pub(super) type PlotId = usize;

/// Each layer of a cache has a region of its own.
#[derive(Clone, Copy, Debug)]
pub(super) struct RegionId {
    pub(super) pool: PoolId,
    layer: u32,
}

/// One element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cell {
    Freed,
    Stored { story: u32, layer: u8, tensor: u8, token: u8, head: u8 },
}

/// A box of elements, in every tensor.
#[derive(Clone, Debug)]
pub(super) struct Part {
    pub(super) layers: Range<u32>,
    pub(super) tokens: Range<u32>,
    pub(super) heads: Range<u32>,
}

/// One cache.
pub(super) struct Pool {
    pub(super) store: StoreId,
    pub(super) spec: CacheSpec,
    /// By layer, tensor and block, and then in the spec's order.
    cells: Vec<Cell>,
    free: Vec<u32>,
}

/// Blocks that a user has taken for one sequence. They are freed with the last claim.
pub(super) struct Plot {
    pub(super) pool: PoolId,
    blocks: Vec<u32>,
    pub(super) tokens: u32,
    pub(super) claims: u32,
    /// The latest of the pushes to it, one after another, that has landed anything.
    pub(super) attempt: u32,
}

#[derive(Default)]
pub(super) struct Memory {
    pub(super) pools: Vec<Pool>,
    pub(super) plots: Vec<Plot>,
}

impl Memory {
    /// Gives `machine` a cache of some layout, under an id that no other has had.
    pub(super) fn open(
        &mut self,
        machine: &mut Machine<RegionId>,
        shard: Shard,
        rng: &mut Rng,
    ) -> Result<PoolId> {
        let (pool, block_tokens) = (self.pools.len(), if rng.bool() { 2 } else { 4 });
        let tensors = [Tensor::new(DType::U64, HEADS, 1); TENSORS as usize];
        let spec = CacheSpec::paged(LAYERS, tensors, TOKENS / block_tokens, block_tokens)
            .order(if rng.bool() { Order::TokenMajor } else { Order::HeadMajor })
            .shard(shard.rank, shard.ranks);
        let tensor_bytes = spec.block_bytes(0) * u64::from(spec.blocks);
        let places = (0..LAYERS * TENSORS).map(|index| Place {
            region: index / TENSORS,
            offset: u64::from(index % TENSORS) * tensor_bytes,
            strides: spec.dense_strides(0),
        });
        let region_bytes = u64::from(TENSORS) * tensor_bytes;
        let layout = Layout::new(spec.clone(), places.collect(), |_| region_bytes)?;
        let regions = (0..LAYERS).map(|layer| RegionId { pool, layer }).collect();
        let store = machine.add_cache(cache_id(pool), layout, regions)?;
        machine.allow(store, Access::READ | Access::WRITE);

        let cells = vec![Cell::Freed; LAYERS as usize * (region_bytes / CELL_BYTES) as usize];
        let mut free: Vec<_> = (0..spec.blocks).collect();
        rng.shuffle(&mut free);
        self.pools.push(Pool { store, spec, cells, free });
        Ok(pool)
    }

    /// A plot with one claim, unless the pool is too full.
    pub(super) fn allocate(&mut self, pool: PoolId, tokens: u32) -> Option<PlotId> {
        let Pool { spec, free, .. } = &mut self.pools[pool];
        let left = free.len().checked_sub(tokens.div_ceil(spec.block_tokens) as usize)?;
        self.plots.push(Plot { pool, blocks: free.split_off(left), tokens, claims: 1, attempt: 0 });
        Some(self.plots.len() - 1)
    }

    /// Adds a claim, unless the plot has been freed.
    pub(super) fn claim(&mut self, plot: PlotId) -> bool {
        let claims = &mut self.plots[plot].claims;
        *claims += u32::from(*claims > 0);
        *claims > 0
    }

    pub(super) fn release(&mut self, id: PlotId) {
        self.plots[id].claims -= 1;
        if self.plots[id].claims == 0 {
            let whole = self.whole(id);
            let (plot, pool) = (&self.plots[id], &mut self.pools[self.plots[id].pool]);
            for (index, _) in elements(&pool.spec, plot, 0, &whole) {
                pool.cells[index] = Cell::Freed;
            }
            pool.free.extend(&plot.blocks);
        }
    }

    pub(super) fn whole(&self, plot: PlotId) -> Part {
        let Plot { pool, tokens, .. } = self.plots[plot];
        Part { layers: 0..LAYERS, tokens: 0..tokens, heads: self.pools[pool].spec.heads(0) }
    }

    pub(super) fn pool_of(&self, plot: PlotId) -> &Pool {
        &self.pools[self.plots[plot].pool]
    }

    /// Names a `part` of a plot as a caller would, stating only what is less than all.
    pub(super) fn select(&self, plot: PlotId, part: &Part) -> Selection {
        let (blocks, Part { layers, tokens, .. }) = (&self.plots[plot].blocks, part);
        let capacity = blocks.len() as u32 * self.pool_of(plot).spec.block_tokens;
        let window = Window {
            tokens: (*tokens != (0..capacity)).then(|| tokens.start.into()..tokens.end.into()),
            layers: (*layers != (0..LAYERS)).then(|| layers.clone()),
        };
        Selection { window, ..Selection::blocks(blocks.iter().copied()) }
    }

    pub(super) fn write(&mut self, plot: PlotId, story: u32, layers: Range<u32>) {
        let part = Part { layers, ..self.whole(plot) };
        let (plot, pool) = (&self.plots[plot], &mut self.pools[self.plots[plot].pool]);
        for (index, cell) in elements(&pool.spec, plot, story, &part) {
            pool.cells[index] = cell;
        }
    }

    /// The first element of a `part` that is not the `story`'s: what it is, and what it should be.
    pub(super) fn mismatch(&self, plot: PlotId, story: u32, part: &Part) -> Option<(Cell, Cell)> {
        let pool = self.pool_of(plot);
        let cells = elements(&pool.spec, &self.plots[plot], story, part).into_iter();
        cells.map(|(index, cell)| (pool.cells[index], cell)).find(|(found, due)| found != due)
    }

    pub(super) fn cell(&mut self, region: RegionId, offset: u64) -> &mut Cell {
        let cells = &mut self.pools[region.pool].cells;
        let per_layer = cells.len() / LAYERS as usize;
        &mut cells[region.layer as usize * per_layer..][..per_layer][(offset / CELL_BYTES) as usize]
    }

    /// Whether an element is in one of a plot's blocks.
    pub(super) fn lies_in(&self, plot: PlotId, region: RegionId, offset: u64) -> bool {
        let (spec, plot) = (&self.pool_of(plot).spec, &self.plots[plot]);
        let block = (offset / spec.block_bytes(0)) as u32 % spec.blocks;
        region.pool == plot.pool && plot.blocks.contains(&block)
    }
}

pub(super) fn cache_id(pool: PoolId) -> CacheId {
    CacheId(pool as u64)
}

/// Where each element of a `part` lies, and what the `story` has there. It owes nothing to the
/// strides and routes that it checks.
fn elements(spec: &CacheSpec, plot: &Plot, story: u32, part: &Part) -> Vec<(usize, Cell)> {
    let (held, block_tokens) = (spec.heads(0), spec.block_tokens);
    let (heads, mut found) = (held.len() as u32, Vec::new());
    for layer in part.layers.clone() {
        for (tensor, token) in (0..TENSORS).flat_map(|t| part.tokens.clone().map(move |k| (t, k))) {
            let block = plot.blocks[(token / block_tokens) as usize];
            let start = ((layer * TENSORS + tensor) * spec.blocks + block) * block_tokens * heads;
            for head in part.heads.clone() {
                let within = match spec.order {
                    Order::TokenMajor => token % block_tokens * heads + (head - held.start),
                    Order::HeadMajor => (head - held.start) * block_tokens + token % block_tokens,
                };
                let [layer, tensor, token, head] = [layer, tensor, token, head].map(|n| n as u8);
                let cell = Cell::Stored { story, layer, tensor, token, head };
                found.push(((start + within) as usize, cell));
            }
        }
    }
    found
}

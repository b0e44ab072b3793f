//! Making caches, and their owner's access to them.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use hixl_exec::{Access, Region};
use xlane_core::{Device, MemoryKind};

use super::regions::{Store, alias, fresh_name};
use super::{Cluster, Part};
use crate::driver::Driver;
use crate::error::ensure;
use crate::layout::{Layout, Place, Selection};
use crate::limits::CACHE_TENSORS;
use crate::machine::StoreId;
use crate::{CacheId, CacheSpec, Order, Result, Strides};

/// Where the caller keeps one tensor of one layer.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct View<'a> {
    region: &'a Region,
    offset: u64,
    block_stride: Option<u64>,
    strides: Option<Strides>,
}

impl<'a> View<'a> {
    /// A tensor with no gaps, in its cache's [order](Order), from `offset` of `region`.
    pub fn new(region: &'a Region, offset: u64) -> Self {
        Self { region, offset, block_stride: None, strides: None }
    }

    /// Its blocks start `bytes` apart, as when other tensors or layers lie between them.
    pub fn block_stride(self, bytes: u64) -> Self {
        Self { block_stride: Some(bytes), ..self }
    }

    /// Its blocks, tokens and heads all have strides of their own.
    pub fn strides(self, strides: Strides) -> Self {
        Self { strides: Some(strides), block_stride: None, ..self }
    }
}

/// Where a cache keeps one tensor of one layer, for its owner's kernels.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Location<'a> {
    /// The region that it lies in.
    pub region: &'a Region,
    /// Where its first block starts.
    pub offset: u64,
    /// Its strides.
    pub strides: Strides,
}

/// A KV cache of a [`Cluster`]. Dropping it [closes](Self::close) it.
pub struct Cache {
    id: CacheId,
    layout: Layout,
    store: Store,
}

impl Cluster {
    /// Allocates a zeroed cache in pooled host memory, the fastest kind for peers on this host.
    pub fn alloc(&self, id: CacheId, spec: CacheSpec) -> Result<Cache> {
        self.allocate_with(id, spec, |name, len| self.engine.alloc(name, len, Access::empty()))
    }

    /// Allocates a zeroed cache in the memory of `device`.
    ///
    /// Transfers do not wait for the caller's streams. So finish the work on a block before
    /// offering it, or [push it after an event](crate::Layers::after).
    pub fn alloc_on(
        &self,
        device: &Arc<dyn Device>,
        id: CacheId,
        spec: CacheSpec,
    ) -> Result<Cache> {
        self.allocate_with(id, spec, |name, len| {
            self.engine.alloc_on(device, name, len, Access::empty())
        })
    }

    /// Allocates a cache in host memory that is pinned for `device`, so that
    /// [swaps](Self::swap) with it need no staging.
    pub fn alloc_pinned(
        &self,
        device: &Arc<dyn Device>,
        id: CacheId,
        spec: CacheSpec,
    ) -> Result<Cache> {
        self.allocate_with(id, spec, |name, len| {
            let memory = device.alloc(MemoryKind::Pinned, len)?;
            self.engine.register_on(device, name, memory, Access::empty())
        })
    }

    fn allocate_with(
        &self,
        id: CacheId,
        spec: CacheSpec,
        allocate: impl FnOnce(&str, u64) -> xlane_core::Result<Region>,
    ) -> Result<Cache> {
        self.driver.call(|machine, _| machine.check_vacant(id))?;
        let (layout, len) = Layout::packed(spec).map_err(|error| error.context(id))?;
        let region = allocate(&fresh_name(id), len).map_err(|error| error.context(id))?;
        self.adopt(id, layout, vec![region])
    }

    /// Makes a cache of the caller's memory, on the host or a device: one view for each tensor,
    /// layer by layer. The views may lie in one region of this cluster's engine or in many, and
    /// may interleave, but not overlap.
    ///
    /// The regions stay the caller's. Closing one fails the transfers that use it.
    pub fn register<'a>(
        &self,
        id: CacheId,
        spec: CacheSpec,
        views: impl IntoIterator<Item = View<'a>>,
    ) -> Result<Cache> {
        let mut regions: Vec<&Region> = Vec::new();
        let lay_out = || {
            spec.check()?;
            let views = views.into_iter().take(CACHE_TENSORS.max() as usize + 1).enumerate();
            let places = views.map(|(index, view)| {
                let known = regions.iter().position(|&known| std::ptr::eq(known, view.region));
                let region = known.unwrap_or_else(|| {
                    regions.push(view.region);
                    regions.len() - 1
                });
                let mut strides =
                    view.strides.unwrap_or_else(|| spec.dense_strides(index % spec.tensors.len()));
                strides.block = view.block_stride.unwrap_or(strides.block);
                Place { region: region as u32, offset: view.offset, strides }
            });
            let places = places.collect();
            Layout::new(spec, places, |region| regions[region as usize].len())
        };
        let layout = lay_out().map_err(|error| error.context(id))?;
        self.adopt(
            id,
            layout,
            regions.into_iter().map(|region| alias(region, id)).collect::<Result<_>>()?,
        )
    }

    fn adopt(&self, id: CacheId, layout: Layout, regions: Vec<Region>) -> Result<Cache> {
        let regions: Arc<[_]> = regions.into_iter().map(Arc::new).collect();
        let store = self
            .driver
            .call(|machine, _| machine.add_cache(id, layout.clone(), regions.clone()))?;
        Ok(Cache { id, layout, store: Store { driver: self.driver.clone(), id: store, regions } })
    }
}

impl Cache {
    /// Its id.
    pub fn id(&self) -> CacheId {
        self.id
    }

    /// What it holds.
    pub fn spec(&self) -> &CacheSpec {
        &self.layout.spec
    }

    /// These blocks of a paged cache, in the order of their tokens.
    pub fn blocks(&self, blocks: impl IntoIterator<Item = u32>) -> Part<'_> {
        Part { cache: self, selection: Selection::blocks(blocks) }
    }

    /// The slot at `batch_index`.
    pub fn slot(&self, batch_index: u32) -> Part<'_> {
        Part { cache: self, selection: Selection::slot(batch_index) }
    }

    /// Lets peers pull from any of its blocks, push to them or both, by its id and with no lease.
    /// At first they can do neither. It is then for the two workers to agree when a block may be
    /// used again. Requests that are under way go on.
    pub fn allow(&self, access: Access) {
        self.store.driver.call(|machine, _| machine.allow(self.store.id, access));
    }

    /// Where the `tensor`-th tensor of `layer` lies.
    pub fn locate(&self, layer: u32, tensor: usize) -> Result<Location<'_>> {
        let (id, layers, tensors) = (self.id, self.spec().layers, self.spec().tensors.len());
        ensure!(layer < layers, Layer, "{id}: layer {layer} is not among its {layers} layers");
        ensure!(
            tensor < tensors,
            TensorCount,
            "{id}: tensor {tensor} is not among a layer's {tensors}"
        );
        let Place { region, offset, strides } =
            self.layout.places[layer as usize * tensors + tensor];
        Ok(Location { region: &self.store.regions[region as usize], offset, strides })
    }

    /// A copy of one block, or slot, of one tensor, with no gaps and in the cache's order.
    pub fn read_block(&self, layer: u32, tensor: usize, block: u32) -> Result<Vec<u8>> {
        let (region, runs) = self.runs(layer, tensor, block)?;
        let mut bytes = vec![0; self.spec().block_bytes(tensor) as usize];
        for (offset, run) in runs {
            region.read_at(offset, &mut bytes[run])?;
        }
        Ok(bytes)
    }

    /// The reverse of [`read_block`](Self::read_block). Like a kernel, it does not ask whether a
    /// lease or a transfer holds the block.
    pub fn write_block(&self, layer: u32, tensor: usize, block: u32, bytes: &[u8]) -> Result<()> {
        let (region, mut runs) = self.runs(layer, tensor, block)?;
        let (given, needed) = (bytes.len() as u64, self.spec().block_bytes(tensor));
        ensure!(
            given == needed,
            Size,
            "{}: {given} bytes were given for a block of {needed}",
            self.id
        );
        Ok(runs.try_for_each(|(offset, run)| region.write_at(offset, &bytes[run]))?)
    }

    /// The runs of bytes in one block: where each is in the region, and in a copy with no gaps.
    fn runs(
        &self,
        layer: u32,
        tensor: usize,
        block: u32,
    ) -> Result<(&Region, impl Iterator<Item = (u64, Range<usize>)>)> {
        let (Location { region, offset, strides }, spec) =
            (self.locate(layer, tensor)?, self.spec());
        Selection { paged: spec.paged, ..Selection::slot(block) }
            .of(&self.layout)
            .map_err(|error| error.context(self.id))?;
        let tokens = (u64::from(spec.block_tokens), strides.token);
        let heads = (spec.heads(tensor).len() as u64, strides.head);
        let (mut outer, mut inner) =
            if spec.order == Order::TokenMajor { (tokens, heads) } else { (heads, tokens) };
        let mut len = spec.tensors[tensor].row_bytes();
        for (count, stride) in [&mut inner, &mut outer] {
            if *count > 1 && *stride != len {
                break;
            }
            len *= std::mem::replace(count, 1);
        }
        let start = offset + u64::from(block) * strides.block;
        let runs = (0..outer.0 * inner.0).map(move |run| {
            let offset = start + run / inner.0 * outer.1 + run % inner.0 * inner.1;
            (offset, (run * len) as usize..((run + 1) * len) as usize)
        });
        Ok((region, runs))
    }

    /// Withdraws its leases and fails its requests. Once this succeeds, nothing more lands in its
    /// memory, and no peer accepts what is stored there afterwards.
    pub fn close(mut self) -> Result<()> {
        self.store.close()
    }

    pub(super) fn store(&self) -> StoreId {
        self.store.id
    }

    pub(super) fn belongs_to(&self, driver: &Arc<Driver>) -> bool {
        Arc::ptr_eq(&self.store.driver, driver)
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("id", &self.id.0).field("spec", self.spec()).finish()
    }
}

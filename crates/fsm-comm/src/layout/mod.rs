//! From caches, layers and blocks to bytes. Nothing here has a state or a side effect.
//!
//! A [`Selection`] of a [`Layout`] is a [`Span`]. The [`Extent`]s of two spans [`Fit`], and then a
//! [`Route`] lists the pieces that move from one to the other.

mod extent;
mod place;
mod route;
mod selection;
mod shard;
mod spec;

use std::sync::Arc;

pub(crate) use self::extent::{Basis, Extent, Fit};
pub(crate) use self::place::Place;
pub use self::place::Strides;
pub(crate) use self::route::{Batch, Route};
pub(crate) use self::selection::{Selection, Window};
pub(crate) use self::shard::Shard;
pub use self::spec::{CacheSpec, Order, Tensor};
use crate::Result;
use crate::error::ensure;

/// A spec, and where each of its tensors lies.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub(crate) spec: CacheSpec,
    /// By layer, then by tensor.
    pub(crate) places: Arc<[Place]>,
}

impl CacheSpec {
    /// Where [`Cluster::alloc`](crate::Cluster::alloc) puts each tensor, layer by layer, in
    /// bytes from the start of its region; and that region's size. No tensor has gaps.
    #[doc(hidden)]
    pub fn packed_offsets(&self) -> Result<(Vec<u64>, u64)> {
        let (layout, len) = Layout::packed(self.clone())?;
        Ok((layout.places.iter().map(|place| place.offset).collect(), len))
    }
}

impl Layout {
    /// The tensors one after another in a single region, and that region's size.
    pub(crate) fn packed(spec: CacheSpec) -> Result<(Self, u64)> {
        /// Lets every tensor be handed to a kernel or a tensor library as it lies.
        const ALIGNMENT: u64 = 512;
        spec.check()?;
        let mut end = 0;
        let places = (0..spec.tensor_count()).map(|index| {
            let strides = spec.dense_strides(index % spec.tensors.len());
            let offset = u64::next_multiple_of(end, ALIGNMENT);
            end = offset + strides.block * u64::from(spec.blocks);
            Place { region: 0, offset, strides }
        });
        Ok((Self { places: places.collect(), spec }, end))
    }

    /// Checks that `places`, in regions of the sizes that `region_bytes` gives, hold a checked
    /// `spec` with no byte used twice.
    pub(crate) fn new(
        spec: CacheSpec,
        places: Arc<[Place]>,
        region_bytes: impl Fn(u32) -> u64,
    ) -> Result<Self> {
        let layout = Self::readable(spec, places, region_bytes)?;
        layout.check_disjoint()?;
        Ok(layout)
    }

    /// As [`new`](Self::new), for a source, where bytes used twice do no harm.
    pub(crate) fn readable(
        spec: CacheSpec,
        places: Arc<[Place]>,
        region_bytes: impl Fn(u32) -> u64,
    ) -> Result<Self> {
        let (layers, per_layer) = (spec.layers, spec.tensors.len());
        ensure!(
            places.len() == spec.tensor_count(),
            TensorCount,
            "{} tensors are not {layers} layers of {per_layer}",
            places.len()
        );
        let layout = Self { spec, places };
        for (index, place) in layout.places.iter().enumerate() {
            let end = place.footprint(&layout.spec, index % per_layer).end();
            let size = region_bytes(place.region);
            ensure!(
                end <= size.into(),
                Overflow,
                "{} ends at byte {end} of a region of {size} bytes",
                layout.name(index)
            );
        }
        Ok(layout)
    }

    fn check_disjoint(&self) -> Result<()> {
        let per_layer = self.spec.tensors.len();
        let mut footprints = Vec::with_capacity(self.places.len());
        for (index, place) in self.places.iter().enumerate() {
            let footprint = place.footprint(&self.spec, index % per_layer);
            let strides = place.strides;
            ensure!(
                footprint.is_nested(),
                Duplicate,
                "{} overlaps itself: {strides:?}",
                self.name(index)
            );
            footprints.push((place.region, footprint, index));
        }
        footprints.sort_by_key(|(region, footprint, _)| (*region, footprint.start()));
        for (position, (region, first, index)) in footprints.iter().enumerate() {
            let within_reach = footprints[position + 1..]
                .iter()
                .take_while(|(other, second, _)| other == region && second.start() < first.end());
            for (_, second, other) in within_reach {
                ensure!(
                    first.avoids(second),
                    Duplicate,
                    "{} and {} overlap, or interleave with unequal strides",
                    self.name(*index),
                    self.name(*other)
                );
            }
        }
        Ok(())
    }

    fn name(&self, index: usize) -> String {
        let per_layer = self.spec.tensors.len();
        format!("tensor {} of layer {}", index % per_layer, index / per_layer)
    }
}

/// One end of a transfer: tokens in a list of blocks, and where those lie.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    pub(crate) extent: Extent,
    pub(crate) places: Arc<[Place]>,
    pub(crate) blocks: Arc<[u32]>,
}

impl Span {
    pub(crate) fn place(&self, layer: u32, tensor: usize) -> &Place {
        &self.places[layer as usize * self.extent.spec.tensors.len() + tensor]
    }

    /// Checks what a peer says of its source in `regions` regions, so that no offset in it
    /// overflows. The engine checks the offsets against the regions themselves.
    pub(crate) fn check(&self, regions: usize) -> Result<()> {
        let Extent { spec, tokens, .. } = &self.extent;
        self.extent.check()?;
        let largest = xlane_core::limits::REGION_BYTES.max();
        let region_bytes = |region| if (region as usize) < regions { largest } else { 0 };
        Layout::readable(spec.clone(), self.places.clone(), region_bytes)?;
        selection::check_blocks(spec, &self.blocks)?;
        selection::check_tokens(tokens, &(0..selection::capacity(spec, &self.blocks)), "its blocks")
    }
}

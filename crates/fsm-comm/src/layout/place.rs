//! Where one tensor lies in a region.

use arrayvec::ArrayVec;
use serde::{Deserialize, Serialize};

use super::CacheSpec;

/// The distances in bytes between a tensor's neighbouring blocks, tokens and heads. The elements
/// of one token and head are adjacent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Strides {
    /// From one block, or batch slot, to the next.
    pub block: u64,
    /// From one token of a block to the next.
    pub token: u64,
    /// From one head to the next.
    pub head: u64,
}

impl Strides {
    /// Strides, in bytes.
    pub const fn new(block: u64, token: u64, head: u64) -> Self {
        Self { block, token, head }
    }
}

/// One tensor of one layer, in the `region`-th of its cache's regions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Place {
    pub(crate) region: u32,
    pub(crate) offset: u64,
    pub(crate) strides: Strides,
}

impl Place {
    /// The offset of a row, with `head` counted from the rank's first.
    #[inline]
    pub(crate) fn row(&self, block: u32, token: u64, head: u64) -> u64 {
        let Strides { block: per_block, token: per_token, head: per_head } = self.strides;
        self.offset + u64::from(block) * per_block + token * per_token + head * per_head
    }

    /// The bytes that it occupies as a layer's `tensor`-th tensor.
    pub(crate) fn footprint(&self, spec: &CacheSpec, tensor: usize) -> Footprint {
        let axes = [
            (self.strides.block, spec.blocks),
            (self.strides.token, spec.block_tokens),
            (self.strides.head, spec.heads(tensor).len() as u32),
        ];
        let axes = axes.into_iter().filter(|&(_, count)| count > 1);
        let mut axes: ArrayVec<Axis, 3> = axes
            .map(|(stride, count)| Axis { stride: stride.into(), count: count.into() })
            .collect();
        axes.sort_unstable_by_key(|axis| -axis.stride);
        Footprint { start: self.offset.into(), axes, row: spec.tensors[tensor].row_bytes().into() }
    }
}

#[derive(Clone, Copy, Debug)]
struct Axis {
    stride: i128,
    count: i128,
}

/// A lattice of rows, reasoned about without visiting them. Its numbers are too wide to overflow.
#[derive(Clone, Debug)]
pub(crate) struct Footprint {
    start: i128,
    /// The widest stride comes first.
    axes: ArrayVec<Axis, 3>,
    row: i128,
}

impl Footprint {
    pub(crate) fn start(&self) -> i128 {
        self.start
    }

    pub(crate) fn end(&self) -> i128 {
        let reach: i128 = self.axes.iter().map(|axis| axis.stride * (axis.count - 1)).sum();
        self.start + reach + self.row
    }

    /// The first step along the widest axis, moved by `shift` bytes.
    fn inner(&self, shift: i128) -> Self {
        Self { start: self.start + shift, axes: self.axes[1..].iter().copied().collect(), ..*self }
    }

    /// Whether each step along an axis clears all the narrower axes, so that no rows overlap.
    pub(crate) fn is_nested(&self) -> bool {
        self.axes.first().is_none_or(|widest| {
            let inner = self.inner(0);
            inner.end() - inner.start <= widest.stride && inner.is_nested()
        })
    }

    /// Whether two nested footprints surely share no byte: they lie apart, or they interleave
    /// with equal strides.
    pub(crate) fn avoids(&self, other: &Self) -> bool {
        if self.end() <= other.start || other.end() <= self.start {
            return true;
        }
        let stride = |footprint: &Self| footprint.axes.first().map_or(0, |axis| axis.stride);
        let (wide, narrow) =
            if stride(self) >= stride(other) { (self, other) } else { (other, self) };
        let Some(&Axis { stride: step, count }) = wide.axes.first() else { return false };
        let (narrow, narrow_count) = match narrow.axes.first() {
            Some(axis) if axis.stride == step => (narrow.inner(0), axis.count),
            _ => (narrow.clone(), 1),
        };
        // One step of `narrow` that fits in the stride can meet only two steps of `wide`.
        let nearest = (narrow.start - wide.start).div_euclid(step);
        narrow.end() - narrow.start <= step
            && [nearest, nearest + 1]
                .into_iter()
                .filter(|steps| (1 - narrow_count..count).contains(steps))
                .all(|steps| wide.inner(steps * step).avoids(&narrow))
    }
}

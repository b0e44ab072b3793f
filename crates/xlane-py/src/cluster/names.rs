//! Specs, keys and the ends of a transfer, as Python gives them.

use std::ops::Range;

use fsm_comm::{
    CacheId, CacheSpec, ClusterId, DType, Options, Order, Priority, RegionRange, Tensor,
};
use pyo3::prelude::*;

use crate::errors::{Failure, Result};
use crate::words::{Word, seconds};

#[derive(FromPyObject)]
struct TensorFields {
    dtype: String,
    heads: u32,
    head_dim: u32,
}

#[derive(FromPyObject)]
struct SpecFields {
    kind: String,
    layers: u32,
    tensors: Vec<TensorFields>,
    blocks: u32,
    block_tokens: u32,
    order: String,
    rank: u32,
    ranks: u32,
}

/// An `xlane.CacheSpec` that has passed its checks.
#[pyclass(frozen, module = "xlane._native")]
pub(crate) struct Spec {
    pub(super) spec: CacheSpec,
    pub(super) order: Order,
}

#[pymethods]
impl Spec {
    #[new]
    fn new(spec: SpecFields) -> Result<Self> {
        let tensor = |tensor: &TensorFields| {
            Ok(Tensor::new(DType::parse(&tensor.dtype)?, tensor.heads, tensor.head_dim))
        };
        let tensors = spec.tensors.iter().map(tensor).collect::<Result<Vec<_>>>()?;
        let make = match &*spec.kind {
            "paged" => CacheSpec::paged,
            "slots" => CacheSpec::slots,
            other => {
                return Err(Failure::invalid(format_args!(
                    "kind must be \"paged\" or \"slots\", not {other:?}"
                )));
            }
        };
        let order = Order::parse(&spec.order)?;
        let spec = make(spec.layers, tensors, spec.blocks, spec.block_tokens)
            .order(order)
            .shard(spec.rank, spec.ranks);
        spec.check()?;
        Ok(Self { spec, order })
    }

    fn heads(&self, tensor: usize) -> Result<(u32, u32)> {
        let (heads, count) = (self.spec.heads(tensor), self.spec.tensors().len());
        let unknown = || {
            Failure::out_of_bounds(format_args!("tensor {tensor} is not among a layer's {count}"))
        };
        (tensor < count).then_some((heads.start, heads.end)).ok_or_else(unknown)
    }

    fn packed_offsets(&self) -> Result<(Vec<u64>, u64)> {
        Ok(self.spec.packed_offsets()?)
    }

    fn sources(&self, ranks: u32) -> Result<Vec<u32>> {
        Ok(self.spec.sources(ranks)?)
    }

    fn destinations(&self, ranks: u32) -> Result<Vec<u32>> {
        Ok(self.spec.destinations(ranks)?)
    }
}

#[derive(FromPyObject)]
pub(super) struct Key {
    name: String,
    model: Option<String>,
}

impl From<Key> for fsm_comm::Key {
    fn from(Key { name, model }: Key) -> Self {
        model.map_or_else(|| Self::request(&name), |model| Self::prefix(&name, model))
    }
}

/// The layers and the tokens that a caller has stated.
#[derive(FromPyObject, Clone, Copy)]
pub(super) struct Window(Option<(u32, u32)>, Option<(u64, u64)>);

impl Window {
    pub(super) fn narrow<T>(
        self,
        mut end: T,
        layers: fn(T, Range<u32>) -> T,
        tokens: fn(T, Range<u64>) -> T,
    ) -> T {
        if let Some((first, last)) = self.0 {
            end = layers(end, first..last);
        }
        if let Some((first, last)) = self.1 {
            end = tokens(end, first..last);
        }
        end
    }
}

/// The bytes of an array of `u32`.
pub(super) fn block_list(bytes: &[u8]) -> impl Iterator<Item = u32> {
    bytes.as_chunks().0.iter().copied().map(u32::from_ne_bytes)
}

#[pyclass(frozen, module = "xlane._native")]
pub(crate) struct Remote(pub(super) fsm_comm::Remote);

#[pymethods]
impl Remote {
    #[staticmethod]
    fn key(peer: u64, key: Key) -> Self {
        Self(fsm_comm::Remote::key(ClusterId(peer), key.into()))
    }

    #[staticmethod]
    fn blocks(peer: u64, cache: u64, blocks: &[u8]) -> Self {
        Self(fsm_comm::Remote::blocks(ClusterId(peer), CacheId(cache), block_list(blocks)))
    }

    #[staticmethod]
    fn slot(peer: u64, cache: u64, batch_index: u32) -> Self {
        Self(fsm_comm::Remote::slot(ClusterId(peer), CacheId(cache), batch_index))
    }

    #[staticmethod]
    fn ranges(peer: u64, ranges: Vec<(String, u64, u64)>) -> Self {
        let ranges =
            ranges.into_iter().map(|(name, offset, len)| RegionRange::new(name, offset, len));
        Self(fsm_comm::Remote::ranges(ClusterId(peer), ranges))
    }

    fn narrow(&self, window: Window) -> Self {
        Self(window.narrow(self.0.clone(), fsm_comm::Remote::layers, fsm_comm::Remote::tokens))
    }
}

/// The timeout and the priority; and whether to reshard, to go by layer and to keep the lease.
#[derive(FromPyObject)]
pub(super) struct Terms(f64, String, bool, bool, bool);

impl Terms {
    pub(super) fn options(&self) -> Result<Options> {
        let &Self(timeout, ref priority, reshard, by_layer, keep_lease) = self;
        let options = Options::new(seconds(timeout)?).priority(Priority::parse(priority)?);
        let flags = [
            (reshard, Options::reshard as fn(_) -> _),
            (by_layer, Options::by_layer),
            (keep_lease, Options::keep_lease),
        ];
        Ok(flags
            .into_iter()
            .fold(options, |options, (is_set, set)| if is_set { set(options) } else { options }))
    }
}

//! Caches in Python's arrays.

use std::sync::Arc;

use fsm_comm::{Access, CacheId, DType, Order, Strides, View};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use super::names::{Spec, Window, block_list};
use crate::errors::{Failure, Result};
use crate::memory::{Array, Registration, hidden_name};
use crate::owned::Owned;
use crate::words::Word;

/// Dropped in this order: the cache lets go before its memory does.
pub(super) struct Open {
    cache: fsm_comm::Cache,
    registrations: Vec<Registration>,
    tensors: Vec<Array>,
}

#[pyclass(frozen, module = "xlane._native")]
pub(crate) struct Cache {
    id: CacheId,
    open: Owned<Mutex<Option<Arc<Open>>>>,
}

impl Cache {
    pub(super) fn register(
        py: Python<'_>,
        cluster: &fsm_comm::Cluster,
        id: CacheId,
        spec: &Spec,
        tensors: Vec<Array>,
    ) -> Result<Self> {
        let per_layer = spec.spec.tensors().len();
        let strides = |(index, tensor)| {
            let (layer, position) = (index / per_layer, index % per_layer);
            strides_of(tensor, spec, position).map_err(|why| {
                Failure::invalid(format_args!("{id}: tensor {position} of layer {layer} {why}"))
            })
        };
        let strides = tensors.iter().enumerate().map(strides).collect::<Result<Vec<_>>>()?;
        let (registrations, homes) = register_allocations(py, cluster.engine(), &tensors)?;
        let views = homes.into_iter().zip(strides).map(|((home, offset), strides)| {
            View::new(registrations[home].region(), offset).strides(strides)
        });
        let cache = py.detach(|| cluster.register(id, spec.spec.clone(), views))?;
        let open = Open { cache, registrations, tensors };
        Ok(Self { id, open: Owned::new(Mutex::new(Some(Arc::new(open)))) })
    }

    fn open(&self) -> Result<Arc<Open>> {
        self.open.get()?.lock().clone().ok_or_else(|| Failure::closed(self.id))
    }
}

#[pymethods]
impl Cache {
    fn tensor(&self, index: usize) -> Result<Array> {
        let open = self.open()?;
        let (tensors, unknown) =
            (open.cache.spec().tensors(), || Failure::out_of_bounds("no such tensor"));
        let mut array = open.tensors.get(index).ok_or_else(unknown)?.clone();
        array.dtype = Some(tensors[index % tensors.len()].dtype);
        Ok(array)
    }

    fn allow(&self, py: Python<'_>, access: &str) -> Result<()> {
        let (open, access) = (self.open()?, Access::parse(access)?);
        py.detach(move || open.cache.allow(access));
        Ok(())
    }

    fn close(&self, py: Python<'_>) -> Result<()> {
        let Some(open) = self.open.if_ours().and_then(|open| open.lock().take()) else {
            return Ok(());
        };
        Ok(py.detach(|| match Arc::try_unwrap(open) {
            Ok(open) => open.cache.close(),
            // Another thread is in a call with it, and will drop it. The memory closes now.
            Err(open) => Ok(open.registrations.iter().try_for_each(Registration::close)?),
        })?)
    }
}

/// Checks a tensor against the spec. The error continues a sentence about the tensor.
fn strides_of(
    array: &Array,
    Spec { spec, order }: &Spec,
    position: usize,
) -> Result<Strides, String> {
    let tensor = spec.tensors()[position];
    let is_float = |dtype| {
        matches!(
            dtype,
            DType::F8E4M3 | DType::F8E5M2 | DType::F16 | DType::BF16 | DType::F32 | DType::F64
        )
    };
    if array.item_size != tensor.dtype.size()
        || array.dtype.is_some_and(|dtype| dtype != tensor.dtype && is_float(dtype))
    {
        let found = array.dtype.map_or("another type", Word::word);
        return Err(format!("holds {found}, and the spec says {}", tensor.dtype.word()));
    }
    let heads = spec.heads(position).len() as u64;
    let head_axis = if *order == Order::HeadMajor { 1 } else { 2 };
    let mut expected =
        vec![spec.blocks().into(), spec.block_tokens().into(), tensor.head_dim.into()];
    expected.insert(head_axis, heads);
    let (mut shape, mut strides) = (array.shape.clone(), array.strides.clone());
    if heads == 1 && shape.len() == 3 {
        shape.insert(head_axis, 1);
        strides.insert(head_axis, 0);
    }
    if shape != expected {
        return Err(format!("has the shape {:?}, and the spec says {expected:?}", array.shape));
    }
    let stride =
        |axis: usize| if shape[axis] == 1 { Some(0) } else { u64::try_from(strides[axis]).ok() };
    match (stride(0), stride(3 - head_axis), stride(head_axis), stride(3)) {
        (Some(block), Some(token), Some(head), Some(element))
            if shape[3] == 1 || element == array.item_size =>
        {
            Ok(Strides::new(block, token, head))
        }
        _ => Err(format!(
            "has strides of {:?} bytes: one runs backwards, or the last has gaps",
            array.strides
        )),
    }
}

/// Which of its cache's regions a tensor is in, and at what offset.
type Home = (usize, u64);

/// Makes one region for each run of tensors that overlap, or on the host that touch. A device
/// cannot export a range that spans two allocations.
fn register_allocations(
    py: Python<'_>,
    engine: &fsm_comm::Engine,
    tensors: &[Array],
) -> Result<(Vec<Registration>, Vec<Home>)> {
    let extents = tensors.iter().map(Array::extent).collect::<Result<Vec<_>>>()?;
    let mut order: Vec<_> = (0..tensors.len()).collect();
    order.sort_by_cached_key(|&index| (tensors[index].place().to_string(), extents[index].start));

    let (mut runs, mut homes) = (Vec::<Vec<Array>>::new(), vec![(0, 0); tensors.len()]);
    let mut run = 0..0;
    for index in order {
        let (tensor, extent) = (&tensors[index], &extents[index]);
        let continues = |earlier: &Vec<Array>| {
            let touches = extent.start == run.end
                && (tensor.place() == xlane_core::DeviceId::HOST
                    || tensor.shares_owner(&earlier[0]));
            earlier[0].place() == tensor.place() && (extent.start < run.end || touches)
        };
        if !runs.last().is_some_and(continues) {
            runs.push(Vec::new());
            run = extent.clone();
        }
        run.end = run.end.max(extent.end);
        homes[index] = (runs.len() - 1, extent.start - run.start);
        runs[homes[index].0].push(tensor.clone());
    }
    let register = |arrays| Registration::new(py, engine, &hidden_name(), arrays, Access::empty());
    Ok((runs.into_iter().map(register).collect::<Result<_>>()?, homes))
}

#[derive(FromPyObject)]
enum Blocks {
    List(PyBackedBytes),
    Slot(u32),
}

/// An `xlane.Part`.
#[derive(FromPyObject)]
pub(super) struct Part(Py<Cache>, Blocks, Window);

/// A part whose cache stays open for a call.
pub(super) struct HeldPart<'a>(Arc<Open>, &'a Part);

impl Part {
    pub(super) fn hold(&self) -> Result<HeldPart<'_>> {
        Ok(HeldPart(self.0.get().open()?, self))
    }
}

impl HeldPart<'_> {
    pub(super) fn get(&self) -> fsm_comm::Part<'_> {
        let Self(open, Part(_, blocks, window)) = self;
        let part = match blocks {
            Blocks::List(bytes) => open.cache.blocks(block_list(bytes)),
            &Blocks::Slot(index) => open.cache.slot(index),
        };
        window.narrow(part, fsm_comm::Part::layers, fsm_comm::Part::tokens)
    }
}

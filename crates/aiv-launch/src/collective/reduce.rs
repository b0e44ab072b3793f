//! Reductions on a GPU, by the built-in kernels.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;

use shmem_heap::Op;
use xlane_core::{Command, DType, Device, Error, ErrorKind, Result};
use zerocopy::{Immutable, IntoBytes};

use super::Buffer;
use crate::{Kernel, LaunchConfig, Registry, Target, limits};

const THREADS_PER_BLOCK: u32 = 256;
/// Enough to fill any GPU. Each thread then takes several elements.
const MOST_BLOCKS: u64 = 1024;

/// `Reduction`, of `built_in.cu`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Reduction {
    dst: u64,
    count: u64,
    op: u32,
    members: u32,
    sources: [u64; limits::DEVICE_REDUCTION_MEMBERS.max() as usize],
}

/// Loads the kernels when a reduction first needs them.
#[derive(Debug)]
pub(super) struct Reducer {
    device: Arc<dyn Device>,
    registry: Registry,
    kernels: HashMap<DType, Kernel>,
}

impl Reducer {
    pub(super) fn new(device: Arc<dyn Device>) -> Self {
        Self { device, registry: Registry::new(), kernels: HashMap::new() }
    }

    /// Gets ready for a reduction, or refuses it.
    pub(super) fn prepare(&mut self, dtype: DType, op: Op, members: usize) -> Result<()> {
        let id = self.device.id();
        if Target::of(id)? != Target::Cuda {
            let message = format_args!("{id} has no kernels for reductions; reduce on the host");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        limits::DEVICE_REDUCTION_MEMBERS.check(members as u64)?;
        number_of(op, dtype)?;
        if let Entry::Vacant(entry) = self.kernels.entry(dtype) {
            let name = format!("reduce_{dtype:?}").to_lowercase();
            entry.insert(self.registry.built_in(&*self.device, &name)?);
        }
        Ok(())
    }

    /// A [prepared](Self::prepare) reduction of the start of `sources` into `dst`, unless that is
    /// empty.
    pub(super) fn launch(
        &self,
        dtype: DType,
        op: Op,
        sources: &[Buffer],
        dst: &Buffer,
    ) -> Result<Option<Command>> {
        if dst.len == 0 {
            return Ok(None);
        }
        let (count, members) = (dst.len / dtype.size(), sources.len() as u32);
        let op = number_of(op, dtype)?;
        let mut arguments = Reduction { dst: dst.address(), count, op, members, sources: [0; _] };
        for (address, source) in arguments.sources.iter_mut().zip(sources) {
            *address = source.slice(0..dst.len)?.address();
        }
        let blocks = count.div_ceil(4 * u64::from(THREADS_PER_BLOCK)).min(MOST_BLOCKS);
        let mut config = LaunchConfig::new(blocks as u32);
        config.threads_per_block = THREADS_PER_BLOCK;
        let memory = sources.iter().chain([dst]).flat_map(|it| it.memory.clone()).collect();
        // SAFETY: the kernel reads `count` elements of each source and writes as many to `dst`, at
        // any alignment. All were seen to be that long, and the command holds them.
        unsafe { self.kernels[&dtype].launch(&config, arguments.as_bytes(), memory) }.map(Some)
    }
}

/// What the kernels call `op`, if it applies to `dtype`.
fn number_of(op: Op, dtype: DType) -> Result<u32> {
    use DType::*;
    let operators: &[Op] =
        &[Op::Sum, Op::Product, Op::Min, Op::Max, Op::Average, Op::And, Op::Or, Op::Xor];
    let known = match dtype {
        U8 | I8 | U16 | I16 | U32 | I32 | U64 | I64 => operators,
        F16 | BF16 | F32 | F64 => &operators[..5],
        _ => &[],
    };
    let number = known.iter().position(|&it| it == op).map(|it| it as u32);
    let unsupported = format_args!("{dtype:?} cannot be reduced by {op:?}");
    number.ok_or_else(|| Error::new(ErrorKind::Unsupported, unsupported))
}

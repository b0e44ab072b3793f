//! AllGather by HCCL's example kernel for Ascend's vector cores, which the user supplies.
//!
//! The kernel copies its input to its rank's staging, puts the call's tag in a slot of its control
//! block, and pulls each peer's staging once that peer's slot shows the same tag. It checks nothing
//! and never clears a slot, so here every launch fits the staging and has a tag of its own.

use std::mem::offset_of;
use std::sync::Arc;
use std::time::Duration;

use shmem_heap::Collective;
use xlane_core::limits::Limit;
use xlane_core::{Command, DType, Memory, Result};
use xlane_device::host::HostMemory;
use zerocopy::{FromZeros, Immutable, IntoBytes};

use super::plan::GRANULE;
use super::{Buffer, Call, Queue};
use crate::{EngineKind, Kernel, LaunchConfig, Target, invalid};

/// The table of addresses, at 16 bytes for a rank, must end before the flags begin at 40 KiB.
const MEMBERS: Limit = Limit::new((40 << 10) / 16, "members for the AIV kernel");

/// The kernel's argument. The fields that are not named here do not matter to it, and are zero.
#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
struct OpParam {
    _names: [u8; 288],
    buff_in: u64,
    input: u64,
    output: u64,
    rank: u32,
    rank_size: u32,
    _mesh: [u64; 3],
    len: u64,
    data_type: u32,
    _reduce_op: u32,
    _root: u32,
    tag_id: u32,
    _input_slice_stride: u64,
    output_slice_stride: u64,
    _rest: [u8; 576],
}

const _: () = {
    assert!(size_of::<OpParam>() == 960);
    assert!(offset_of!(OpParam, buff_in) == 288 && offset_of!(OpParam, rank) == 312);
    assert!(offset_of!(OpParam, len) == 344 && offset_of!(OpParam, tag_id) == 364);
    assert!(offset_of!(OpParam, output_slice_stride) == 376);
};

#[derive(Debug)]
pub(super) struct AivKernel {
    kernel: Kernel,
    config: LaunchConfig,
    me: usize,
    control: Buffer,
    stages: Vec<Buffer>,
    /// That of the last launch. The members count alike, since they make the same launches.
    tag: u32,
}

impl AivKernel {
    pub(super) const CONTROL_BYTES: u64 = 2 << 20;

    /// Lays out this member's control block, at the start of its entry in `spaces`.
    pub(super) fn new(
        queue: &mut Queue<'_>,
        kernel: Kernel,
        timeout: Duration,
        spaces: &[Buffer],
    ) -> Result<Self> {
        let (device, me) = (queue.stream.device(), queue.team.rank().index());
        if Target::of(device)? != Target::Ascend {
            return Err(invalid(format_args!("{device} has no vector cores for an AIV kernel")));
        }
        MEMBERS.check(spaces.len() as u64)?;
        let mut config = LaunchConfig::new(1);
        config.all_cores_at_once = true;
        (config.engine, config.timeout) = (Some(EngineKind::Vector), Some(timeout));
        // SAFETY: the command is dropped unrun. Making it finds what would refuse every launch.
        let trial =
            unsafe { kernel.launch(&config, OpParam::new_zeroed().as_bytes(), Vec::new()) }?;
        if let Command::Launch { launch, .. } = trial
            && launch.device() != device
        {
            let theirs = launch.device();
            return Err(invalid(format_args!("the kernel is loaded on {theirs}, not on {device}")));
        }

        let control = spaces[me].part(0, Self::CONTROL_BYTES);
        let stages = Vec::from_iter(spaces.iter().map(|it| it.part(Self::CONTROL_BYTES, it.len)));
        let pairs =
            stages.iter().zip(spaces).map(|(stage, space)| [stage.address(), space.address()]);
        let mut image = vec![0; Self::CONTROL_BYTES as usize];
        let table = Vec::from_iter(pairs);
        image[..table.as_bytes().len()].copy_from_slice(table.as_bytes());
        queue.copy([(Buffer::whole(Arc::new(HostMemory::from_buffer(image))), control.clone())])?;
        queue.drain()?;
        Ok(Self { kernel, config, me, control, stages, tag: 0 })
    }

    /// What is left of each member's space for staging.
    pub(super) fn stages(&self) -> &[Buffer] {
        &self.stages
    }

    /// The protocol is documented only for several ranks, and one needs no more than a copy.
    pub(super) fn takes(&self, call: &Call) -> bool {
        call.collective == Some(Collective::AllGather) && self.stages.len() > 1
    }

    /// Submits a launch for each chunk of a `call` whose buffers have the right lengths.
    pub(super) fn all_gather(&mut self, queue: &mut Queue<'_>, call: &Call) -> Result<()> {
        let Call { dtype, src, dst, .. } = call;
        let (data_type, width) = kernel_type(*dtype, src.address() | dst.address());
        let chunk = self.stages[self.me].len / GRANULE * GRANULE;
        let buffers = self.stages.iter().chain([src, dst]);
        let memory: Vec<Arc<dyn Memory>> = buffers.flat_map(|it| it.memory.clone()).collect();
        for start in (0..src.len).step_by(chunk as usize) {
            // A slot holds an `i32`, and 0 before the first launch.
            self.tag = self.tag % i32::MAX as u32 + 1;
            let param = OpParam {
                buff_in: self.control.address(),
                input: src.address() + start,
                output: dst.address() + start,
                rank: self.me as u32,
                rank_size: self.stages.len() as u32,
                len: chunk.min(src.len - start) / width,
                data_type,
                tag_id: self.tag,
                output_slice_stride: src.len,
                ..OpParam::new_zeroed()
            };
            // SAFETY: its supplier vouched that the kernel keeps to the protocol. The chunk fits the
            // buffers and the staging, and the command holds them and the control blocks.
            let launch =
                unsafe { self.kernel.launch(&self.config, param.as_bytes(), memory.clone()) };
            queue.submit(launch?)?;
        }
        Ok(())
    }
}

/// HCCL's number for the type as which the kernel copies `dtype`, and its size. For a type that it
/// lacks it would do nothing, and say nothing; so those, and unaligned `addresses`, go as int8.
fn kernel_type(dtype: DType, addresses: u64) -> (u32, u64) {
    match dtype {
        _ if !addresses.is_multiple_of(dtype.size()) => (0, 1),
        DType::I32 => (2, 4),
        DType::F16 => (3, 2),
        DType::F32 => (4, 4),
        _ => (0, 1),
    }
}

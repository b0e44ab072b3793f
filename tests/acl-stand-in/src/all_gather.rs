//! What HCCL's example kernel for AllGather is documented to do, with one block and several ranks.
//!
//! The real kernel checks nothing. This one records as a violation whatever would make that go
//! wrong in silence: another attribute, a dtype that it lacks, a tag that is used again. Where its
//! barrier's slots lie is not documented, so that is our choice.

use device_sim::kernel::Launch;
use device_sim::memory::{Access, Span, space};
use device_sim::stream::{Task, Turn};
use device_sim::{Error, Kind, ledger};

use crate::prelude::*;

pub(crate) const NAME: &str = "HcclAllGatherAivKernel";

const INVALID: aclError = ACL_ERROR_RT_PARAM_INVALID;
const PARAMETER_BYTES: usize = 960;
const CONTROL_BYTES: u64 = 2 << 20;
const FLAGS_AT: usize = 40 << 10;
const SLOT_BYTES: usize = 32;

/// The fields of `OpParam` that the kernel reads.
struct Call {
    device: Device,
    control: Span,
    input: Span,
    output: Span,
    rank: usize,
    ranks: usize,
    stride: usize,
    tag: u32,
}

/// What the control block says of a rank.
struct Peer {
    staging: Span,
    control: Span,
}

pub(crate) fn prepare(launch: &Launch<'_>, attributes: &[aclrtLaunchKernelAttr]) -> Result<Task> {
    check_launch(launch, attributes)?;
    let field = |offset: usize, size: usize| {
        launch.arguments[offset..][..size].iter().rfold(0, |value, &it| value << 8 | u64::from(it))
    };
    let (rank, ranks, stride) = (field(312, 4), field(316, 4), field(376, 8));
    let width = match field(352, 4) {
        0 => 1,
        3 => 2,
        2 | 4 => 4,
        other => return Err(Failure::mistake(INVALID, format_args!("it ignores dtype {other}"))),
    };
    let len = field(344, 8).saturating_mul(width);
    require!(ranks > 1 && rank < ranks, INVALID, "rank {rank} of {ranks} is not simulated");
    require!(0 < len && len <= stride, INVALID, "{len} bytes do not fit a stride of {stride}");

    let (device, reach) = (launch.device, stride.saturating_mul(ranks - 1).saturating_add(len));
    let call = Call {
        device,
        control: span(device, field(288, 8), CONTROL_BYTES, Access::Write)?,
        input: span(device, field(296, 8), len, Access::Read)?,
        output: span(device, field(304, 8), reach, Access::Write)?,
        rank: rank as usize,
        ranks: ranks as usize,
        stride: stride as usize,
        tag: field(364, 4) as u32,
    };
    let record = |error: &Error| {
        if error.is_mistake {
            ledger::record_violation(NAME, &error.message);
        }
    };
    Ok(Task::new(move |turn| call.run(turn).inspect_err(record)).failing_as(Kind::KernelFault))
}

fn check_launch(launch: &Launch<'_>, attributes: &[aclrtLaunchKernelAttr]) -> Result {
    type Id = aclrtLaunchKernelAttrId;
    // SAFETY: the attributes were seen to have no stray bytes.
    let words = |id| attributes.iter().find(|it| it.id == id).map(|it| unsafe { it.value.rsv });
    let is_one = |id| words(id) == Some([1, 0, 0, 0]);
    let timeouts =
        [Id::ACL_RT_LAUNCH_KERNEL_ATTR_TIMEOUT, Id::ACL_RT_LAUNCH_KERNEL_ATTR_TIMEOUT_US];
    let is_limited = timeouts.into_iter().filter_map(words).any(|words| words != [0; 4]);
    let size = launch.arguments.len();
    require!(size == PARAMETER_BYTES, INVALID, "an OpParam does not have {size} bytes");
    require!(launch.blocks == 1, INVALID, "`{NAME}` runs on one block");
    require!(is_one(Id::ACL_RT_LAUNCH_KERNEL_ATTR_SCHEM_MODE), INVALID, "scheduling mode is not 1");
    require!(is_one(Id::ACL_RT_LAUNCH_KERNEL_ATTR_ENGINE_TYPE), INVALID, "the engine is not AIV");
    require!(is_limited, INVALID, "`{NAME}` has no timeout");
    Ok(())
}

fn span(device: Device, address: u64, len: u64, need: Access) -> device_sim::Result<Span> {
    space().span(device, address as usize, len as usize, need)
}

impl Call {
    fn run(&self, turn: &Turn<'_>) -> device_sim::Result {
        let peers = (0..self.ranks).map(|rank| self.peer(rank));
        let peers = peers.collect::<device_sim::Result<Vec<_>>>()?;
        let (len, tag) = (self.input.size(), u64::from(self.tag));
        let ready = |rank: usize| slot(&peers[rank].control, self.ranks + rank);
        if peers[self.rank].control.address() != self.control.address() {
            return Err(Error::mistake(Kind::KernelFault, "`buffIn` is not this rank's block"));
        }
        if ready(self.rank).update(|_| None) == tag {
            let message = format_args!("tag {tag} is in the slot already, so stale data is ready");
            return Err(Error::mistake(Kind::KernelFault, message));
        }

        peers[self.rank].staging.copy_from(&self.input, 0, len);
        ready(self.rank).update(|_| Some(tag));
        for (rank, peer) in peers.iter().enumerate() {
            turn.wait_until(|| ready(rank).update(|_| None) == tag)?;
            self.output.part(rank * self.stride, len).copy_from(&peer.staging, 0, len);
        }

        let arrival = |control, rank: usize| slot(control, 2 * self.ranks + rank);
        for peer in &peers {
            arrival(&peer.control, self.rank).update(|_| Some(1));
        }
        (0..self.ranks).try_for_each(|rank| {
            turn.wait_until(|| arrival(&self.control, rank).update(|_| Some(0)) == 1)
        })
    }

    fn peer(&self, rank: usize) -> device_sim::Result<Peer> {
        let word = |index: usize| self.control.part(16 * rank + 8 * index, 8).update(|_| None);
        Ok(Peer {
            staging: span(self.device, word(0), self.input.size() as u64, Access::Write)?,
            control: span(self.device, word(1), CONTROL_BYTES, Access::Write)?,
        })
    }
}

fn slot(control: &Span, index: usize) -> Span {
    control.part(FLAGS_AT + index * SLOT_BYTES, 8)
}

//! Turning a plan into commands: copies and kernels, between meetings of the members.
//!
//! Only the owner of a destination writes to it, so every member pulls. A staged source goes through
//! the two halves of its owner's staging in turn, with one meeting for each round: whoever has
//! passed it knows that all have finished with the half that is filled next.

use std::sync::Arc;
use std::time::Duration;

use shmem_heap::{Slice, Team};
use xlane_core::{Command, CopyRange, Device, DeviceId, Result, Sequence};

use super::aiv::AivKernel;
use super::meeting::Meeting;
use super::plan::{Action, Exchange, GRANULE, Plan, Planner};
use super::reduce::Reducer;
use super::{Buffer, Call, Queue};
use crate::{Kernel, invalid};

#[derive(Debug)]
pub(super) struct Workspace {
    device: DeviceId,
    me: usize,
    /// Each member's slice of the device heap, as this one has it mapped.
    slices: Vec<Buffer>,
    /// Each member's staging.
    stages: Vec<Buffer>,
    reducer: Reducer,
    aiv: Option<AivKernel>,
}

/// The same stretch of every block.
#[derive(Clone, Copy)]
struct Round {
    start: u64,
    len: u64,
    /// Where its half of the staging begins.
    half: u64,
}

impl Workspace {
    pub(super) fn new(
        Queue { heap, team, .. }: &Queue<'_>,
        device: &Arc<dyn Device>,
        staging: Slice<'_, u8>,
    ) -> Result<Self> {
        let (mut slices, mut stages) = (Vec::new(), Vec::new());
        for &member in team.members() {
            let (memory, offset) = heap.memory(staging, member)?;
            let slice = Buffer::whole(memory);
            stages.push(slice.part(offset, staging.len() as u64));
            slices.push(slice);
        }
        check_staging(&stages, 0)?;
        let (me, reducer) = (team.rank().index(), Reducer::new(device.clone()));
        Ok(Self { device: device.id(), me, slices, stages, reducer, aiv: None })
    }

    pub(super) fn describe(&self) -> String {
        let Buffer { offset, len, .. } = self.stages[self.me];
        format!("{len} bytes of staging at symmetric offset {offset}")
    }

    pub(super) fn use_aiv_kernel(
        &mut self,
        queue: &mut Queue<'_>,
        kernel: Kernel,
        timeout: Duration,
    ) -> Result<()> {
        let prepared = match self.aiv {
            Some(_) => Err(invalid("these collectives have an AIV kernel already")),
            None => check_staging(&self.stages, AivKernel::CONTROL_BYTES)
                .and_then(|()| AivKernel::new(queue, kernel, timeout, &self.stages)),
        };
        queue.agree_on(prepared.as_ref().map(|_| "an AIV kernel".into()).map_err(Clone::clone))?;
        let aiv = self.aiv.insert(prepared?);
        self.stages = aiv.stages().into();
        Ok(())
    }

    pub(super) fn plan<'c>(&mut self, team: &Team, call: &'c Call) -> Result<Plan<'c>> {
        call.check_on(self.device)?;
        let (me, members) = (self.me, team.ranks() as usize);
        let mut plan = Planner { me, members, slice: &self.slices[me] }.plan(call)?;
        for exchange in &mut plan.exchanges {
            if let Action::Reduce(dtype, op, _) = exchange.action {
                self.reducer.prepare(dtype, op, members)?;
            }
            // The kernel stages whatever it is given, so the members' buffers need not be alike.
            exchange.direct.take_if(|_| self.aiv.as_ref().is_some_and(|aiv| aiv.takes(call)));
        }
        Ok(plan)
    }

    pub(super) fn submit(
        &mut self,
        queue: &mut Queue<'_>,
        plan: &Plan<'_>,
        mut meeting: Meeting,
    ) -> Result<Sequence> {
        let mut submit_all = || {
            if let Some(aiv) = self.aiv.as_mut().filter(|aiv| aiv.takes(plan.call)) {
                // A kernel that met no partner would spin until its timeout.
                meeting.hold(queue)?;
                aiv.all_gather(queue, plan.call)?;
                return meeting.hold(queue);
            }
            if let Some((src, dst)) = &plan.prelude {
                queue.copy([(src.clone(), dst.clone())])?;
            }
            let mut rounds = 0;
            for exchange in &plan.exchanges {
                self.exchange(queue, exchange, &mut meeting, &mut rounds)?;
            }
            // Its owner may change a source, or its staging, only once everyone has read it.
            meeting.hold(queue)
        };
        submit_all().inspect_err(|error| queue.withdraw(error))
    }

    fn exchange(
        &self,
        queue: &mut Queue<'_>,
        exchange: &Exchange,
        meeting: &mut Meeting,
        rounds: &mut u64,
    ) -> Result<()> {
        let half = round_down(self.stages[self.me].len / 2);
        let len = match exchange.direct {
            Some(_) => exchange.stride.max(1),
            None => round_down(half / exchange.blocks as u64),
        };
        for start in (0..exchange.stride).step_by(len as usize) {
            let round = Round { start, len, half: *rounds % 2 * half };
            *rounds += 1;
            if exchange.direct.is_none() {
                self.stage(queue, exchange, round)?;
            }
            meeting.hold(queue)?;
            self.read(queue, exchange, round)?;
        }
        Ok(())
    }

    fn stage(&self, queue: &mut Queue<'_>, exchange: &Exchange, round: Round) -> Result<()> {
        let is_wanted = |&block: &usize| exchange.blocks == 1 || block != self.me;
        let blocks = (0..exchange.blocks).filter(|it| self.stages.len() > 1 && is_wanted(it));
        queue.copy(blocks.map(|it| (round.of_block(exchange, it), self.slot(self.me, it, round))))
    }

    fn read(&self, queue: &mut Queue<'_>, exchange: &Exchange, round: Round) -> Result<()> {
        let Exchange { direct, block, stride, action, .. } = exchange;
        let source = |member: usize| match direct {
            _ if member == self.me => round.of_block(exchange, *block),
            Some(offsets) => {
                self.slices[member].part(offsets[member] + *block as u64 * stride, *stride)
            }
            None => self.slot(member, *block, round),
        };
        let members = self.slices.len();
        match action {
            // Each starts with another member, so that not all read the same one at once.
            Action::Copy(places) => (self.me..members)
                .chain(0..self.me)
                .try_for_each(|member| queue.copy([(source(member), round.of(&places[member]))])),
            Action::Reduce(dtype, op, dst) => {
                let sources = Vec::from_iter((0..members).map(source));
                let launch = self.reducer.launch(*dtype, *op, &sources, &round.of(dst))?;
                launch.map_or(Ok(()), |launch| queue.submit(launch).map(drop))
            }
        }
    }

    /// Where `member` stages this round's part of `block`.
    fn slot(&self, member: usize, block: usize, round: Round) -> Buffer {
        self.stages[member].part(round.half + block as u64 * round.len, round.len)
    }
}

impl Round {
    fn of(self, block: &Buffer) -> Buffer {
        block.part(self.start, self.len)
    }

    fn of_block(self, Exchange { src, stride, .. }: &Exchange, block: usize) -> Buffer {
        self.of(&src.part(block as u64 * stride, *stride))
    }
}

impl Queue<'_> {
    /// Submits one command for `pairs`, whose sources are in one memory and whose destinations are
    /// in one. Of each it copies as much as both ends have.
    pub(super) fn copy(&mut self, pairs: impl IntoIterator<Item = (Buffer, Buffer)>) -> Result<()> {
        let (mut ends, mut ranges) = (None, Vec::new());
        for (src, dst) in pairs {
            let len = src.len.min(dst.len);
            if len > 0 && src.address() != dst.address() {
                ranges.push(CopyRange { src: src.offset, dst: dst.offset, len });
                ends = src.memory.zip(dst.memory);
            }
        }
        ends.map_or(Ok(()), |(src, dst)| self.submit(Command::copy(src, dst, ranges)?).map(drop))
    }
}

fn round_down(bytes: u64) -> u64 {
    bytes - bytes % GRANULE
}

/// Each half needs room for a block of every member, after what is `reserved`.
fn check_staging(stages: &[Buffer], reserved: u64) -> Result<()> {
    let (has, needs) = (stages[0].len, reserved + 2 * GRANULE * stages.len() as u64);
    if has < needs {
        return Err(invalid(format_args!(
            "the staging has {has} bytes, and needs at least {needs}"
        )));
    }
    Ok(())
}

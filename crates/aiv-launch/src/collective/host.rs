//! A call on host memory: the heap's own algorithm, on buffers that the call owns.

use shmem_heap::{Collective, Yielding};
use xlane_core::Result;
use xlane_device::host::{HostMemory, View, ViewMut};

use super::{Buffer, Call};
use crate::invalid;

pub(super) fn run(team: Yielding<'_>, call: &Call) -> Result<()> {
    let Some(collective) = call.collective else { return team.barrier() };
    if collective == Collective::AllGatherUneven {
        let lengths = call.uneven_lengths(team.team().rank().index(), team.team().ranks() as usize);
        team.agree_on(lengths.map(|_| call.to_string()))?;
    }
    match readable(&call.src).and_then(|src| Ok((src, writable(&call.dst)?))) {
        Ok((src, dst)) => team.run(collective, call.dtype, src, dst),
        Err(error) => team.agree_on(Err(error)),
    }
}

fn readable(buffer: &Buffer) -> Result<View<'_>> {
    let Some(memory) = &buffer.memory else { return Ok(View::from(&[][..])) };
    Ok(HostMemory::of(&**memory)?.view().slice(buffer.offset, buffer.len))
}

fn writable(buffer: &Buffer) -> Result<ViewMut<'_>> {
    let Some(memory) = &buffer.memory else { return Ok(ViewMut::from(&mut [][..])) };
    let whole = HostMemory::of(&**memory)?.view_mut();
    let whole = whole.ok_or_else(|| invalid("the destination is read-only"))?;
    Ok(whole.slice(buffer.offset, buffer.len))
}

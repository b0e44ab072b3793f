//! A call on a device, for a team on several hosts: down to pinned memory, the heap's own
//! algorithm there, and up again. No member can map another host's device.

use std::sync::Arc;

use shmem_heap::Collective;
use xlane_core::{Device, MemoryKind, Result, Sequence};

use super::plan::GRANULE;
use super::{Buffer, Call, Queue, host};

#[derive(Debug)]
pub(super) struct Relay {
    device: Arc<dyn Device>,
    /// As large as the largest call has needed. The stream's order keeps calls apart in it.
    pinned: Buffer,
}

/// A call's three stages.
pub(super) struct Trip {
    down: (Buffer, Buffer),
    on_host: Call,
    up: (Buffer, Buffer),
}

impl Relay {
    pub(super) fn new(device: Arc<dyn Device>) -> Self {
        Self { device, pinned: Buffer::default() }
    }

    pub(super) fn plan(&mut self, queue: &Queue<'_>, call: &Call) -> Result<Trip> {
        call.check_on(self.device.id())?;
        let (me, Call { src, dst, .. }) = (queue.team.rank(), call);
        let (read, written) = match call.collective {
            Some(Collective::Broadcast { root }) if root != me => (0, dst.len),
            Some(Collective::Reduce { root, .. }) if root != me => (src.len, 0),
            Some(Collective::AllGatherUneven) => {
                let lengths = call.uneven_lengths(me.index(), queue.team.ranks() as usize)?;
                (src.len, lengths.iter().sum())
            }
            _ => (src.len, dst.len),
        };
        let second = read.next_multiple_of(GRANULE);
        if self.pinned.len < second + written {
            self.pinned = Buffer::whole(self.device.alloc(MemoryKind::Pinned, second + written)?);
        }
        let (from, to) = (self.pinned.part(0, read), self.pinned.part(second, written));
        let on_host = Call { src: from.clone(), dst: to.clone(), ..call.clone() };
        Ok(Trip { down: (src.clone(), from), on_host, up: (to, dst.clone()) })
    }

    /// Only the copies run on the stream, so that a refusal does not end it.
    pub(super) fn run(&mut self, queue: &mut Queue<'_>, call: &Call) -> Result<()> {
        let trip = self.plan(queue, call);
        let trip = trip.and_then(|trip| queue.copy([trip.down.clone()]).map(|()| trip));
        queue.run_on_host(trip.as_ref().map(|trip| &trip.on_host).map_err(Clone::clone))?;
        queue.copy([trip?.up]).and_then(|()| queue.drain())
    }
}

impl Trip {
    pub(super) fn submit(self, queue: &mut Queue<'_>) -> Result<Sequence> {
        let Self { down, on_host, up } = self;
        queue.copy([down])?;
        queue.meet(move |team| host::run(team, &on_host))?;
        queue.copy([up]).map(|()| queue.last)
    }
}

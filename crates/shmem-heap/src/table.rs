//! The state table: what a kernel needs in order to reach the other ranks, kept on the device.

use std::sync::Arc;

use xlane_core::{CopyRange, Device, Memory, MemoryKind, Rank, Result};
use xlane_device::host::HostMemory;
use zerocopy::IntoBytes;

use crate::Reach;
use crate::control::TEAMS;
use crate::instance::Instance;

const VERSION: u64 = 1;
/// The version and the generation come first, and are written last.
const STAMP_BYTES: u64 = 16;

/// The format is that of [`Heap::state_table`](crate::Heap::state_table).
#[derive(Debug)]
pub(crate) struct StateTable {
    device: Arc<dyn Device>,
    pub(crate) memory: Arc<dyn Memory>,
    heap_bytes: u64,
    /// Where each rank's slice is, and how it is reached.
    slices: Vec<(u64, Reach)>,
    generation: u64,
    published: Vec<u64>,
}

impl StateTable {
    pub(crate) fn publish(
        instance: &Instance,
        device: Arc<dyn Device>,
        heap_bytes: u64,
        slices: Vec<(u64, Reach)>,
    ) -> Result<Self> {
        let bytes = 8 * (6 + 3 * slices.len() + 4 * TEAMS) as u64;
        let memory = device.alloc(MemoryKind::Device, bytes)?;
        let mut table =
            Self { device, memory, heap_bytes, slices, generation: 0, published: Vec::new() };
        table.refresh(instance).map(|()| table)
    }

    pub(crate) fn refresh(&mut self, instance: &Instance) -> Result<()> {
        let body = self.body(instance);
        if body == self.published {
            return Ok(());
        }
        let bytes = [[VERSION, self.generation + 1].as_bytes(), body.as_bytes()].concat();
        let fresh: Arc<dyn Memory> = Arc::new(HostMemory::from_buffer(bytes));
        for (at, len) in [(STAMP_BYTES, fresh.size() - STAMP_BYTES), (0, STAMP_BYTES)] {
            self.device.copy(&fresh, &self.memory, &[CopyRange { src: at, dst: at, len }])?;
        }
        self.generation += 1;
        self.published = body;
        Ok(())
    }

    fn body(&self, instance: &Instance) -> Vec<u64> {
        let header = [instance.rank.0.into(), instance.ranks.into(), self.heap_bytes, TEAMS as u64];
        let ranks = instance.everyone().zip(&self.slices).flat_map(|(rank, &(address, reach))| {
            [address, reach as u64, instance.fate(rank).is_none().into()]
        });
        let seats = instance.seats.lock();
        let teams = (0..TEAMS).flat_map(|seat| match seats.members(seat) {
            Some(members) => describe_team(members, instance.rank),
            None => [0; 4],
        });
        header.into_iter().chain(ranks).chain(teams).collect()
    }
}

fn describe_team(members: &[Rank], me: Rank) -> [u64; 4] {
    let mut steps = members.windows(2).map(|pair| i64::from(pair[1].0) - i64::from(pair[0].0));
    let first = steps.next().unwrap_or(1);
    let stride = if steps.all(|step| step == first) { first } else { 0 };
    let index = members.iter().take_while(|&&member| member != me).count();
    [members.len() as u64, index as u64, members[0].0.into(), stride as u64]
}

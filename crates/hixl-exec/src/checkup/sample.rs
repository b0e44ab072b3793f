//! Known bytes that an engine lets a peer read, to time a link with.
//!
//! They have no name, so they cannot clash with the owner's regions. All the links that ask share
//! one copy, which is freed when the last of those closes.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use xlane_core::{Error, ErrorKind, MemoryKind, Result};
use xlane_device::host::HostMemory;

use crate::device::Resident;
use crate::engine::Core;
use crate::link::Link;
use crate::memory::{Backing, Node};
use crate::outcome::Outcome;
use crate::pending::TimeLimit;
use crate::wire::{LinkId, RequestId, violation};
use crate::{Access, Region, Transport};

const LEN: u64 = 16 << 20;
const PART: u64 = 256 << 10;
const WORD: u64 = size_of::<u64>() as u64;

/// The bytes of a sample in `range`, whose ends are multiples of 8. No two words are alike.
pub fn sample_bytes(range: Range<u64>) -> Vec<u8> {
    let word = |index: u64| (!index).wrapping_mul(0x9E37_79B9_7F4A_7C15).to_le_bytes();
    Vec::from_iter((range.start / WORD..range.end / WORD).map(word)).into_flattened()
}

#[derive(Default)]
pub(crate) struct Samples {
    current: Mutex<Weak<Region>>,
    /// Each has a thread, so none may ask twice.
    borrowers: Mutex<HashSet<LinkId>>,
}

impl Link {
    /// Answers on a thread of its own: making and freeing the sample would hold up other peers.
    pub(crate) fn lend_sample(self: &Arc<Self>, id: RequestId) -> Result<()> {
        if !self.core.samples.borrowers.lock().insert(self.id) {
            return Err(violation("it asked for a second sample"));
        }
        let link = self.clone();
        let lend = move || {
            let sample = share(&link.core);
            link.offer(id, sample.as_ref().map(|it| it.node.clone()).map_err(Clone::clone));
            let _closed = link.mourn(Outcome::new(), TimeLimit::start(Duration::MAX)).wait();
            link.core.samples.borrowers.lock().remove(&link.id);
        };
        let thread = thread::Builder::new().name("xlane-sample".into()).spawn(lend);
        thread.map(drop).map_err(|cause| {
            self.core.samples.borrowers.lock().remove(&self.id);
            Error::io("cannot start a thread for a sample", cause)
        })
    }
}

fn share(core: &Core) -> Result<Arc<Region>> {
    let mut current = core.samples.current.lock();
    if let Some(sample) = current.upgrade() {
        return Ok(sample);
    }
    let sample = Region { node: Node::root(&core.registry, None, allocate(core)?, Access::READ)? };
    for start in (0..LEN).step_by(PART as usize) {
        sample.write_at(start, &sample_bytes(start..start + PART))?;
    }
    let sample = Arc::new(sample);
    *current = Arc::downgrade(&sample);
    Ok(sample)
}

/// Ascend's fabric carries only an NPU's memory, and no NPU is opened for this.
fn allocate(core: &Core) -> Result<Backing> {
    if core.card.transport != Transport::Hixl {
        return Ok(Backing::host(Arc::new(HostMemory::shared(LEN)?)));
    }
    let station = core.stations.first().ok_or_else(|| {
        let message = "the peer uses no NPU yet, and hixl carries no other memory; try again later";
        Error::new(ErrorKind::Unsupported, message)
    })?;
    let memory = station.device.alloc(MemoryKind::Device, LEN)?;
    Ok(Backing::Device(Resident::new(station, memory)))
}

//! Pinned buffers, through which chunks pass between a device and everything else.

use std::sync::Arc;

use xlane_core::{Memory, MemoryKind, Result};
use xlane_device::host::{HostMemory, ViewMut};

use super::{End, Station, Tenant, Trip};
use crate::plan::{Ranges, packed, unpacked};

/// Room for one chunk, with its pieces end to end. It goes back to its station when dropped.
pub(crate) struct Buffer {
    memory: Arc<dyn Memory>,
    station: Arc<Station>,
}

impl Buffer {
    pub(crate) const BYTES: u64 = 1 << 20;

    pub(crate) fn view(&self) -> ViewMut<'_> {
        let memory = HostMemory::of(&*self.memory).ok();
        memory.and_then(HostMemory::view_mut).expect("pinned memory is the host's, and writable")
    }
}

impl Tenant for Buffer {
    fn memory(&self) -> &Arc<dyn Memory> {
        &self.memory
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.station.spare_buffers.lock().push(self.memory.clone());
    }
}

impl Station {
    /// Each user holds a few at most, so none has to wait for another's.
    pub(crate) fn buffer(self: &Arc<Self>) -> Result<Arc<Buffer>> {
        let spare = self.spare_buffers.lock().pop();
        let allocate = || self.device.alloc(MemoryKind::Pinned, Buffer::BYTES);
        Ok(Arc::new(Buffer { memory: spare.map_or_else(allocate, Ok)?, station: self.clone() }))
    }

    /// The sources of a chunk's `ranges`, end to end.
    pub(crate) fn download(
        self: &Arc<Self>,
        trip: Trip<'_>,
        src: &End<'_>,
        ranges: impl Ranges,
    ) -> Result<Arc<Buffer>> {
        let buffer = self.buffer()?;
        self.copy(trip, [src, &End::whole(buffer.clone())], packed(ranges)).map(|()| buffer)
    }

    /// Puts what `buffer` holds in the destinations of a chunk's `ranges`.
    pub(crate) fn upload(
        &self,
        trip: Trip<'_>,
        buffer: Arc<Buffer>,
        dst: &End<'_>,
        ranges: impl Ranges,
    ) -> Result<()> {
        self.copy(trip, [&End::whole(buffer), dst], unpacked(ranges))
    }

    /// Frees what a burst left behind. That can wait for the whole device, so it is kept for
    /// when the station is idle.
    pub(super) fn trim_buffers(&self) {
        /// Enough for a link with four streams that are busy one way.
        const KEPT: usize = 16;

        let mut spare = self.spare_buffers.lock();
        let kept = spare.len().min(KEPT);
        let _freed_after_unlocking = spare.split_off(kept);
        drop(spare);
    }
}

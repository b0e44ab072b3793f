//! The host back end: the processors and their memory, as a [`Device`].
//!
//! Host memory may be changed by another process or a pending transfer at any time, so nothing
//! here hands out a reference into it. A [`View`] copies in and out instead.

mod available;
mod brake;
#[expect(unsafe_code)]
mod copy;
#[expect(unsafe_code)]
mod cores;
mod crew;
mod event;
pub(crate) mod export;
#[expect(unsafe_code)]
mod io;
mod launch;
#[expect(unsafe_code)]
mod mapping;
#[expect(unsafe_code)]
mod memory;
mod progress;
mod reservation;
mod stream;
mod unit;
#[expect(unsafe_code)]
mod view;
mod work;

use std::sync::Arc;

#[doc(hidden)]
pub use available::available_memory;
#[doc(hidden)]
pub use copy::{Stores, copy_instructions, copy_ranges, copy_twice, gather, scatter};
#[doc(hidden)]
pub use cores::{move_to_free_core, turns_lost};
#[doc(hidden)]
pub use io::{MAX_VECTORS, has_input, read_process, receive, send, set_low_water};
pub use launch::Block;
pub use memory::HostMemory;
pub(crate) use memory::check_available;
#[doc(hidden)]
pub use reservation::Reservation;
pub use unit::Unit;
pub use view::{View, ViewMut};
pub(crate) use work::{run_foreign, touch_memory};
use xlane_core::{
    Capabilities, Command, CopyRange, Device, DeviceId, Event, Importer, Memory, MemoryKind,
    Priority, Result, Stream,
};

/// The host as a device. Each of its streams is a thread.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Host;

impl Host {
    /// The host.
    pub fn new() -> Self {
        Self
    }
}

impl Device for Host {
    fn id(&self) -> DeviceId {
        DeviceId::HOST
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::HOST_ADDRESSABLE
            | Capabilities::EXPORT
            | Capabilities::BATCHED_DEVICE_COPIES
            | Capabilities::ABORT
    }

    fn bind_thread(&self) -> Result<()> {
        // The host has no context: every thread can already reach it.
        Ok(())
    }

    fn alloc(&self, kind: MemoryKind, size: u64) -> Result<Arc<dyn Memory>> {
        Ok(Arc::new(match kind {
            MemoryKind::Device => HostMemory::shared(size)?,
            _ => HostMemory::private(size)?,
        }))
    }

    fn pin(&self, memory: Arc<dyn Memory>) -> Result<Arc<dyn Memory>> {
        HostMemory::of(&*memory)?;
        Ok(memory)
    }

    fn create_stream(&self, _: Priority) -> Result<Arc<dyn Stream>> {
        Ok(Arc::new(stream::HostStream::start(None)?))
    }

    fn create_event(&self) -> Result<Arc<dyn Event>> {
        Ok(Arc::new(event::HostEvent::default()))
    }

    fn copy(
        &self,
        src: &Arc<dyn Memory>,
        dst: &Arc<dyn Memory>,
        ranges: &[CopyRange],
    ) -> Result<()> {
        touch_memory(&Command::copy(src.clone(), dst.clone(), ranges.to_vec())?, || Ok(()))
    }

    fn importer(&self) -> Result<Importer> {
        Ok(Importer(std::process::id().into()))
    }

    fn export(&self, memory: &Arc<dyn Memory>, importer: Importer) -> Result<Vec<u8>> {
        export::export(HostMemory::of(&**memory)?, importer)
    }

    fn import(&self, exported: &[u8]) -> Result<Arc<dyn Memory>> {
        Ok(Arc::new(export::import(exported)?))
    }
}

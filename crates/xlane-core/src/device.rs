use std::any::Any;
use std::fmt;
use std::sync::Arc;

use crate::{Priority, Result, Stream};

/// Which device: a back end and an ordinal, written `host` or `ascend:0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct DeviceId {
    /// The name of the back end.
    pub backend: &'static str,
    /// Which of the back end's devices, if it can have several.
    pub ordinal: Option<u32>,
}

impl DeviceId {
    /// The host's processors and memory.
    pub const HOST: Self = Self { backend: "host", ordinal: None };

    /// Device `ordinal` of `backend`.
    pub const fn new(backend: &'static str, ordinal: u32) -> Self {
        Self { backend, ordinal: Some(ordinal) }
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.backend)?;
        self.ordinal.map_or(Ok(()), |ordinal| write!(f, ":{ordinal}"))
    }
}

bitflags::bitflags! {
    /// What a device can do. Ask this, not who made it.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Capabilities: u32 {
        /// The host's processors can reach the device's memory, so it needs no staging.
        const HOST_ADDRESSABLE = 1;
        /// Another process on this host can be given the device's memory.
        const EXPORT = 1 << 1;
    }
}

/// Where an allocation lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryKind {
    /// The device's own memory.
    Device,
    /// Host memory that the device can copy to and from asynchronously: a staging buffer.
    Pinned,
}

/// An allocation. It is opaque: only a [`Stream`] of its device reads or writes it.
///
/// It is released when the last reference goes. A command holds one until it has ended, so no
/// memory is freed under pending work.
pub trait Memory: Any + Send + Sync + fmt::Debug {
    /// The device that owns the allocation.
    fn device(&self) -> DeviceId;

    /// The allocation's size in bytes, which is never zero.
    fn size(&self) -> u64;
}

/// A device: somewhere to keep memory and run commands.
pub trait Device: Send + Sync + fmt::Debug {
    /// Which device this is.
    fn id(&self) -> DeviceId;

    /// What the device can do.
    fn capabilities(&self) -> Capabilities;

    /// Makes the device's context current on the calling thread.
    ///
    /// Accelerators keep a context for each thread, and a new thread has none. Every thread that
    /// xlane starts for a device calls this first.
    fn bind_thread(&self) -> Result<()>;

    /// Allocates `size` bytes, with unspecified contents.
    fn alloc(&self, kind: MemoryKind, size: u64) -> Result<Arc<dyn Memory>>;

    /// Creates a stream. The `priority` is a hint, and never interrupts a running command.
    fn create_stream(&self, priority: Priority) -> Result<Arc<dyn Stream>>;
}

use std::any::Any;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{CopyRange, Error, ErrorKind, Event, Priority, Result, Stream};

/// Which device: a back end and an ordinal, written `host`, `ascend:0` or `cuda:1`.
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

impl FromStr for DeviceId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let accelerator = || {
            let (name, ordinal) = text.split_once(':')?;
            let backend = ["ascend", "cuda"].into_iter().find(|&known| known == name)?;
            Some(Self::new(backend, ordinal.parse().ok()?))
        };
        (text == "host").then_some(Self::HOST).or_else(accelerator).ok_or_else(|| {
            let message = format_args!("{text:?} is not a device; use host, ascend:N or cuda:N");
            Error::new(ErrorKind::InvalidArgument, message)
        })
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
        /// Many ranges go from device memory to device memory in one call to the driver. Without
        /// this, each costs a call, and small ones are quicker by way of pinned memory.
        const BATCHED_DEVICE_COPIES = 1 << 2;
        /// An abort discards the commands that are waiting. Without this, copies and kernels that
        /// were already submitted still run, and the abort waits for them.
        const ABORT = 1 << 3;
        /// Address space can be reserved, and the device's memory mapped into it.
        const VIRTUAL_MEMORY = 1 << 4;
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

/// An allocation. It is opaque: only its device reads or writes it.
///
/// It is released when the last reference goes. A command holds one until it has ended, so no
/// memory is freed under pending work.
pub trait Memory: Any + Send + Sync + fmt::Debug {
    /// Where the bytes are. For pinned memory, that is the host.
    fn device(&self) -> DeviceId;

    /// The allocation's size in bytes, which is never zero.
    fn size(&self) -> u64;

    /// The address of the first byte, as that device's kernels see it.
    fn address(&self) -> u64;
}

/// A process, as a device's driver knows it. In a container this is not its process id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Importer(pub u64);

/// A device: somewhere to keep memory and run commands.
///
/// Any thread may use a device and its handles, bound or not. A context that other code has made
/// current on that thread is still current afterwards.
pub trait Device: Any + Send + Sync + fmt::Debug {
    /// Which device this is.
    fn id(&self) -> DeviceId;

    /// What the device can do.
    fn capabilities(&self) -> Capabilities;

    /// Makes the device current on the calling thread, for code that calls its driver directly.
    ///
    /// Accelerators keep a context for each thread, and a new thread has none.
    fn bind_thread(&self) -> Result<()>;

    /// Allocates `size` bytes, with unspecified contents.
    fn alloc(&self, kind: MemoryKind, size: u64) -> Result<Arc<dyn Memory>>;

    /// Pins host memory that already exists. The result names the same bytes, copies as
    /// [`MemoryKind::Pinned`] does, and unpins them when it is released.
    fn pin(&self, memory: Arc<dyn Memory>) -> Result<Arc<dyn Memory>>;

    /// Creates a stream. The `priority` is a hint, and never interrupts a running command.
    fn create_stream(&self, priority: Priority) -> Result<Arc<dyn Stream>>;

    /// Creates an event for this device's streams.
    fn create_event(&self) -> Result<Arc<dyn Event>>;

    /// Copies `ranges` now, on the calling thread, without waiting for any stream's commands.
    fn copy(
        &self,
        src: &Arc<dyn Memory>,
        dst: &Arc<dyn Memory>,
        ranges: &[CopyRange],
    ) -> Result<()>;

    /// This process, for another to name in [`export`](Self::export).
    fn importer(&self) -> Result<Importer>;

    /// Gives the bytes with which `importer` can [`import`](Self::import) this device's `memory`.
    ///
    /// Keep `memory` until every importer has released its import, or has exited.
    fn export(&self, memory: &Arc<dyn Memory>, importer: Importer) -> Result<Vec<u8>>;

    /// Maps memory that a process on this host exported from a device of the same back end.
    fn import(&self, exported: &[u8]) -> Result<Arc<dyn Memory>>;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_read_as_it_is_written() {
        for id in [DeviceId::HOST, DeviceId::new("ascend", 0), DeviceId::new("cuda", 15)] {
            assert_eq!(id.to_string().parse(), Ok(id));
        }
        for text in ["", "ascend", "cuda:", "cuda:-1", "cuda:4294967296", "host:0", "npu:0"] {
            let error = text.parse::<DeviceId>().unwrap_err();
            assert!(error.to_string().ends_with("use host, ascend:N or cuda:N"), "{error}");
        }
    }
}

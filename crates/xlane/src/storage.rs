//! The flags that say where a cache is kept.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::{Args, ValueEnum};
use hixl_exec::{Access, DeviceId, Engine, Error, HostMemory, Region};
use serde::{Deserialize, Serialize};
use xlane_core::MemoryKind;

#[derive(Args, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Storage {
    /// Whose memory holds the cache
    #[arg(long, value_enum, default_value_t)]
    pub(crate) memory: Memory,
    /// Where the cache is: host, ascend:N or cuda:N
    #[arg(long, default_value_t)]
    pub(crate) device: Device,
}

impl Storage {
    pub(crate) fn region(
        self,
        engine: &Engine,
        name: &str,
        len: u64,
        access: Access,
    ) -> Result<Region> {
        let device = self.device.open()?;
        Ok(match self.memory {
            Memory::Pooled => engine.alloc_on(&device, name, len, access)?,
            Memory::Caller => engine.register_on(&device, name, self.allocate(len)?, access)?,
        })
    }

    /// The memory for a region, where commands must name it too. A device's is not zeroed.
    pub(crate) fn allocate(self, len: u64) -> Result<Arc<dyn xlane_core::Memory>> {
        Ok(match self.memory {
            _ if !self.device.is_host() => self.device.open()?.alloc(MemoryKind::Device, len)?,
            Memory::Pooled => Arc::new(HostMemory::shared(len)?),
            Memory::Caller => Arc::new(HostMemory::private(len)?),
        })
    }

    /// Refuses work that would end with the kernel killing a process for its memory. A device's
    /// driver does its own refusing.
    pub(crate) fn ensure_room(self, caches: u64, lists: u64, cure: &str) -> Result<()> {
        let needed = ByteSize(lists.saturating_add(if self.device.is_host() { caches } else { 0 }));
        let room = ByteSize(xlane_device::host::available_memory().unwrap_or(u64::MAX));
        ensure!(
            needed <= room,
            "this needs {needed} of memory and only {room} is available; {cure}"
        );
        Ok(())
    }
}

#[derive(ValueEnum, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Memory {
    /// Allocated by the engine, so that peers on this host can map it
    #[default]
    Pooled,
    /// The process's own private memory, registered with the engine
    Caller,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Device(pub(crate) DeviceId);

impl Device {
    pub(crate) fn open(self) -> Result<Arc<dyn hixl_exec::Device>> {
        Ok(xlane_device::open(self.0)?)
    }

    pub(crate) fn is_host(self) -> bool {
        self.0 == DeviceId::HOST
    }
}

impl Default for Device {
    fn default() -> Self {
        Self(DeviceId::HOST)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        text.parse().map(Self)
    }
}

impl From<Device> for String {
    fn from(device: Device) -> Self {
        device.to_string()
    }
}

impl TryFrom<String> for Device {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

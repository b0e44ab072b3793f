//! The ways to give an engine memory.

use std::any::Any;
use std::sync::Arc;

use xlane_core::{
    Capabilities, Device, Error, ErrorKind, Memory, MemoryKind, Refused, Result, limits,
};
use xlane_device::host::HostMemory;

use crate::device::Resident;
use crate::memory::{Backing, Node};
use crate::{Access, Engine, Region, Registered};

impl Engine {
    /// Allocates a zeroed *pooled* region, the fastest kind: peers on this host map it, and copy
    /// from it with no system call.
    pub fn alloc(&self, name: &str, len: u64, access: Access) -> Result<Region> {
        self.check_vacant(name)?;
        self.register_memory(name, HostMemory::shared(len)?, access)
    }

    /// Allocates a zeroed region on `device`. For the host, this is [`alloc`](Self::alloc).
    ///
    /// Transfers run on the engine's own streams, and do not wait for the caller's. So finish the
    /// work that uses a range before a transfer does.
    pub fn alloc_on(
        &self,
        device: &Arc<dyn Device>,
        name: &str,
        len: u64,
        access: Access,
    ) -> Result<Region> {
        if is_host(device) {
            return self.alloc(name, len, access);
        }
        self.check_vacant(name)?;
        limits::REGION_BYTES.check(len)?;
        let memory = device.alloc(MemoryKind::Device, len)?;
        let resident = Resident::new(self.core().stations.of(device)?, memory);
        resident.zero()?;
        self.adopt(name, Backing::Device(resident), access)
    }

    /// Registers the caller's `buffer`, which the region holds until it is
    /// [closed](Registered::close). A refusal hands the buffer back.
    pub fn register<B: AsMut<[u8]> + Send + 'static>(
        &self,
        name: &str,
        buffer: B,
        access: Access,
    ) -> Result<Registered<B>, Refused<B>> {
        let memory = Arc::new(HostMemory::from_buffer(buffer));
        let adopted = self.adopt(name, Backing::host(memory.clone()), access);
        adopted.map(Registered::new).map_err(|error| {
            let buffer = Arc::into_inner(memory).and_then(HostMemory::into_buffer);
            Refused::new(error, buffer.expect("a refusal keeps nothing, and it was made of a `B`"))
        })
    }

    /// Registers any host memory, and drops it when the region is closed.
    ///
    /// For memory that is only borrowed, see [`HostMemory::from_raw_parts`]. Such regions may
    /// overlap each other.
    pub fn register_memory(
        &self,
        name: &str,
        memory: HostMemory,
        access: Access,
    ) -> Result<Region> {
        self.adopt(name, Backing::host(Arc::new(memory)), access)
    }

    /// Registers memory that `device` allocated or [pinned](Device::pin), as for
    /// [`alloc_on`](Self::alloc_on). The caller may keep a reference, for its kernels.
    ///
    /// [Copies](Self::copy) between pinned memory and that kind of device need no staging.
    pub fn register_on(
        &self,
        device: &Arc<dyn Device>,
        name: &str,
        memory: Arc<dyn Memory>,
        access: Access,
    ) -> Result<Region> {
        let backend = device.id().backend;
        let backing = match (memory.clone() as Arc<dyn Any + Send + Sync>).downcast() {
            Ok(memory) if is_host(device) => Backing::host(memory),
            Ok(memory) if memory.is_pinned_by(backend) => {
                Backing::Host { memory, pinned_by: Some(backend) }
            }
            Err(_) if memory.device() == device.id() && !is_host(device) => {
                Backing::Device(Resident::new(self.core().stations.of(device)?, memory))
            }
            _ => {
                let (device, home) = (device.id(), memory.device());
                let message = format_args!(
                    "{device} neither made nor pinned this memory, which is on {home}"
                );
                return Err(Error::new(ErrorKind::InvalidArgument, message));
            }
        };
        self.adopt(name, backing, access)
    }

    /// Refuses early what would be refused after an allocation.
    fn check_vacant(&self, name: &str) -> Result<()> {
        self.core().check_open()?;
        self.core().registry.check_free(name)
    }

    fn adopt(&self, name: &str, backing: Backing, access: Access) -> Result<Region> {
        self.core().check_open()?;
        Node::root(&self.core().registry, Some(name), backing, access).map(|node| Region { node })
    }
}

fn is_host(device: &Arc<dyn Device>) -> bool {
    device.capabilities().contains(Capabilities::HOST_ADDRESSABLE)
}

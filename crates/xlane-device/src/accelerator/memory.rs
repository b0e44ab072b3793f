//! Device memory, and host memory that a device has pinned.

use std::any::Any;
use std::fmt;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use parking_lot::Mutex;
use xlane_core::{Device, DeviceId, Error, ErrorKind, Memory, MemoryKind, Result, limits};

use super::driver::Resource;
use super::handle::Handle;
use super::sharing::Exported;
use super::table::Table;
use super::{Accelerator, invalid};
use crate::host::{HostMemory, check_available};

/// A run of memory that an accelerator can address.
pub(super) struct DeviceMemory {
    pub(super) exported: Mutex<Option<Exported>>,
    /// Keeps the bytes where they are.
    pub(super) backing: Arc<dyn Any + Send + Sync>,
    pub(super) device: Arc<Accelerator>,
    pub(super) origin: Origin,
    /// The location of the device that holds the bytes, which for an import may be another.
    home: u64,
    address: u64,
    size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Allocated,
    Imported,
    Mapped,
}

impl DeviceMemory {
    /// # Safety
    /// `device` must be able to read and write `size` bytes at `address` while `backing` lives.
    pub(super) unsafe fn new(
        device: &Accelerator,
        (address, size): (u64, u64),
        (origin, home): (Origin, u64),
        backing: Arc<dyn Any + Send + Sync>,
    ) -> Arc<Self> {
        let (exported, device) = (Mutex::default(), device.shared());
        Arc::new(Self { exported, backing, device, origin, home, address, size })
    }

    pub(super) fn of(memory: &dyn Memory) -> Option<&Self> {
        (memory as &dyn Any).downcast_ref()
    }

    /// Whether the bytes were imported from a device other than the one that addresses them.
    pub(super) fn is_remote(&self) -> bool {
        self.home != self.device.location()
    }
}

impl Accelerator {
    /// Wraps `size` bytes of this device's memory that someone else allocated, such as a tensor.
    /// They may be part of a larger allocation. `owner` is dropped once nothing here uses them.
    ///
    /// # Safety
    /// All the bytes must stay allocated for as long as `owner` lives.
    pub unsafe fn borrow_memory(
        &self,
        address: u64,
        size: u64,
        owner: impl Any + Send + Sync,
    ) -> Result<Arc<dyn Memory>> {
        check_size(size)?;
        for byte in [address, address.saturating_add(size - 1)] {
            if byte == 0 || self.driver()?.locate(byte)? != Some(self.ordinal) {
                let id = self.id();
                return Err(invalid(format_args!("{size} bytes at {address:#x} are not on {id}")));
            }
        }
        let origin = (Origin::Allocated, self.location());
        // SAFETY: the bytes are on this device, and the caller vouches for how long.
        Ok(unsafe { DeviceMemory::new(self, (address, size), origin, Arc::new(owner)) })
    }
}

pub(super) fn check_size(size: u64) -> Result<()> {
    if size == 0 {
        return Err(invalid("memory cannot have 0 bytes"));
    }
    limits::REGION_BYTES.check(size)
}

pub(super) fn alloc(device: &Accelerator, kind: MemoryKind, size: u64) -> Result<Arc<dyn Memory>> {
    check_size(size)?;
    let failed = |error: Error| {
        error.context(format_args!("cannot allocate {size} bytes for {}", device.id()))
    };
    if kind == MemoryKind::Device {
        let address = device.driver()?.alloc(size).map_err(failed)?;
        // SAFETY: the allocation is fresh and of this size, and a command holds its memory.
        return Ok(unsafe {
            let handle = Arc::new(Handle::new(device, Resource::Memory { address }, ()));
            DeviceMemory::new(
                device,
                (address, size),
                (Origin::Allocated, device.location()),
                handle,
            )
        });
    }
    check_available(size)?;
    let address = device.driver()?.alloc_pinned(size).map_err(failed)?;
    let start = host_pointer(address)?;
    // SAFETY: the allocation is fresh, writable and of this size. Zeroing initialises it, and the
    // handle keeps it.
    Ok(Arc::new(unsafe {
        let handle = Handle::new(device, Resource::Pinned { address }, ());
        start.write_bytes(0, size as usize);
        HostMemory::pinned(start, size as usize, true, device.backend(), handle)
    }))
}

pub(super) fn pin(device: &Accelerator, memory: Arc<dyn Memory>) -> Result<Arc<dyn Memory>> {
    // A driver refuses to register the same bytes twice.
    static REGISTERED: Table<(&str, u64, u64, bool), Handle> = Table::new();

    let (host, backend) = (HostMemory::of(&*memory)?, device.backend());
    if host.is_pinned_by(backend) {
        return Ok(memory);
    }
    let (address, size, writable) = (host.address(), host.size(), host.view_mut().is_some());
    check_size(size)?;
    let alignment = device.opened.description().pin_alignment;
    if !address.is_multiple_of(alignment) {
        return Err(invalid(format_args!(
            "{backend} pins only memory that starts on a multiple of {alignment} bytes, and this \
             starts at {address:#x}; align it, or allocate pinned memory"
        )));
    }
    let handle = REGISTERED.get_or_make((backend, address, size, writable), |listing| {
        // SAFETY: the bytes are `memory`'s, which the handle keeps until they are unregistered.
        unsafe {
            device.driver()?.register(address, size, writable)?;
            let handle = Handle::new(device, Resource::Registration { address }, memory.clone());
            Ok(Arc::new(handle.listed(listing)))
        }
    });
    let handle = handle.map_err(|error| error.context(format_args!("cannot pin {size} bytes")))?;
    let (start, pin) = (host_pointer(address)?, (handle, memory));
    // SAFETY: these are the bytes of a `HostMemory`, on its terms, and the pin keeps it.
    Ok(Arc::new(unsafe { HostMemory::pinned(start, size as usize, writable, backend, pin) }))
}

fn host_pointer(address: u64) -> Result<NonNull<u8>> {
    NonNull::new(ptr::with_exposed_provenance_mut(address as usize))
        .ok_or_else(|| Error::new(ErrorKind::Device, "the driver gave a null pointer"))
}

impl Memory for DeviceMemory {
    fn device(&self) -> DeviceId {
        self.device.id()
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn address(&self) -> u64 {
        self.address
    }
}

impl fmt::Debug for DeviceMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceMemory({} bytes at {:#x} on {})", self.size, self.address, self.device())
    }
}

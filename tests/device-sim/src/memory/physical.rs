//! A device's memory, apart from any address.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::{MemfdFlags, memfd_create};

use super::pages::Bytes;
use crate::control::settings;
use crate::error::require;
use crate::share::Lease;
use crate::{Device, Error, Kind, Result};

static USED: Mutex<BTreeMap<Device, u64>> = Mutex::new(BTreeMap::new());

/// The bytes of `device` that this process has allocated.
pub fn used(device: Device) -> u64 {
    USED.lock().get(&device).copied().unwrap_or(0)
}

/// Memory on a device: this process's own, or part of another's.
#[derive(Debug)]
pub struct Physical {
    pub(crate) device: Device,
    pub(crate) bytes: Arc<Bytes>,
    /// Which of the bytes these are.
    pub(crate) offset: usize,
    pub(crate) len: usize,
    pub(crate) origin: Origin,
}

#[derive(Debug)]
pub(crate) enum Origin {
    Allocated(File),
    /// One that was only [reached](crate::share::reach) has no lease.
    Imported {
        _lease: Option<Lease>,
    },
}

impl Physical {
    /// Allocates `len` bytes of garbage.
    pub fn new(device: Device, len: usize) -> Result<Arc<Self>> {
        require!(len > 0, Invalid, "the size is 0");
        let capacity = settings().device_memory;
        let mut used = USED.lock();
        let used = used.entry(device).or_default();
        let free = capacity.saturating_sub(*used);
        if len as u64 > free {
            let message = format_args!("device {device} has {free} bytes free, not {len}");
            return Err(Error::new(Kind::OutOfMemory, message));
        }
        let file = memfd_create("device-sim", MemfdFlags::CLOEXEC).map_err(Error::exhausted)?;
        let file = File::from(file);
        file.set_len(len as u64).map_err(Error::exhausted)?;
        let bytes = Arc::new(Bytes::in_file(&file, len)?);
        *used += len as u64;
        Ok(Arc::new(Self { device, bytes, offset: 0, len, origin: Origin::Allocated(file) }))
    }

    /// The device that holds it.
    pub fn device(&self) -> Device {
        self.device
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.len
    }

    /// Whether it belongs to another process.
    pub fn is_imported(&self) -> bool {
        matches!(self.origin, Origin::Imported { .. })
    }

    /// As [`Span::update`](super::Span::update), for memory that needs no address.
    pub fn update(&self, change: impl Fn(u64) -> Option<u64>) -> u64 {
        self.bytes.update(self.offset, change)
    }
}

impl Drop for Physical {
    fn drop(&mut self) {
        if !self.is_imported() {
            *USED.lock().entry(self.device).or_default() -= self.len as u64;
        }
    }
}

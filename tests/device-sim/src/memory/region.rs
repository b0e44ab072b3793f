//! A range of addresses with bytes behind it, and the parts of it that work uses.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::Physical;
use super::pages::{Bytes, Pages};
use crate::Device;
use crate::ledger::Live;

/// What some memory is, and so how it must be given back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Host memory that the runtime knows nothing of.
    Pageable,
    /// Host memory that the runtime allocated.
    Pinned,
    /// Host memory that the caller has pinned.
    Registered,
    /// A device's address for registered host memory.
    Alias,
    /// A device's memory.
    Allocated,
    /// Another process's device memory.
    Imported,
    /// Physical memory at a reserved address.
    Mapped,
}

impl Class {
    /// Its name in messages and among a report's live resources.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pageable => "pageable memory",
            Self::Pinned => "pinned memory",
            Self::Registered => "registered memory",
            Self::Alias => "host alias",
            Self::Allocated => "device memory",
            Self::Imported => "imported memory",
            Self::Mapped => "mapped memory",
        }
    }
}

/// What may be done with memory. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs)]
pub enum Access {
    None,
    Read,
    Write,
}

#[derive(Debug)]
pub(super) struct Region {
    pub(super) class: Class,
    pub(super) address: usize,
    pub(super) len: usize,
    pub(super) bytes: Arc<Bytes>,
    /// Where the region starts in `bytes`.
    pub(super) offset: usize,
    pub(super) physical: Option<Arc<Physical>>,
    /// The device for which the address was made, or none if it is the host's.
    pub(super) home: Option<Device>,
    /// The most that anyone may do.
    pub(super) limit: Access,
    /// What each device may do with a mapping.
    pub(super) grants: Mutex<BTreeMap<Device, Access>>,
    /// How many [`Claim`]s there are.
    pub(super) claims: AtomicUsize,
    /// The forbidden addresses that it has to itself.
    pub(super) _window: Option<Pages>,
    pub(super) _live: Option<Live>,
}

impl Region {
    /// All of `bytes`, at the address that the host knows them by.
    pub(super) fn on_host(class: Class, bytes: Bytes) -> Self {
        Self::new(class, bytes.address(), Arc::new(bytes))
    }

    pub(super) fn on_device(
        class: Class,
        address: usize,
        physical: Arc<Physical>,
        home: Device,
    ) -> Self {
        Self {
            len: physical.len,
            offset: physical.offset,
            home: Some(home),
            physical: Some(physical.clone()),
            ..Self::new(class, address, physical.bytes.clone())
        }
    }

    pub(super) fn new(class: Class, address: usize, bytes: Arc<Bytes>) -> Self {
        Self {
            class,
            address,
            len: bytes.len(),
            bytes,
            offset: 0,
            physical: None,
            home: None,
            limit: Access::Write,
            grants: Mutex::default(),
            claims: AtomicUsize::new(0),
            _window: None,
            _live: (class != Class::Pageable).then(|| Live::new(class.name())),
        }
    }

    pub(super) fn end(&self) -> usize {
        self.address + self.len
    }
}

/// A checked range of memory. While one exists, its memory cannot be given back.
#[derive(Clone, Debug)]
pub struct Span {
    pub(super) region: Arc<Region>,
    pub(super) address: usize,
    pub(super) len: usize,
}

impl Span {
    /// All of another process's memory, at the `address` that it has there.
    pub fn remote(physical: Arc<Physical>, address: usize) -> Self {
        let (len, device) = (physical.len, physical.device);
        let region = Arc::new(Region::on_device(Class::Imported, address, physical, device));
        Self { region, address, len }
    }

    /// What the memory is.
    pub fn class(&self) -> Class {
        self.region.class
    }

    /// Where it starts.
    pub fn address(&self) -> usize {
        self.address
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.len
    }

    /// The start and the size of the whole allocation that it is part of.
    pub fn allocation(&self) -> (usize, usize) {
        (self.region.address, self.region.len)
    }

    /// The device that holds it, or none for an address of the host's.
    pub fn device(&self) -> Option<Device> {
        self.region.physical.as_ref().map(|physical| physical.device).or(self.region.home)
    }

    /// Whether it was imported from a device other than the importer's.
    pub fn is_imported_from_peer(&self) -> bool {
        self.physical().is_some_and(|(it, _)| it.is_imported()) && self.device() != self.region.home
    }

    /// The device memory behind it, and where in that it starts.
    pub fn physical(&self) -> Option<(&Arc<Physical>, usize)> {
        Some((self.region.physical.as_ref()?, self.address - self.region.address))
    }

    /// Whether the two have an address in common.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.address < other.address + other.len && other.address < self.address + self.len
    }

    /// The `len` bytes from `offset`, which must be inside.
    pub fn part(&self, offset: usize, len: usize) -> Self {
        self.locate(offset, len);
        Self { region: self.region.clone(), address: self.address + offset, len }
    }

    /// Copies out, from `offset`.
    pub fn read(&self, offset: usize, to: &mut [u8]) {
        self.region.bytes.read(self.locate(offset, to.len()), to);
    }

    /// Copies in, at `offset`.
    pub fn write(&self, offset: usize, from: &[u8]) {
        self.region.bytes.write(self.locate(offset, from.len()), from);
    }

    /// Sets every byte.
    pub fn fill(&self, byte: u8) {
        self.region.bytes.fill(self.locate(0, self.len), self.len, byte);
    }

    /// Copies `len` bytes at `offset` from the same offset in `source`.
    pub fn copy_from(&self, source: &Self, offset: usize, len: usize) {
        let (to, from) = (self.locate(offset, len), source.locate(offset, len));
        self.region.bytes.copy_from(to, &source.region.bytes, from, len);
    }

    /// Gives the first 8 bytes, which must be aligned, and atomically replaces them if `change`
    /// gives a new value.
    pub fn update(&self, change: impl Fn(u64) -> Option<u64>) -> u64 {
        self.region.bytes.update(self.locate(0, 8), change)
    }

    /// Marks the memory as exported or registered.
    pub fn claim(self) -> Claim {
        self.region.claims.fetch_add(1, Ordering::Relaxed);
        Claim(self)
    }

    fn locate(&self, offset: usize, len: usize) -> usize {
        assert!(offset <= self.len && len <= self.len - offset);
        self.region.offset + (self.address - self.region.address) + offset
    }
}

/// Says that an export or a registration depends on some memory, until this is dropped.
#[derive(Debug)]
pub struct Claim(pub(super) Span);

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.region.claims.fetch_sub(1, Ordering::Relaxed);
    }
}

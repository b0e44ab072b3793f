//! The addresses that this process's devices know.
//!
//! A device's addresses are mapped with no access, so the host faults if it touches one. The bytes
//! are elsewhere, and are reached through a [`Span`].

#[expect(unsafe_code)]
mod host;
#[expect(unsafe_code)]
pub(crate) mod pages;
pub(crate) mod physical;
mod region;
mod reservation;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

pub use host::allocate_pinned;
pub use pages::GARBAGE;
use pages::Pages;
use parking_lot::{Mutex, MutexGuard};
pub use physical::{Physical, used};
use region::Region;
pub use region::{Access, Claim, Class, Span};

use crate::error::require;
use crate::{Device, Error, Kind, Result};

/// Every address that the runtime has handed out or been told of.
#[derive(Debug)]
pub struct AddressSpace {
    regions: BTreeMap<usize, Arc<Region>>,
    registrations: BTreeMap<usize, host::Registration>,
    reservations: BTreeMap<usize, reservation::Reservation>,
    /// The first of each pair may reach the memory of the second.
    peers: BTreeSet<(Device, Device)>,
}

static SPACE: Mutex<AddressSpace> = Mutex::new(AddressSpace {
    regions: BTreeMap::new(),
    registrations: BTreeMap::new(),
    reservations: BTreeMap::new(),
    peers: BTreeSet::new(),
});

/// Locks the address space. Nothing may wait for a stream while it is locked.
pub fn space() -> MutexGuard<'static, AddressSpace> {
    SPACE.lock()
}

impl AddressSpace {
    /// Gives `physical` an address for use on `device`, as [`Class::Allocated`] or
    /// [`Class::Imported`]. It is a multiple of `alignment`, a power of two below a page, and of
    /// nothing larger. Imported memory keeps the offset from that which it had for its owner.
    pub fn place(
        &mut self,
        physical: Arc<Physical>,
        device: Device,
        alignment: usize,
    ) -> Result<usize> {
        let class = if physical.is_imported() { Class::Imported } else { Class::Allocated };
        let lead = alignment + physical.offset % alignment;
        // The spare byte keeps the address just past the end from being anyone else's.
        let window = Pages::forbidden(0, lead + physical.len + 1)?;
        let region = Region::on_device(class, window.address + lead, physical, device);
        Ok(self.insert(Region { _window: Some(window), ..region }))
    }

    /// Gives back the memory that starts at `address`, which must be of `class` and unused.
    pub fn release(&mut self, address: usize, class: Class) -> Result {
        self.check_unused(address, class)?;
        self.regions.remove(&address);
        Ok(())
    }

    /// Whether `device` has any address that has not been given back.
    pub fn has_memory_on(&self, device: Device) -> bool {
        self.regions.values().any(|region| region.home == Some(device))
    }

    /// The byte at `address`, if the runtime knows it.
    pub fn find(&self, address: usize) -> Option<Span> {
        self.region_at(address).map(|region| Span { region: region.clone(), address, len: 1 })
    }

    /// Memory that `device` may use as it says, all in one allocation.
    pub fn span(&self, device: Device, address: usize, len: usize, need: Access) -> Result<Span> {
        let span = self.leading_span(device, address, len, need)?;
        require!(span.len == len, Invalid, "{len} bytes at {address:#x} lie in several mappings");
        Ok(span)
    }

    /// As [`Self::span`], but a range that runs on into the next mapping is cut where that starts.
    pub fn leading_span(
        &self,
        device: Device,
        address: usize,
        len: usize,
        need: Access,
    ) -> Result<Span> {
        let region = self.region_at(address).ok_or_else(|| {
            Error::mistake(Kind::Invalid, format_args!("{address:#x} is not in device memory"))
        })?;
        let (name, room) = (region.class.name(), region.end() - address);
        let runs_on = || region.class == Class::Mapped && self.regions.contains_key(&region.end());
        require!(
            len <= room || runs_on(),
            Invalid,
            "{len} bytes at {address:#x} run past the end of {name}, which has {room} more"
        );
        require!(need <= region.limit, Denied, "the {name} at {address:#x} is read-only");

        let span = Span { region: region.clone(), address, len: len.min(room) };
        if region.class == Class::Mapped {
            let granted = region.grants.lock().get(&device).is_some_and(|&grant| need <= grant);
            require!(granted, Denied, "device {device} has no {need:?} access to {address:#x}");
        } else if let Some(owner) = span.device() {
            self.check_peer_access(device, owner)?;
        }
        Ok(span)
    }

    /// Lets `device` reach the memory of `peer`, or stops it. Says whether that was a change.
    pub fn set_peer_access(&mut self, device: Device, peer: Device, enabled: bool) -> bool {
        if enabled { self.peers.insert((device, peer)) } else { self.peers.remove(&(device, peer)) }
    }

    /// Ends all access by `device` to its peers.
    pub fn clear_peer_access(&mut self, device: Device) {
        self.peers.retain(|&(from, _)| from != device);
    }

    /// Refuses unless `device` may reach the memory of `peer`.
    pub fn check_peer_access(&self, device: Device, peer: Device) -> Result {
        let allowed = device == peer || self.peers.contains(&(device, peer));
        require!(allowed, Denied, "device {device} has not enabled peer access to device {peer}");
        Ok(())
    }

    fn insert(&mut self, region: Region) -> usize {
        let address = region.address;
        self.regions.insert(address, Arc::new(region));
        address
    }

    fn region_at(&self, address: usize) -> Option<&Arc<Region>> {
        self.last_region_in(address, 1)
    }

    fn last_region_in(&self, address: usize, len: usize) -> Option<&Arc<Region>> {
        let (_, region) = self.regions.range(..address.saturating_add(len)).next_back()?;
        (address < region.end()).then_some(region)
    }

    fn check_unused(&self, address: usize, class: Class) -> Result {
        let name = class.name();
        let Some(region) = self.regions.get(&address).filter(|it| it.class == class) else {
            let message = format_args!("{address:#x} is not the start of live {name}");
            return Err(Error::mistake(Kind::Invalid, message));
        };
        let is_claimed = region.claims.load(Ordering::Relaxed) > 0;
        require!(!is_claimed, InUse, "the {name} at {address:#x} is still exported or registered");
        let is_idle = Arc::strong_count(region) == 1;
        require!(is_idle, InUse, "the {name} at {address:#x} is used by pending work");
        Ok(())
    }
}

//! Virtual memory: addresses first, and physical memory behind them later.

use std::sync::Arc;

use super::pages::Pages;
use super::{Access, AddressSpace, Class, Physical, Region};
use crate::error::require;
use crate::ledger::Live;
use crate::{Device, Error, Kind, Result};

#[derive(Debug)]
pub(super) struct Reservation {
    len: usize,
    _window: Pages,
    _live: Live,
}

impl AddressSpace {
    /// Reserves `len` addresses from a multiple of `alignment`: from `wanted`, unless that is 0.
    pub fn reserve(&mut self, len: usize, alignment: usize, wanted: usize) -> Result<usize> {
        let is_whole = len > 0 && len.is_multiple_of(alignment) && wanted.is_multiple_of(alignment);
        require!(is_whole, Invalid, "{len} bytes at {wanted:#x} are not pages of {alignment}");
        let slack = if wanted == 0 { alignment } else { 0 };
        let window = Pages::forbidden(wanted, len.saturating_add(slack))?;
        if wanted != 0 && window.address != wanted {
            return Err(Error::new(Kind::OutOfMemory, format_args!("{wanted:#x} is taken")));
        }
        let address = window.address.next_multiple_of(alignment);
        let reservation = Reservation { len, _window: window, _live: Live::new("reservation") };
        self.reservations.insert(address, reservation);
        Ok(address)
    }

    /// Undoes [`Self::reserve`], once nothing is mapped there.
    pub fn unreserve(&mut self, address: usize) -> Result {
        let reservation = self.reservations.get(&address).ok_or_else(|| {
            Error::mistake(Kind::Invalid, format_args!("no reservation starts at {address:#x}"))
        })?;
        let is_empty = self.last_region_in(address, reservation.len).is_none();
        require!(is_empty, InUse, "memory is still mapped in the reservation at {address:#x}");
        self.reservations.remove(&address);
        Ok(())
    }

    /// Maps all of `physical`, for use on `device`, as [`Class::Mapped`]. Nothing has access yet.
    pub fn map(&mut self, address: usize, physical: Arc<Physical>, device: Device) -> Result {
        let len = physical.len;
        let fits = self.reservation_at(address).is_some_and(|(_, end)| len <= end - address);
        require!(fits, Invalid, "{len} bytes at {address:#x} are not in one reservation");
        let is_free = self.last_region_in(address, len).is_none();
        require!(is_free, InUse, "memory is already mapped in the {len} bytes at {address:#x}");
        self.insert(Region::on_device(Class::Mapped, address, physical, device));
        Ok(())
    }

    /// Sets what `device` may do with a range of whole mappings.
    pub fn grant(&mut self, address: usize, len: usize, device: Device, access: Access) -> Result {
        let end = address.saturating_add(len);
        let mappings = || self.regions.range(address..end).map(|(_, region)| region);
        let reached = mappings().try_fold(address, |next, region| {
            (region.class == Class::Mapped && region.address == next).then(|| region.end())
        });
        let is_whole = len > 0 && reached == Some(end);
        require!(is_whole, Invalid, "{len} bytes at {address:#x} are not whole mappings");
        mappings().for_each(|region| _ = region.grants.lock().insert(device, access));
        Ok(())
    }

    /// What is mapped in the reservation that holds `address`.
    pub fn mapped_beside(&self, address: usize) -> impl Iterator<Item = &Physical> {
        let (start, end) = self.reservation_at(address).unwrap_or_default();
        self.regions.range(start..end).filter_map(|(_, region)| region.physical.as_deref())
    }

    /// Whether `physical` has an address.
    pub fn is_mapped(&self, physical: &Arc<Physical>) -> bool {
        let mut all = self.regions.values().filter_map(|region| region.physical.as_ref());
        all.any(|mapped| Arc::ptr_eq(mapped, physical))
    }

    pub(super) fn is_reserved(&self, address: usize) -> bool {
        self.reservation_at(address).is_some()
    }

    fn reservation_at(&self, address: usize) -> Option<(usize, usize)> {
        let (&start, reservation) = self.reservations.range(..=address).next_back()?;
        (address - start < reservation.len).then_some((start, start + reservation.len))
    }
}

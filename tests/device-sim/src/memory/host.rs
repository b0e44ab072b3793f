//! Host memory: pinned, registered and pageable.

use std::sync::Arc;

use super::pages::{self, Bytes, Pages};
use super::{Access, AddressSpace, Claim, Class, Region, Span};
use crate::control::settings;
use crate::error::require;
use crate::{Device, Error, Kind, Result};

#[derive(Debug)]
pub(super) struct Registration {
    len: usize,
    /// Memory that was pinned already stays in its own region.
    within_pinned: Option<Claim>,
    alias: Option<usize>,
}

/// Allocates `len` bytes of garbage, as [`Class::Pinned`]. The address space must not be locked.
pub fn allocate_pinned(len: usize) -> Result<usize> {
    require!(len > 0, Invalid, "the size is 0");
    let region = Region::on_host(Class::Pinned, Bytes::on_host(len)?);
    Ok(super::space().insert(region))
}

impl AddressSpace {
    /// Whether any of a range is registered.
    pub fn is_registered(&self, address: usize, len: usize) -> bool {
        let last = self.registrations.range(..address.saturating_add(len)).next_back();
        last.is_some_and(|(start, registration)| address < start + registration.len)
    }

    /// Pins host memory that starts on a page. With `alias_on`, gives that device's address for it.
    ///
    /// # Safety
    /// The memory allows `limit` until it is unregistered.
    pub unsafe fn register(
        &mut self,
        address: usize,
        len: usize,
        limit: Access,
        alias_on: Option<Device>,
    ) -> Result<Option<usize>> {
        require!(len > 0, Invalid, "the size is 0");
        require!(address.is_multiple_of(4096), Invalid, "{address:#x} is not aligned to 4 KiB");
        require!(is_mapped(address, len), Invalid, "{len} bytes at {address:#x} are not mapped");
        require!(!self.is_registered(address, len), InUse, "{address:#x} is already registered");
        let window = alias_on.map(|_| Pages::forbidden(0, len + 1)).transpose()?;
        // SAFETY: the caller vouches for the memory.
        let bytes = || unsafe { Bytes::borrowed(address, len) };

        let within_pinned = if let Some(region) = self.last_region_in(address, len) {
            let is_inside = region.address <= address && address + len <= region.end();
            let name = region.class.name();
            let is_pinned = region.class == Class::Pinned && is_inside;
            require!(is_pinned, Invalid, "{len} bytes at {address:#x} overlap {name}");
            Some(Span { region: region.clone(), address, len }.claim())
        } else if settings().pin_any_memory {
            self.insert(Region { limit, ..Region::on_host(Class::Registered, bytes()) });
            None
        } else {
            let message = "this kernel can register only memory that the runtime allocated";
            return Err(Error::new(Kind::Invalid, message));
        };
        let alias = window.map(|window| {
            let region = Region::new(Class::Alias, window.address, Arc::new(bytes()));
            self.insert(Region { limit, home: alias_on, _window: Some(window), ..region })
        });
        self.registrations.insert(address, Registration { len, within_pinned, alias });
        Ok(alias)
    }

    /// Undoes [`Self::register`].
    pub fn unregister(&mut self, address: usize) -> Result {
        let registration = self.registrations.get(&address).ok_or_else(|| {
            Error::mistake(Kind::Invalid, format_args!("no registration starts at {address:#x}"))
        })?;
        let (len, alias) = (registration.len, registration.alias);
        alias.map_or(Ok(()), |alias| self.check_unused(alias, Class::Alias))?;
        if registration.within_pinned.is_none() {
            self.release(address, Class::Registered)?;
        }
        alias.map_or(Ok(()), |alias| self.release(alias, Class::Alias))?;
        self.registrations.remove(&address);
        require!(is_mapped(address, len), Invalid, "{address:#x} was unmapped while registered");
        Ok(())
    }

    /// As [`Self::leading_span`], but an address that the runtime does not know is taken to be
    /// pageable host memory.
    ///
    /// # Safety
    /// If it is such an address, the range allows `need` for as long as the span is used.
    pub unsafe fn any_span(
        &self,
        device: Device,
        address: usize,
        len: usize,
        need: Access,
    ) -> Result<Span> {
        if self.region_at(address).is_some() {
            return self.leading_span(device, address, len, need);
        }
        require!(address != 0, Invalid, "an address is null");
        require!(!self.is_reserved(address), Invalid, "{address:#x} is reserved but not mapped");
        // SAFETY: the caller vouches for the range.
        let bytes = unsafe { Bytes::borrowed(address, len) };
        Ok(Span { region: Arc::new(Region::on_host(Class::Pageable, bytes)), address, len })
    }
}

fn is_mapped(address: usize, len: usize) -> bool {
    let lead = address % rustix::param::page_size();
    pages::is_mapped(address - lead, len.saturating_add(lead))
}

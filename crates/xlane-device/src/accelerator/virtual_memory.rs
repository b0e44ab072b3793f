//! Address space and the memory behind it, as separate things.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use xlane_core::{Device, Importer, Memory, Result, span};

use super::driver::{Raw, Resource};
use super::handle::Handle;
use super::memory::{DeviceMemory, Origin, check_size};
use super::sharing::{Original, Ticket, Whitelist, imported_elsewhere};
use super::table::Table;
use super::{Accelerator, invalid};

/// Addresses of a device, with no memory behind them until some is [mapped](Self::map).
#[derive(Clone)]
pub struct Reservation(Arc<Space>);

/// Memory of a device that has no address until it is [mapped](Reservation::map).
#[derive(Clone)]
pub struct PhysicalMemory(Arc<Physical>);

struct Space {
    address: u64,
    size: u64,
    layout: Mutex<Layout>,
    device: Arc<Accelerator>,
    _handle: Handle,
}

#[derive(Default)]
struct Layout {
    /// What the first mapping was of, and so all must be.
    source: Option<Source>,
    /// The end of each mapping, by its start.
    taken: BTreeMap<u64, u64>,
}

/// A mapping's place in its reservation.
struct Slot(Arc<Space>, u64);

struct Physical {
    raw: Raw,
    size: u64,
    source: Source,
    exported: Mutex<Option<(Vec<u8>, Original, Whitelist)>>,
    device: Arc<Accelerator>,
    _handle: Handle,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Source {
    imported: bool,
    /// The location of the device that holds the bytes.
    home: u64,
}

impl Accelerator {
    /// What every size and offset in virtual memory must be a multiple of.
    pub fn granularity(&self) -> Result<u64> {
        self.driver()?.virtual_memory()?.granularity()
    }

    /// Reserves `size` bytes of addresses, wherever the driver likes.
    pub fn reserve(&self, size: u64) -> Result<Reservation> {
        if size == 0 {
            return Err(invalid("cannot reserve 0 bytes"));
        }
        self.check_granular("a size", size)?;
        let address = self.driver()?.virtual_memory()?.reserve(size)?;
        // SAFETY: the reservation is fresh, and each mapping keeps it.
        let _handle = unsafe { Handle::new(self, Resource::Reservation { address, size }, ()) };
        let (layout, device) = (Mutex::default(), self.shared());
        Ok(Reservation(Arc::new(Space { address, size, layout, device, _handle })))
    }

    /// Allocates `size` bytes, with unspecified contents and no address.
    pub fn alloc_physical(&self, size: u64) -> Result<PhysicalMemory> {
        check_size(size)?;
        self.check_granular("a size", size)?;
        let raw = self.driver()?.virtual_memory()?.alloc_physical(size)?;
        // SAFETY: the memory is fresh, and each mapping keeps it.
        let _handle = unsafe { Handle::new(self, Resource::Physical(raw), ()) };
        let source = Source { imported: false, home: self.location() };
        let (exported, device) = (Mutex::default(), self.shared());
        Ok(PhysicalMemory(Arc::new(Physical { raw, size, source, exported, device, _handle })))
    }

    /// Takes up what [`PhysicalMemory::export`] gave. In the exporter, that is the original.
    pub fn import_physical(&self, exported: &[u8]) -> Result<PhysicalMemory> {
        static IMPORTS: Table<(u64, Vec<u8>), Physical> = Table::new();

        let ticket = Ticket::decode(self, exported, true)?;
        if let Some(original) = ticket.original()? {
            return Ok(PhysicalMemory(original));
        }
        let Ticket { key, size, home, serial, .. } = ticket;
        let physical = IMPORTS.get_or_make((serial.life, key.clone()), |listing| {
            let raw = self.driver()?.virtual_memory()?.import_physical(&key, home)?;
            // SAFETY: the import is fresh, and each mapping keeps it.
            let _handle = unsafe { Handle::new(self, Resource::Physical(raw), ()) }.listed(listing);
            let source = Source { imported: true, home };
            let (exported, device) = (Mutex::default(), self.shared());
            Ok(Arc::new(Physical { raw, size, source, exported, device, _handle }))
        })?;
        if !physical.device.is(self) {
            return Err(imported_elsewhere(self, physical.device.ordinal));
        }
        Ok(PhysicalMemory(physical))
    }

    fn check_granular(&self, what: &str, bytes: u64) -> Result<()> {
        match self.granularity()? {
            unit if bytes.is_multiple_of(unit) => Ok(()),
            unit => Err(invalid(format_args!(
                "{what} of {bytes} is not a multiple of the granularity, {unit} bytes"
            ))),
        }
    }
}

impl Reservation {
    /// The first address.
    pub fn address(&self) -> u64 {
        self.0.address
    }

    /// The number of addresses.
    pub fn size(&self) -> u64 {
        self.0.size
    }

    /// Maps all of `physical` at `offset`, until the result is released.
    ///
    /// A reservation takes one kind of memory in its life: either its device's own, or imports
    /// from one device. So reserve once for each peer.
    pub fn map(&self, offset: u64, physical: &PhysicalMemory) -> Result<Arc<dyn Memory>> {
        let (Space { device, .. }, Physical { raw, size, source, .. }) = (&*self.0, &*physical.0);
        if !physical.0.device.is(device) {
            let (ours, theirs) = (device.id(), physical.0.device.id());
            return Err(invalid(format_args!(
                "a reservation of {ours} cannot map memory of {theirs}"
            )));
        }
        device.check_granular("an offset", offset)?;
        let slot = self.claim(offset, &physical.0)?;
        let (driver, address, size) =
            (device.driver()?.virtual_memory()?, self.address() + offset, *size);
        // SAFETY: the slot is reserved, free and as long as the memory, and the handle keeps both.
        unsafe {
            driver.map(address, size, *raw)?;
            let needs = (physical.clone(), slot);
            let handle = Arc::new(Handle::new(device, Resource::Mapping { address, size }, needs));
            driver.grant_access(address, size)?;
            Ok(DeviceMemory::new(device, (address, size), (Origin::Mapped, source.home), handle))
        }
    }

    fn claim(&self, offset: u64, physical: &Physical) -> Result<Slot> {
        let range = span(offset, physical.size, self.size())?;
        let mut layout = self.0.layout.lock();
        if layout.source.is_some_and(|source| source != physical.source) {
            return Err(invalid(
                "a reservation cannot mix its device's own memory with imports, nor imports from \
                 two devices; reserve once for each peer",
            ));
        }
        if let Some((start, end)) = layout.taken.range(..range.end).next_back()
            && *end > offset
        {
            return Err(invalid(format_args!("{range:?} overlaps the mapping at {start}..{end}")));
        }
        layout.source = Some(physical.source);
        layout.taken.insert(offset, range.end);
        Ok(Slot(self.0.clone(), offset))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.layout.lock().taken.remove(&self.1);
    }
}

impl PhysicalMemory {
    /// The number of bytes.
    pub fn size(&self) -> u64 {
        self.0.size
    }

    /// Gives the bytes with which `importer` can [import](Accelerator::import_physical) this.
    ///
    /// Keep the memory until every importer has released its import, or has exited.
    pub fn export(&self, importer: Importer) -> Result<Vec<u8>> {
        let Physical { raw, size, source, ref device, .. } = *self.0;
        if source.imported {
            return Err(invalid("only its owner can export imported memory"));
        }
        let driver = device.driver()?.virtual_memory()?;
        let mut exported = self.0.exported.lock();
        let (key, original, whitelist) = match &mut *exported {
            Some(exported) => exported,
            none => {
                // SAFETY: the memory is live, and has not been exported.
                let key = unsafe { driver.export_physical(raw) }?;
                none.insert((key, Original::list(&self.0), Whitelist::default()))
            }
        };
        whitelist.add(importer, |all| driver.allow_physical(key, all))?;
        let (key, home, serial) = (key.clone(), source.home, original.0);
        let ticket = Ticket { is_physical: true, key, offset: 0, size, home, importer, serial };
        Ok(ticket.encode(device))
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Space { address, size, device, .. } = &*self.0;
        write!(f, "Reservation({size} bytes at {address:#x} on {})", device.id())
    }
}

impl fmt::Debug for PhysicalMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PhysicalMemory({} bytes on {})", self.0.size, self.0.device.id())
    }
}

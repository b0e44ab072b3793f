//! Giving device memory to another process, and taking it from one.

use std::any::Any;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::process;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use xlane_core::{Device, Error, ErrorKind, Importer, Memory, Result, limits, span};

use super::driver::{ExportKey, Resource};
use super::handle::Handle;
use super::memory::{DeviceMemory, Origin};
use super::table::Table;
use super::{Accelerator, invalid};

/// Tells this process from every other, which a process id does not.
static LIFE: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(process::id()));

/// What this process has exported. A driver cannot import its own exports, so they are looked up.
static ORIGINALS: Mutex<BTreeMap<u64, Weak<dyn Any + Send + Sync>>> = Mutex::new(BTreeMap::new());

/// The contents of an export's bytes.
#[derive(Serialize, Deserialize)]
pub(crate) struct Ticket {
    pub(super) is_physical: bool,
    pub(super) key: Vec<u8>,
    pub(super) offset: u64,
    pub(super) size: u64,
    /// The location of the device that holds the bytes.
    pub(super) home: u64,
    pub(super) importer: Importer,
    pub(super) serial: Serial,
}

/// Names one exported thing of one process.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Serial {
    pub(super) life: u64,
    number: u64,
}

/// An entry in [`ORIGINALS`].
pub(super) struct Original(pub(super) Serial);

/// The processes that may import something.
#[derive(Default)]
pub(super) struct Whitelist(Vec<Importer>);

/// What memory keeps once it has been exported.
pub(super) struct Exported {
    export: Arc<Export>,
    original: Original,
}

struct Export {
    key: ExportKey,
    whitelist: Mutex<Whitelist>,
    _handle: Handle,
}

struct Import {
    address: u64,
    ordinal: u32,
    _handle: Handle,
}

impl Ticket {
    pub(super) fn encode(&self, device: &Accelerator) -> Vec<u8> {
        crate::export::encode(device.backend(), self)
    }

    /// Reads a ticket, if it is of the kind that is wanted, and meant for this process.
    pub(super) fn decode(device: &Accelerator, bytes: &[u8], is_physical: bool) -> Result<Self> {
        let ticket: Self = crate::export::decode(device.backend(), bytes)?;
        if ticket.is_physical != is_physical {
            let cure = if is_physical { "import" } else { "import_physical" };
            return Err(invalid(format_args!("this export is of another kind; use `{cure}`")));
        }
        if ticket.size == 0 || span(ticket.offset, ticket.size, limits::REGION_BYTES.max()).is_err()
        {
            return Err(invalid("these bytes are not a whole export"));
        }
        if ticket.importer != device.importer()? {
            let Importer(id) = ticket.importer;
            let message = format_args!("the memory was exported to process {id}, not this one");
            return Err(Error::new(ErrorKind::PermissionDenied, message));
        }
        Ok(ticket)
    }

    /// The very thing that was exported, if this process exported it.
    pub(super) fn original<T: Any + Send + Sync>(&self) -> Result<Option<Arc<T>>> {
        if self.serial.life != *LIFE {
            return Ok(None);
        }
        let found = ORIGINALS.lock().get(&self.serial.number).and_then(Weak::upgrade);
        let released = || Error::new(ErrorKind::Stale, "the exported memory has been released");
        found.and_then(|found| found.downcast().ok()).map(Some).ok_or_else(released)
    }
}

impl Original {
    pub(super) fn list<T: Any + Send + Sync>(original: &Arc<T>) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        ORIGINALS.lock().insert(number, Arc::<T>::downgrade(original));
        Self(Serial { life: *LIFE, number })
    }
}

impl Drop for Original {
    fn drop(&mut self) {
        ORIGINALS.lock().remove(&self.0.number);
    }
}

impl Whitelist {
    /// Adds `importer`, if `tell` gets the driver to take the longer list.
    pub(super) fn add(
        &mut self,
        importer: Importer,
        tell: impl FnOnce(&[Importer]) -> Result<()>,
    ) -> Result<()> {
        if !self.0.contains(&importer) {
            let longer = [&self.0[..], &[importer]].concat();
            tell(&longer)?;
            self.0 = longer;
        }
        Ok(())
    }
}

pub(super) fn export(
    device: &Accelerator,
    memory: &Arc<dyn Memory>,
    importer: Importer,
) -> Result<Vec<u8>> {
    let (id, theirs) = (device.id(), memory.device());
    let memory = (memory.clone() as Arc<dyn Any + Send + Sync>).downcast::<DeviceMemory>().ok();
    let memory = memory
        .filter(|memory| memory.device.is(device))
        .ok_or_else(|| invalid(format_args!("{id} cannot export memory on {theirs}")))?;
    match memory.origin {
        Origin::Allocated => {}
        Origin::Imported => return Err(invalid("only its owner can export imported memory")),
        Origin::Mapped => return Err(invalid("export a mapping's physical memory instead")),
    }
    let mut exported = memory.exported.lock();
    let Exported { export, original } = match &mut *exported {
        Some(exported) => exported,
        none => none.insert(Exported { export: open(&memory)?, original: Original::list(&memory) }),
    };
    let ExportKey { key, offset } = &export.key;
    export.whitelist.lock().add(importer, |all| device.driver()?.allow(key, all))?;
    let ticket = Ticket {
        is_physical: false,
        key: key.clone(),
        offset: *offset,
        size: memory.size(),
        home: device.location(),
        importer,
        serial: original.0,
    };
    Ok(ticket.encode(device))
}

fn open(memory: &DeviceMemory) -> Result<Arc<Export>> {
    // The same bytes may have been borrowed twice, and must still be exported once.
    static EXPORTS: Table<(&str, u64, u64), Export> = Table::new();

    let (device, address, size) = (&memory.device, memory.address(), memory.size());
    EXPORTS.get_or_make((device.backend(), address, size), |listing| {
        // SAFETY: the range is the memory's, whose backing the handle keeps until it has closed.
        let (key, handle) = unsafe {
            let key = device.driver()?.export(address, size)?;
            let resource = Resource::Export { key: key.key.clone() };
            (key, Handle::new(device, resource, memory.backing.clone()))
        };
        Ok(Arc::new(Export { key, whitelist: Mutex::default(), _handle: handle.listed(listing) }))
    })
}

pub(super) fn import(device: &Accelerator, exported: &[u8]) -> Result<Arc<dyn Memory>> {
    // A driver closes an import by its key, for the whole process.
    static IMPORTS: Table<(u64, Vec<u8>), Import> = Table::new();

    let ticket = Ticket::decode(device, exported, false)?;
    if let Some(original) = ticket.original::<DeviceMemory>()? {
        device.enable_peer_access(&original.device)?;
        return Ok(original);
    }
    let Ticket { key, offset, size, home, serial, .. } = ticket;
    let import = IMPORTS.get_or_make((serial.life, key.clone()), |listing| {
        let address = device.driver()?.import(&key, home)?;
        // SAFETY: the import is fresh, and a command holds its memory.
        let handle = unsafe { Handle::new(device, Resource::Import { key, address }, ()) };
        Ok(Arc::new(Import { address, ordinal: device.ordinal, _handle: handle.listed(listing) }))
    })?;
    if import.ordinal != device.ordinal {
        return Err(imported_elsewhere(device, import.ordinal));
    }
    let range = (import.address + offset, size);
    // SAFETY: the exporter says that this range is what it exported, and keeps it while imported.
    Ok(unsafe { DeviceMemory::new(device, range, (Origin::Imported, home), import) })
}

pub(super) fn imported_elsewhere(device: &Accelerator, other: u32) -> Error {
    let (id, backend) = (device.id(), device.backend());
    let message = format_args!(
        "{id} cannot import memory that this process has imported on {backend}:{other}; release \
         that import first"
    );
    Error::new(ErrorKind::Unsupported, message)
}

//! Device memory, pinned memory, and sharing between processes.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::slice;

use device_sim::ledger::Live;
use device_sim::memory::{Access, Class, Physical, Span, allocate_pinned, space};
use device_sim::share::{self, ANYONE, Export, Key};
use parking_lot::Mutex;

use crate::call::*;
use crate::context::{current, current_during_capture, current_or_ended};
use crate::stream::synchronize;

const ALIGNMENT: usize = 256;
const PORTABLE: u32 = 1;
const READ_ONLY: u32 = 8;
const LAZY_PEER_ACCESS: u32 = 1;

/// The export of each allocation, which lasts until that is freed.
static EXPORTS: Mutex<BTreeMap<usize, Export>> = Mutex::new(BTreeMap::new());
/// The address of each import, and how often it has been opened.
static IMPORTS: Mutex<BTreeMap<Key, (usize, usize)>> = Mutex::new(BTreeMap::new());
/// The simulation pins only from the start of a page, so other registrations are merely counted.
static UNALIGNED: Mutex<BTreeMap<usize, Live>> = Mutex::new(BTreeMap::new());

/// Passed by value. It holds a key in its first word.
#[repr(C)]
struct IpcHandle([[u8; 8]; 8]);

/// The simulation objects if work is pending on the memory. Then this waits, as a driver may.
fn give_back(release: impl FnOnce() -> device_sim::Result) -> Result {
    let device = current_or_ended()?;
    release()?;
    synchronize(device)
}

fn allocation_at(address: usize) -> Result<Span> {
    let span = space().find(address).filter(|span| span.class() == Class::Allocated);
    span.ok_or_else(|| mistake(INVALID_VALUE, "the address is not in an allocation"))
}

export! {
    fallible fn cuMemAlloc_v2(address: *mut usize, len: usize) {
        let device = current_during_capture()?;
        *address = space().place(Physical::new(device, len)?, device, ALIGNMENT)?;
    }

    certain fn cuMemFree_v2(address: usize) {
        let export = EXPORTS.lock().remove(&address);
        let closed = export.map_or(Ok(()), |export| export.close());
        give_back(|| space().release(address, Class::Allocated).and(closed))?;
    }

    fallible fn cuMemHostAlloc(address: *mut usize, len: usize, flags: u32) {
        current_during_capture()?;
        require(flags == PORTABLE, "the memory would be pinned for one context only")?;
        *address = allocate_pinned(len)?;
    }

    certain fn cuMemFreeHost(address: usize) {
        give_back(|| space().release(address, Class::Pinned))?;
    }

    fallible fn cuMemHostRegister_v2(address: usize, len: usize, flags: u32) {
        current_during_capture()?;
        require(flags & PORTABLE != 0, "the memory would be pinned for one context only")?;
        let limit = if flags & READ_ONLY == 0 { Access::Write } else { Access::Read };
        if space().is_registered(address, len) || UNALIGNED.lock().contains_key(&address) {
            return fail(HOST_MEMORY_ALREADY_REGISTERED);
        } else if address.is_multiple_of(4096) {
            space().register(address, len, limit, None)?;
        } else {
            UNALIGNED.lock().insert(address, Live::new(Class::Registered.name()));
        }
    }

    certain fn cuMemHostUnregister(address: usize) {
        let was_unaligned = UNALIGNED.lock().remove(&address).is_some();
        give_back(|| if was_unaligned { Ok(()) } else { space().unregister(address) })?;
    }

    fallible fn cuMemGetAddressRange_v2(base: *mut usize, len: *mut usize, address: usize) {
        current()?;
        (*base, *len) = allocation_at(address)?.allocation();
    }

    fallible fn cuPointerGetAttributes(
        count: u32,
        names: *const u32,
        places: *const *mut i32,
        address: usize,
    ) {
        current()?;
        let found = space().find(address).map(|span| (span.class(), span.device()));
        for (n, name) in slice::from_raw_parts(names, count as usize).iter().enumerate() {
            **places.add(n) = match name {
                // The kind of memory; its device; whether it can be exported.
                2 => found.map_or(0, |(_, device)| 1 + i32::from(device.is_some())),
                9 => found.map_or(-2, |(_, device)| device.unwrap_or(0) as i32),
                10 => found.is_some_and(|(class, _)| class == Class::Allocated).into(),
                _ => return Err(mistake(INVALID_VALUE, "the stand-in lacks this attribute")),
            };
        }
    }

    fallible fn cuIpcGetMemHandle(handle: *mut IpcHandle, address: usize) {
        current()?;
        let (span, mut exports) = (allocation_at(address)?, EXPORTS.lock());
        let Some((physical, 0)) = span.physical() else {
            return Err(mistake(INVALID_VALUE, "the address is not the start of its allocation"));
        };
        if let Entry::Vacant(entry) = exports.entry(address) {
            let export = Export::new("ipc", physical, 0, physical.size())?;
            export.allow(&[ANYONE])?;
            entry.insert(export);
        }
        *handle = IpcHandle([exports[&address].key().0.to_le_bytes(); 8]);
    }

    fallible fn cuIpcOpenMemHandle_v2(address: *mut usize, handle: IpcHandle, flags: u32) {
        let (device, key) = (current()?, Key(u64::from_le_bytes(handle.0[0])));
        require(flags == LAZY_PEER_ACCESS, "the flags are wrong")?;
        if handle.0 != [handle.0[0]; 8] {
            return fail(INVALID_HANDLE);
        }
        let mut imports = IMPORTS.lock();
        let (start, opened) = match imports.get(&key) {
            Some(&known) => known,
            None => {
                let physical = share::import("ipc", key)?;
                space().set_peer_access(device, physical.device(), true);
                (space().place(physical, device, ALIGNMENT)?, 0)
            }
        };
        imports.insert(key, (start, opened + 1));
        *address = start;
    }

    certain fn cuIpcCloseMemHandle(address: usize) {
        give_back(|| {
            let mut imports = IMPORTS.lock();
            if let Some((_, opened @ 2..)) = imports.values_mut().find(|it| it.0 == address) {
                *opened -= 1;
                return Ok(());
            }
            imports.retain(|_, (start, _)| *start != address);
            space().release(address, Class::Imported)
        })?;
    }
}

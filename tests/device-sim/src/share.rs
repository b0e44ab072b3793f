//! Device memory in another process.
//!
//! An export is an anonymous file that describes the memory and lists who may import it. Its key
//! holds the owner's process id and descriptor, so an importer opens it, and then the memory,
//! through `/proc`. That needs nothing of the owner but to exist, and leaves nothing behind. It
//! does need leave to inspect the owner, which a process in another user namespace lacks.
//!
//! Each importer holds a shared record lock on the file. The kernel drops such locks before it
//! closes a dying process's sockets, so whoever has heard of a death no longer sees that importer.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use rustix::fs::{FlockOperation, MemfdFlags, fcntl_lock, memfd_create};

use crate::error::require;
use crate::ledger::Live;
use crate::memory::Physical;
use crate::memory::pages::Bytes;
use crate::memory::physical::Origin;
use crate::{Error, Kind, Result};

/// Linux's process ids fit in this many bits. A key has as many for a descriptor.
const FIELD_BITS: u32 = 22;
const FIELD_MASK: u64 = (1 << FIELD_BITS) - 1;

/// In a whitelist, admits every process.
pub const ANYONE: u64 = 0;

/// This process as `/proc` knows it, which in a namespace is not what `getpid` says.
static PID: LazyLock<u64> = LazyLock::new(|| {
    let link = fs::read_link("/proc/self").ok();
    link.and_then(|link| link.to_str()?.parse().ok()).expect("the simulation needs /proc")
});

/// This process's name in a whitelist. It is no process's id, just as in a container.
pub fn identity() -> u64 {
    *PID + (1 << FIELD_BITS)
}

/// Names an export in every process of this host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(pub u64);

impl Key {
    fn pid(self) -> u64 {
        self.0 & FIELD_MASK
    }

    fn descriptor(self) -> u64 {
        self.0 >> FIELD_BITS & FIELD_MASK
    }

    fn record_name(self, kind: &str) -> String {
        record_name(kind, self.0 >> (2 * FIELD_BITS))
    }

    fn path(self, descriptor: u64) -> String {
        format!("/proc/{}/fd/{descriptor}", self.pid())
    }

    /// Whether its owner lives, and still exports it as `kind`.
    pub fn is_offered(self, kind: &str) -> bool {
        is_named(&self.path(self.descriptor()), &self.record_name(kind))
    }

    /// Opens the owner's `descriptor`, if it is an anonymous file called `name`.
    fn open(self, descriptor: u64, name: &str) -> Option<File> {
        // The number may have passed to another file, even between the look and the opening.
        let path = self.path(descriptor);
        let file =
            is_named(&path, name).then(|| File::options().read(true).write(true).open(path))?;
        file.ok().filter(|file| is_named(&format!("/proc/self/fd/{}", file.as_raw_fd()), name))
    }

    /// Maps the memory that the first numbers of its record describe.
    fn map(self, described: [u64; 6]) -> Result<Physical> {
        let [descriptor, inode, device, size, offset, len] = described;
        let is_the_memory = |file: &File| file.metadata().is_ok_and(|file| file.ino() == inode);
        let file = self.open(descriptor, "device-sim").filter(is_the_memory).ok_or_else(gone)?;
        let bytes = Arc::new(Bytes::in_file(&file, size as usize)?);
        let (device, offset, len) = (device as u32, offset as usize, len as usize);
        Ok(Physical { device, bytes, offset, len, origin: Origin::Imported { _lease: None } })
    }
}

fn is_named(path: &str, name: &str) -> bool {
    let expected = format!("/memfd:{name} (deleted)");
    fs::read_link(path).is_ok_and(|link| link.as_os_str() == &*expected)
}

fn gone() -> Error {
    Error::new(Kind::Gone, "the key is wrong, or its owner has closed it or died")
}

/// The rest of a key is random, and is in the file's name with the kind of thing exported.
fn record_name(kind: &str, nonce: u64) -> String {
    format!("device-sim {kind} {nonce:x}")
}

/// Memory that other processes may import. Dropping this stops new imports.
#[derive(Debug)]
pub struct Export {
    key: Key,
    /// Numbers with a space after each: six that describe the memory, and then the whitelist.
    record: File,
    _memory: Arc<Physical>,
    _live: Live,
}

impl Export {
    /// Offers `len` bytes from `offset`, as yet to nobody. An importer must name the same `kind`.
    pub fn new(kind: &str, memory: &Arc<Physical>, offset: usize, len: usize) -> Result<Self> {
        let Origin::Allocated(file) = &memory.origin else {
            return Err(Error::mistake(Kind::Invalid, "imported memory cannot be exported"));
        };
        let nonce = fastrand::u64(..) >> (2 * FIELD_BITS);
        let record = memfd_create(record_name(kind, nonce), MemfdFlags::CLOEXEC);
        let record = File::from(record.map_err(Error::exhausted)?);
        let key = Key((nonce << FIELD_BITS | record.as_raw_fd() as u64) << FIELD_BITS | *PID);
        let export = Self { key, record, _memory: memory.clone(), _live: Live::new("export") };

        let inode = file.metadata().map_err(Error::exhausted)?.ino();
        export.append(&[file.as_raw_fd() as u64, inode, memory.device.into()])?;
        export.append(&[memory.len, offset, len].map(|number| number as u64))?;
        Ok(export)
    }

    /// Its name.
    pub fn key(&self) -> Key {
        self.key
    }

    /// Adds to the whitelist: each is an [`identity`], or [`ANYONE`].
    pub fn allow(&self, importers: &[u64]) -> Result {
        self.append(importers)
    }

    /// Stops new imports, unless a living process still has the memory imported.
    pub fn close(&self) -> Result {
        let is_alone = fcntl_lock(&self.record, FlockOperation::NonBlockingLockExclusive).is_ok();
        require!(is_alone, InUse, "an importer has not closed the memory yet");
        self.record.set_len(0).map_err(Error::exhausted)
    }

    fn append(&self, numbers: &[u64]) -> Result {
        let text: String = numbers.iter().map(|number| format!("{number} ")).collect();
        (&self.record).write_all(text.as_bytes()).map_err(Error::exhausted)
    }
}

/// The locked record of each import, and how many leases share it. Closing any descriptor of a
/// file drops the process's lock on it, so there is never a second.
static LEASES: Mutex<BTreeMap<Key, (File, usize)>> = Mutex::new(BTreeMap::new());

/// Tells the owner that this process has its memory imported.
#[derive(Debug)]
pub(crate) struct Lease(Key);

impl Drop for Lease {
    fn drop(&mut self) {
        let mut leases = LEASES.lock();
        match leases.get_mut(&self.0) {
            Some((_, holders @ 2..)) => *holders -= 1,
            _ => drop(leases.remove(&self.0)),
        }
    }
}

/// Imports what another process exported as `kind`. It stays readable even if the owner dies.
pub fn import(kind: &str, key: Key) -> Result<Arc<Physical>> {
    let mut leases = LEASES.lock();
    let name = key.record_name(kind);
    require!(key.pid() != *PID, Invalid, "a process cannot import its own memory");
    let opened = match leases.contains_key(&key) {
        true => None,
        false => Some(key.open(key.descriptor(), &name).ok_or_else(gone)?),
    };
    let record = opened.as_ref().unwrap_or_else(|| &leases[&key].0);

    let numbers = read_numbers(record).ok_or_else(gone)?;
    let (&described, whitelist) = numbers.split_first_chunk().ok_or_else(gone)?;
    let is_allowed = whitelist.contains(&ANYONE) || whitelist.contains(&identity());
    require!(is_allowed, Denied, "process {} is not on the owner's whitelist", identity());
    fcntl_lock(record, FlockOperation::NonBlockingLockShared).map_err(|_| gone())?;
    // The owner empties the record when it closes, which it may have done before the lock.
    record.metadata().ok().filter(|record| record.len() > 0).ok_or_else(gone)?;

    let mut memory = key.map(described)?;
    leases.entry(key).or_insert_with(|| (opened.expect("it was not leased"), 0)).1 += 1;
    memory.origin = Origin::Imported { _lease: Some(Lease(key)) };
    Ok(Arc::new(memory))
}

/// Reaches what any process exported as `kind`, as a network card would. There is no whitelist, and
/// the owner may take the memory away at any time: see [`Key::is_offered`].
pub fn reach(kind: &str, key: Key) -> Result<Arc<Physical>> {
    let record = key.open(key.descriptor(), &key.record_name(kind));
    let described = record.and_then(|record| read_numbers(&record)?.first_chunk().copied());
    key.map(described.ok_or_else(gone)?).map(Arc::new)
}

fn read_numbers(mut record: &File) -> Option<Vec<u64>> {
    let mut text = String::new();
    std::io::Seek::rewind(&mut record).and_then(|()| record.read_to_string(&mut text)).ok()?;
    text.split_whitespace().map(|number| number.parse().ok()).collect()
}

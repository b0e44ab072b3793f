//! Reaching other devices' memory, and other processes'.

use std::ffi::c_char;
use std::ptr;

use acl_sys::*;
use xlane_core::{Error, ErrorKind, Importer, Result};

use super::error::call;
use super::{Ascend, address, pointer};

const KEY_BYTES: usize = 65;

/// An IPC key, with a terminator behind it whatever it holds.
struct Key([u8; KEY_BYTES + 1]);

impl Key {
    fn new(bytes: &[u8]) -> Result<Self> {
        let mut key = [0; KEY_BYTES + 1];
        key[..KEY_BYTES].copy_from_slice(&whole::<KEY_BYTES>(bytes)?);
        Ok(Self(key))
    }

    fn as_ptr(&self) -> *const c_char {
        self.0.as_ptr().cast()
    }
}

/// `key`, if it has the length that the runtime's keys have.
pub(super) fn whole<const N: usize>(key: &[u8]) -> Result<[u8; N]> {
    let bad = |_| Error::new(ErrorKind::InvalidArgument, "these bytes are not a whole export");
    key.try_into().map_err(bad)
}

pub(super) fn process_ids(importers: &[Importer]) -> Result<Vec<i32>> {
    let id = |&Importer(id)| {
        i32::try_from(id).ok().filter(|&id| id > 0).ok_or_else(|| {
            let message =
                format_args!("{id} names no process; ask the importer for its `importer()`");
            Error::new(ErrorKind::InvalidArgument, message)
        })
    };
    importers.iter().map(id).collect()
}

/// Access is never disabled again, since it is not counted and others may rely on it.
pub(super) fn enable_peer_access(device: &Ascend, peer: u32) -> Result<()> {
    let (acl, ours, _visit, mut can) = (device.acl, device.ordinal, device.enter()?, 0);
    // SAFETY: `can` outlives the call.
    unsafe { call!(acl, aclrtDeviceCanAccessPeer(&mut can, ours as i32, peer as i32)) }?;
    if can == 0 {
        let message =
            format_args!("ascend:{ours} has no link to ascend:{peer}; copy by way of the host");
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    // SAFETY: the call takes no pointer.
    unsafe { call!(acl, aclrtDeviceEnablePeerAccess(peer as i32, 0)) }
}

pub(super) fn importer(device: &Ascend) -> Result<Importer> {
    let (_visit, mut id) = (device.enter()?, 0);
    // SAFETY: `id` outlives the call.
    unsafe { call!(device.acl, aclrtDeviceGetBareTgid(&mut id)) }?;
    Ok(Importer(id as u64))
}

/// # Safety
/// The range is this device's memory, until the key is closed.
pub(super) unsafe fn export(device: &Ascend, start: u64, size: u64) -> Result<Vec<u8>> {
    let (_visit, mut key) = (device.enter()?, vec![0_u8; KEY_BYTES]);
    let (start, size, out) = (pointer(start), size as usize, key.as_mut_ptr().cast());
    // No flag, so the whitelist applies.
    let flags = IpcExportFlags::empty();
    // SAFETY: the caller vouches for the range, and the key has the stated length.
    unsafe { call!(device.acl, aclrtIpcMemGetExportKey(start, size, out, KEY_BYTES, flags)) }?;
    Ok(key)
}

pub(super) fn allow(device: &Ascend, key: &[u8], importers: &[Importer]) -> Result<()> {
    let (key, mut ids, _visit) = (Key::new(key)?, process_ids(importers)?, device.enter()?);
    // SAFETY: the key is terminated, and the list has the stated length.
    unsafe { call!(device.acl, aclrtIpcMemSetImportPid(key.as_ptr(), ids.as_mut_ptr(), ids.len())) }
}

pub(super) fn import(device: &Ascend, key: &[u8], location: u64) -> Result<u64> {
    let (key, _visit, mut start) = (Key::new(key)?, device.enter()?, ptr::null_mut());
    let mut flags = IpcImportFlags::empty();
    let is_remote = location != device.description.location;
    flags.set(IpcImportFlags::ACL_RT_IPC_MEM_IMPORT_FLAG_ENABLE_PEER_ACCESS, is_remote);
    // SAFETY: the key is terminated, and `start` outlives the call.
    unsafe { call!(device.acl, aclrtIpcMemImportByKey(&mut start, key.as_ptr(), flags)) }?;
    Ok(address(start))
}

/// Closes an export or an import.
///
/// # Safety
/// Nothing uses an import any longer.
pub(super) unsafe fn close(device: &Ascend, key: &[u8]) -> Result<()> {
    let key = Key::new(key)?;
    // SAFETY: the key is terminated, and the caller vouches for the rest.
    unsafe { call!(device.acl, aclrtIpcMemClose(key.as_ptr())) }
}

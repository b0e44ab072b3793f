//! Sharing device memory by key.

use std::ffi::{CStr, c_char};

use device_sim::memory::{Access, Claim, Class, space};
use device_sim::share::{self, ANYONE, Export, Key};

use crate::memory::ALIGNMENT;
use crate::prelude::*;

const KIND: &str = "memory";
const INVALID: aclError = ACL_ERROR_RT_PARAM_INVALID;

/// A key fills its 65 bytes, so that a caller who cuts it short is found out.
const KEY_DIGITS: usize = 64;

/// What a key names in this process.
pub(crate) enum Shared {
    Exported { export: Export, _claim: Claim },
    Imported { address: usize },
}

/// # Safety
/// There is room for `capacity` bytes.
pub(crate) unsafe fn write_key(export: &Export, key: &Array<c_char>, capacity: usize) -> Result {
    // SAFETY: the contract is the same.
    unsafe { key.write_text(&format!("{:0KEY_DIGITS$x}", export.key().0), capacity) }
}

/// A key comes from another process, so a bad one is not the caller's mistake.
pub(crate) fn parse_key(key: &CStr) -> Result<Key> {
    let digits = key.to_str().ok().filter(|digits| digits.len() == KEY_DIGITS);
    let number = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
    number.map(Key).ok_or_else(|| Failure::new(INVALID, format_args!("{key:?} is not a key")))
}

pub(crate) fn allow(export: Option<&Export>, ids: &[i32]) -> Result {
    let export =
        export.ok_or_else(|| Failure::mistake(INVALID, "this process did not export it"))?;
    let are_ids = !ids.is_empty() && ids.iter().all(|&id| id > 0);
    require!(are_ids, INVALID, "{ids:?} is not a list of process ids");
    Ok(export.allow(&Vec::from_iter(ids.iter().map(|&id| id as u64)))?)
}

#[apply(export)]
fn aclrtIpcMemGetExportKey(
    address: Pointer,
    size: usize,
    key: Array<c_char>,
    capacity: usize,
    flags: IpcExportFlags,
) -> Result {
    let mut runtime = runtime();
    let device = runtime.device()?;
    let span = space().span(device, address.addr(), size, Access::Read)?;
    let is_own = span.class() == Class::Allocated && span.device() == Some(device) && size > 0;
    let (memory, offset) = span.physical().filter(|_| is_own).ok_or_else(|| {
        Failure::mistake(INVALID, "only memory from aclrtMalloc on this device can be exported")
    })?;
    let export = Export::new(KIND, memory, offset, size)?;
    if flags.contains(IpcExportFlags::ACL_RT_IPC_MEM_EXPORT_FLAG_DISABLE_PID_VALIDATION) {
        export.allow(&[ANYONE])?;
    }
    // SAFETY: the caller gave the capacity.
    unsafe { write_key(&export, &key, capacity) }?;
    runtime.keys.insert(export.key(), Shared::Exported { export, _claim: span.claim() });
    Ok(())
}

#[apply(export)]
fn aclrtIpcMemSetImportPid(key: &CStr, ids: Array<i32>, count: usize) -> Result {
    let runtime = runtime();
    runtime.context()?;
    let export = match parse_key(key).ok().and_then(|key| runtime.keys.get(&key)) {
        Some(Shared::Exported { export, .. }) => Some(export),
        _ => None,
    };
    // SAFETY: the caller gave the count.
    allow(export, &unsafe { ids.read(count) }?)
}

#[apply(export)]
fn aclrtIpcMemImportByKey(address: Out<Pointer>, key: &CStr, flags: IpcImportFlags) -> Result {
    let mut runtime = runtime();
    let (device, key) = (runtime.device()?, parse_key(key)?);
    let is_repeated = matches!(runtime.keys.get(&key), Some(Shared::Imported { .. }));
    require!(!is_repeated, INVALID, "this process has already imported the key");
    let memory = share::import(KIND, key)?;

    let mut space = space();
    if flags.contains(IpcImportFlags::ACL_RT_IPC_MEM_IMPORT_FLAG_ENABLE_PEER_ACCESS) {
        space.set_peer_access(device, memory.device(), true);
    }
    space.check_peer_access(device, memory.device())?;
    let placed = space.place(memory, device, ALIGNMENT)?;
    runtime.keys.insert(key, Shared::Imported { address: placed });
    address.set_address(placed)
}

#[apply(export)]
fn aclrtIpcMemClose(key: &CStr) -> Result {
    let mut runtime = runtime();
    runtime.context()?;
    let found = parse_key(key).ok().and_then(|key| runtime.keys.get_key_value(&key));
    let (&key, shared) =
        found.ok_or_else(|| Failure::mistake(INVALID, "the key is not open in this process"))?;
    match shared {
        Shared::Exported { export, .. } => export.close()?,
        Shared::Imported { address } => space().release(*address, Class::Imported)?,
    }
    runtime.keys.remove(&key);
    Ok(())
}

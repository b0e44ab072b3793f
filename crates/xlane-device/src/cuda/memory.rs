//! What an address is, and sharing it with another process.

use std::ptr;

use cudarc::driver::sys::CUpointer_attribute::{self, *};
use cudarc::driver::sys::{CUipcMem_flags, CUipcMemHandle, CUmemorytype};
use xlane_core::{Error, ErrorKind, Result};

use super::context::Entered;
use super::library::call;
use crate::accelerator::driver::ExportKey;

/// Reads attributes of 32 bits or fewer. Those of an address that the driver does not know are 0,
/// or for the ordinal, negative.
fn attributes<const N: usize>(
    _: &Entered,
    address: u64,
    mut names: [CUpointer_attribute; N],
) -> Result<[u32; N]> {
    let mut values = [0_u32; N];
    let mut places = values.each_mut().map(|value| ptr::from_mut(value).cast());
    let (names, places) = (names.as_mut_ptr(), places.as_mut_ptr());
    // SAFETY: there is a place for each name, and any address may be asked about.
    unsafe { call!(cuPointerGetAttributes(N as u32, names, places, address)) }.check()?;
    Ok(values)
}

pub(super) fn locate(entered: &Entered, address: u64) -> Result<Option<u32>> {
    let names = [CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL];
    let [kind, ordinal] = attributes(entered, address, names)?;
    Ok((kind == CUmemorytype::CU_MEMORYTYPE_DEVICE as u32).then_some(ordinal))
}

/// Exports the whole allocation that holds `size` bytes at `address`.
pub(super) fn export(entered: &Entered, address: u64, size: u64) -> Result<ExportKey> {
    if attributes(entered, address, [CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE])? == [0] {
        let message = "CUDA exports only what cudaMalloc gave; in PyTorch, turn off \
                       expandable_segments and the cudaMallocAsync back end";
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    let (mut base, mut len, mut handle) = (0, 0, CUipcMemHandle { reserved: [0; _] });
    // SAFETY: a context is current, and the pointers are valid.
    unsafe { call!(cuMemGetAddressRange_v2(&mut base, &mut len, address)) }.check()?;
    let offset = address - base;
    if offset + size > len as u64 {
        let message = format_args!("{size} bytes at {address:#x} are not all in one allocation");
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    // SAFETY: as above.
    unsafe { call!(cuIpcGetMemHandle(&mut handle, base)) }.check()?;
    Ok(ExportKey { key: handle.reserved.map(|byte| byte.to_le_bytes()[0]).into(), offset })
}

pub(super) fn import(_: &Entered, key: &[u8]) -> Result<u64> {
    let key: [u8; _] = key.try_into().map_err(|_| {
        Error::new(ErrorKind::InvalidArgument, "these bytes are not a whole export")
    })?;
    let handle = CUipcMemHandle { reserved: key.map(|byte| byte as _) };
    let (mut address, flags) = (0, CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32);
    // SAFETY: a context is current, the pointer is valid, and the driver checks the handle.
    unsafe { call!(cuIpcOpenMemHandle_v2(&mut address, handle, flags)) }.check()?;
    Ok(address)
}

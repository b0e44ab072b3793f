//! Device memory, and pinned host memory.

use std::ptr;

use acl_sys::*;
use xlane_core::{Error, ErrorKind, Result};

use super::error::{call, unless};
use super::{Ascend, address, pointer};

/// Host memory must start on a multiple of this to be registered.
pub(super) const PIN_ALIGNMENT: u64 = 4096;

pub(super) fn alloc(device: &Ascend, size: u64) -> Result<u64> {
    let (_visit, mut start) = (device.enter()?, ptr::null_mut());
    let policy = aclrtMemMallocPolicy::ACL_MEM_MALLOC_HUGE_FIRST;
    // SAFETY: `start` outlives the call.
    unsafe { call!(device.acl, aclrtMalloc(&mut start, size as usize, policy)) }?;
    Ok(address(start))
}

pub(super) fn alloc_pinned(device: &Ascend, size: u64) -> Result<u64> {
    let (_visit, mut start) = (device.enter()?, ptr::null_mut());
    // SAFETY: `start` outlives the call.
    unsafe { call!(device.acl, aclrtMallocHost(&mut start, size as usize)) }?;
    Ok(address(start))
}

/// # Safety
/// The range is host memory, until it is unregistered.
pub(super) unsafe fn register(
    device: &Ascend,
    start: u64,
    size: u64,
    writable: bool,
) -> Result<()> {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    if !can_register(&release) {
        let message = format_args!(
            "on Linux 5.10 and earlier ACL pins only what it allocates, and this is {release}; \
             allocate pinned memory instead"
        );
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    let (_visit, mut flags) = (device.enter()?, HostRegisterFlags::ACL_HOST_REG_PINNED);
    flags.set(HostRegisterFlags::ACL_HOST_REG_READONLY, !writable);
    // SAFETY: the caller vouches for the range.
    unsafe { call!(device.acl, aclrtHostRegisterV2(pointer(start), size, flags)) }
}

fn can_register(kernel_release: &str) -> bool {
    let numbers = kernel_release.split(|c: char| !c.is_ascii_digit()).take(2);
    numbers.map(|number| number.parse().unwrap_or(0)).gt([5, 10])
}

pub(super) fn locate(device: &Ascend, byte: u64) -> Result<Option<u32>> {
    let (_visit, mut found) = (device.enter()?, aclrtPtrAttributes::default());
    // SAFETY: the runtime only looks the address up, and `found` outlives the call.
    let asked = unsafe { call!(device.acl, aclrtPointerGetAttributes(pointer(byte), &mut found)) };
    let is_known = unless(&[ACL_ERROR_INVALID_PARAM, ACL_ERROR_RT_PARAM_INVALID], asked)?.is_some();
    let aclrtMemLocation { id, r#type } = found.location;
    Ok((is_known && r#type == aclrtMemLocationType::ACL_MEM_LOCATION_TYPE_DEVICE).then_some(id))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn registration_needs_a_kernel_after_5_10() {
        let releases = ["4.19.90-2107.6.0.oe1", "5.4.0", "5.10.0-60.oe2203", "5.11", "6.1-rc1"];
        assert_eq!(releases.map(can_register), [false, false, false, true, true]);
    }
}

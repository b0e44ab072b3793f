//! Which devices there are, and what they can reach.

use std::ffi::c_char;
use std::{env, ptr};

use device_sim::control::settings;
use device_sim::memory::{space, used};
use device_sim::share;

use crate::call::call;
use crate::prelude::*;

/// The physical devices that this process sees, in the order of their logical ids.
fn visible() -> Vec<Device> {
    let count = if settings().has_driver { settings().devices } else { 0 };
    let Ok(list) = env::var("ASCEND_RT_VISIBLE_DEVICES") else { return (0..count).collect() };
    let mut devices = Vec::new();
    for entry in list.split(',') {
        let id = entry.split(' ').next().and_then(|id| id.parse().ok());
        let Some(id) = id.filter(|&id| id < count && devices.last() < Some(&id)) else { break };
        devices.push(id);
        if entry.contains(' ') {
            break;
        }
    }
    devices
}

pub(crate) fn physical(logical: impl Into<i64>) -> Result<Device> {
    let logical = logical.into();
    let found = usize::try_from(logical).ok().and_then(|index| visible().get(index).copied());
    found.ok_or_else(|| {
        Failure::new(ACL_ERROR_RT_INVALID_DEVICEID, format_args!("there is no device {logical}"))
    })
}

pub(crate) fn logical(device: Device) -> Result<u32> {
    visible().iter().position(|&it| it == device).map(|index| index as u32).ok_or_else(|| {
        Failure::new(ACL_ERROR_RT_INVALID_DEVICEID, format_args!("device {device} is not visible"))
    })
}

#[unsafe(no_mangle)]
extern "C" fn aclrtGetSocName() -> *const c_char {
    match call("aclrtGetSocName", || physical(0).map(drop)) {
        ACL_SUCCESS => c"Ascend910B1".as_ptr(),
        _ => ptr::null(),
    }
}

const _: signature::aclrtGetSocName = aclrtGetSocName;

#[apply(export)]
fn aclrtGetDeviceCount(count: Out<u32>) -> Result {
    count.set(visible().len() as u32)
}

#[apply(export)]
fn aclrtGetDeviceInfo(id: u32, attribute: aclrtDevAttr, value: Out<i64>) -> Result {
    let device = physical(id)?;
    value.set(match attribute {
        aclrtDevAttr::ACL_DEV_ATTR_AICPU_CORE_NUM => 6,
        aclrtDevAttr::ACL_DEV_ATTR_AICORE_CORE_NUM | aclrtDevAttr::ACL_DEV_ATTR_CUBE_CORE_NUM => 24,
        aclrtDevAttr::ACL_DEV_ATTR_VECTOR_CORE_NUM => 48,
        aclrtDevAttr::ACL_DEV_ATTR_TOTAL_GLOBAL_MEM_SIZE => settings().device_memory as i64,
        aclrtDevAttr::ACL_DEV_ATTR_PHY_CHIP_ID => device.into(),
        aclrtDevAttr::ACL_DEV_ATTR_IS_VIRTUAL => 0,
        _ => {
            let message = format_args!("{attribute:?} is not simulated");
            return Err(Failure::new(ACL_ERROR_RT_FEATURE_NOT_SUPPORT, message));
        }
    })
}

#[apply(export)]
fn aclrtGetMemInfo(_attribute: aclrtMemAttr, free: Out<usize>, total: Out<usize>) -> Result {
    let used = used(runtime().device()?);
    let capacity = settings().device_memory;
    free.set(capacity.saturating_sub(used) as usize)?;
    total.set(capacity as usize)
}

#[apply(export)]
fn aclrtGetPhyDevIdByLogicDevId(id: i32, physical_id: Out<i32>) -> Result {
    physical_id.set(physical(id)? as i32)
}

#[apply(export)]
fn aclrtDeviceGetBareTgid(id: Out<i32>) -> Result {
    runtime().device()?;
    id.set(share::identity() as i32)
}

#[apply(export)]
fn aclrtDeviceCanAccessPeer(can: Out<i32>, id: i32, peer: i32) -> Result {
    can.set((physical(id)? != physical(peer)?).into())
}

#[apply(export)]
fn aclrtDeviceEnablePeerAccess(peer: i32, flags: u32) -> Result {
    let (device, peer) = (runtime().device()?, physical(peer)?);
    require!(flags == 0, ACL_ERROR_INVALID_PARAM, "the flags are {flags}, not 0");
    require!(peer != device, ACL_ERROR_INVALID_PARAM, "a device is not its own peer");
    space().set_peer_access(device, peer, true);
    Ok(())
}

#[apply(export)]
fn aclrtDeviceDisablePeerAccess(peer: i32) -> Result {
    let (device, peer) = (runtime().device()?, physical(peer)?);
    let was_enabled = space().set_peer_access(device, peer, false);
    require!(was_enabled, ACL_ERROR_INVALID_PARAM, "access to device {peer} was not enabled");
    Ok(())
}

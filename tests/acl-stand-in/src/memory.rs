//! Allocating and registering memory.

use device_sim::memory::{Access, Class, Physical, space};

use crate::device::logical;
use crate::prelude::*;

/// All that ACL promises of a device address.
pub(crate) const ALIGNMENT: usize = 64;

#[apply(export)]
fn aclrtMalloc(address: Out<Pointer>, size: usize, _policy: aclrtMemMallocPolicy) -> Result {
    require!(size > 0, ACL_ERROR_INVALID_PARAM, "the size is 0");
    let device = runtime().device()?;
    let memory = Physical::new(device, size)?;
    address.set_address(space().place(memory, device, ALIGNMENT)?)
}

#[apply(export)]
fn aclrtFree(address: Pointer) -> Result {
    runtime().context()?;
    Ok(space().release(address.addr(), Class::Allocated)?)
}

#[apply(export)]
fn aclrtMallocHost(address: Out<Pointer>, size: usize) -> Result {
    require!(size > 0, ACL_ERROR_INVALID_PARAM, "the size is 0");
    runtime().context()?;
    address.set_address(device_sim::memory::allocate_pinned(size)?)
}

#[apply(export)]
fn aclrtFreeHost(address: Pointer) -> Result {
    runtime().context()?;
    Ok(space().release(address.addr(), Class::Pinned)?)
}

#[apply(export)]
fn aclrtHostRegister(
    address: Pointer,
    size: u64,
    kind: aclrtHostRegisterType,
    alias: Out<Pointer>,
) -> Result {
    let is_read_only = kind.0 & aclrtHostRegisterType::ACL_HOST_REGISTER_READONLY.0 != 0;
    alias.set_address(register(address, size, is_read_only, true)?.unwrap_or_default())
}

#[apply(export)]
fn aclrtHostRegisterV2(address: Pointer, size: u64, flags: HostRegisterFlags) -> Result {
    require!(!flags.is_empty(), ACL_ERROR_INVALID_PARAM, "no flag is set");
    let is_read_only = flags.contains(HostRegisterFlags::ACL_HOST_REG_READONLY);
    register(address, size, is_read_only, false).map(drop)
}

fn register(address: Pointer, size: u64, read_only: bool, aliased: bool) -> Result<Option<usize>> {
    let device = runtime().device()?;
    let (mut space, address, len) = (space(), address.expose_provenance(), size as usize);
    require!(
        !space.is_registered(address, len),
        ACL_ERROR_HOST_MEMORY_ALREADY_REGISTERED,
        "some of the {len} bytes at {address:#x} are already registered"
    );
    let limit = if read_only { Access::Read } else { Access::Write };
    // SAFETY: ACL's caller keeps the memory until it is unregistered.
    Ok(unsafe { space.register(address, len, limit, aliased.then_some(device)) }?)
}

#[apply(export)]
fn aclrtHostUnregister(address: Pointer) -> Result {
    runtime().context()?;
    let mut space = space();
    let is_registered = space.is_registered(address.addr(), 1);
    require!(is_registered, ACL_ERROR_HOST_MEMORY_NOT_REGISTERED, "{address:p} is not registered");
    Ok(space.unregister(address.addr())?)
}

#[apply(export)]
fn aclrtPointerGetAttributes(address: ConstPointer, attributes: Out<aclrtPtrAttributes>) -> Result {
    runtime().context()?;
    let found = space().find(address.addr()).map(|byte| byte.device());
    let (r#type, id) = match found {
        None => (aclrtMemLocationType::ACL_MEM_LOCATION_TYPE_UNREGISTERED, 0),
        Some(None) => (aclrtMemLocationType::ACL_MEM_LOCATION_TYPE_HOST, 0),
        Some(Some(it)) => (aclrtMemLocationType::ACL_MEM_LOCATION_TYPE_DEVICE, logical(it)?),
    };
    let location = aclrtMemLocation { id, r#type };
    attributes.set(aclrtPtrAttributes { location, pageSize: 4096, ..Default::default() })
}

//! Reservations, physical memory, and sharing that by handle.

use std::sync::Arc;

use device_sim::memory::{Access, Class, Physical, space};
use device_sim::share::{self, ANYONE, Export, Key};

use crate::argument::In;
use crate::device::physical;
use crate::ipc::allow;
use crate::prelude::*;

type ShareType = aclrtMemSharedHandleType;

const KIND: &str = "physical memory";
const INVALID: aclError = ACL_ERROR_RT_PARAM_INVALID;
const HUGE_PAGE: usize = 2 << 20;

/// Physical memory.
pub(crate) struct Handle {
    /// The device that it was allocated on, or imported for.
    pub(crate) device: Device,
    memory: Arc<Physical>,
    export: Option<Export>,
    _live: Live,
}

impl Runtime {
    fn physical(&mut self, handle: Pointer) -> Result<&mut Handle> {
        self.context()?;
        self.physicals.get_mut(handle.addr())
    }

    fn add_physical(&mut self, device: Device, memory: Arc<Physical>) -> Result<usize> {
        self.context()?;
        Ok(self.physicals.insert(Handle { device, memory, export: None, _live: Live::new(KIND) }))
    }
}

fn device_at(location: aclrtMemLocation) -> Result<Device> {
    let is_device = location.r#type == aclrtMemLocationType::ACL_MEM_LOCATION_TYPE_DEVICE;
    require!(is_device, ACL_ERROR_RT_FEATURE_NOT_SUPPORT, "the location is not a device");
    physical(location.id)
}

fn granularity(properties: &aclrtPhysicalMemProp) -> Result<usize> {
    device_at(properties.location)?;
    let is_plain = properties.allocationType.0 == 0 && properties.reserve == 0;
    require!(is_plain, INVALID, "the allocation type or the reserved field is not 0");
    Ok(match properties.memAttr {
        aclrtMemAttr::ACL_HBM_MEM_HUGE1G
        | aclrtMemAttr::ACL_HBM_MEM_P2P_HUGE1G
        | aclrtMemAttr::ACL_MEM_HUGE1G
        | aclrtMemAttr::ACL_MEM_P2P_HUGE1G => 1 << 30,
        _ => HUGE_PAGE,
    })
}

#[apply(export)]
fn aclrtMemGetAllocationGranularity(
    properties: Array<aclrtPhysicalMemProp>,
    _option: aclrtMemGranularityOptions,
    size: Out<usize>,
) -> Result {
    runtime().context()?;
    // SAFETY: it points to one.
    size.set(granularity(&unsafe { properties.read(1) }?[0])?)
}

#[apply(export)]
fn aclrtReserveMemAddress(
    address: Out<Pointer>,
    size: usize,
    alignment: usize,
    wanted: Pointer,
    flags: u64,
) -> Result {
    runtime().context()?;
    require!(alignment == 0, INVALID, "the alignment is {alignment}, not 0");
    require!(flags <= 1, INVALID, "the flags are {flags}, not 0 or 1");
    address.set_address(space().reserve(size, HUGE_PAGE, wanted.addr())?)
}

#[apply(export)]
fn aclrtReleaseMemAddress(address: Pointer) -> Result {
    runtime().context()?;
    Ok(space().unreserve(address.addr())?)
}

#[apply(export)]
fn aclrtMallocPhysical(
    handle: Out<Pointer>,
    size: usize,
    properties: In<aclrtPhysicalMemProp>,
    flags: u64,
) -> Result {
    let (device, page) = (device_at(properties.0.location)?, granularity(&properties.0)?);
    require!(size.is_multiple_of(page), INVALID, "{size} bytes are not whole pages of {page}");
    require!(flags == 0, INVALID, "the flags are {flags}, not 0");
    handle.set_address(runtime().add_physical(device, Physical::new(device, size)?)?)
}

/// Importers keep the memory alive, so the owner need not wait for them.
#[apply(export)]
fn aclrtFreePhysical(handle: Pointer) -> Result {
    let mut runtime = runtime();
    let is_mapped = space().is_mapped(&runtime.physical(handle)?.memory);
    require!(!is_mapped, ACL_ERROR_RELATIVE_RESOURCE_NOT_CLEARED, "the memory is still mapped");
    runtime.physicals.remove(handle.addr()).map(drop)
}

#[apply(export)]
fn aclrtMapMem(
    address: Pointer,
    size: usize,
    offset: usize,
    handle: Pointer,
    flags: u64,
) -> Result {
    let (mut runtime, address) = (runtime(), address.addr());
    let &mut Handle { device, ref memory, .. } = runtime.physical(handle)?;
    let is_whole = offset == 0 && size == memory.size();
    require!(is_whole, INVALID, "a mapping must cover a whole handle, from offset 0");
    require!(address.is_multiple_of(HUGE_PAGE), INVALID, "{address:#x} does not start a page");
    require!(flags == 0, INVALID, "the flags are {flags}, not 0");

    let mut space = space();
    for other in space.mapped_beside(address) {
        let is_alike = other.is_imported() == memory.is_imported();
        require!(is_alike, INVALID, "one reservation cannot mix local and imported memory");
        let is_alike = other.device() == memory.device();
        require!(is_alike, INVALID, "one reservation cannot mix the memory of two devices");
    }
    space.map(address, memory.clone(), device)?;
    if device == memory.device() {
        space.grant(address, size, device, Access::Write)?;
    }
    Ok(())
}

#[apply(export)]
fn aclrtUnmapMem(address: Pointer) -> Result {
    runtime().context()?;
    Ok(space().release(address.addr(), Class::Mapped)?)
}

#[apply(export)]
fn aclrtMemSetAccess(
    address: Pointer,
    size: usize,
    grants: Array<aclrtMemAccessDesc>,
    count: usize,
) -> Result {
    runtime().context()?;
    require!(count > 0, INVALID, "no access is described");
    // SAFETY: the caller gave the count.
    unsafe { grants.read(count) }?.into_iter().try_for_each(|grant| {
        let access = match grant.flags {
            aclrtMemAccessFlags::ACL_RT_MEM_ACCESS_FLAGS_NONE => Access::None,
            aclrtMemAccessFlags::ACL_RT_MEM_ACCESS_FLAGS_READ => Access::Read,
            aclrtMemAccessFlags::ACL_RT_MEM_ACCESS_FLAGS_READWRITE => Access::Write,
            other => return Err(Failure::mistake(INVALID, format_args!("{other:?} is unknown"))),
        };
        Ok(space().grant(address.addr(), size, device_at(grant.location)?, access)?)
    })
}

fn export_once(handle: Pointer, flags: VmmExportFlags) -> Result<u64> {
    let mut runtime = runtime();
    let handle = runtime.physical(handle)?;
    require!(handle.export.is_none(), INVALID, "a handle can be exported only once");
    let export = Export::new(KIND, &handle.memory, 0, handle.memory.size())?;
    if flags.contains(VmmExportFlags::ACL_RT_VMM_EXPORT_FLAG_DISABLE_PID_VALIDATION) {
        export.allow(&[ANYONE])?;
    }
    Ok(handle.export.insert(export).key().0)
}

fn allow_key(key: u64, ids: &[i32]) -> Result {
    let runtime = runtime();
    runtime.context()?;
    let mut exports = runtime.physicals.0.values().filter_map(|handle| handle.export.as_ref());
    allow(exports.find(|export| export.key() == Key(key)), ids)
}

#[apply(export)]
fn aclrtMemExportToShareableHandle(
    handle: Pointer,
    kind: aclrtMemHandleType,
    flags: VmmExportFlags,
    key: Out<u64>,
) -> Result {
    require!(kind == aclrtMemHandleType::ACL_MEM_HANDLE_TYPE_NONE, INVALID, "{kind:?} is refused");
    key.set(export_once(handle, flags)?)
}

#[apply(export)]
fn aclrtMemSetPidToShareableHandle(key: u64, ids: Array<i32>, count: usize) -> Result {
    // SAFETY: the caller gave the count.
    allow_key(key, &unsafe { ids.read(count) }?)
}

#[apply(export)]
fn aclrtMemImportFromShareableHandle(key: u64, id: i32, handle: Out<Pointer>) -> Result {
    let memory = share::import(KIND, Key(key))?;
    handle.set_address(runtime().add_physical(physical(id)?, memory)?)
}

/// The size of a shareable handle. The key is its last 8 bytes, so that all must be passed on.
fn shareable_size(kind: ShareType) -> Result<usize> {
    match kind {
        ShareType::ACL_MEM_SHARE_HANDLE_TYPE_DEFAULT => Ok(size_of::<u64>()),
        ShareType::ACL_MEM_SHARE_HANDLE_TYPE_FABRIC => Ok(size_of::<aclrtMemFabricHandle>()),
        _ => Err(Failure::mistake(INVALID, format_args!("{kind:?} is unknown"))),
    }
}

/// # Safety
/// `shareable` points to a handle of this kind.
unsafe fn key_in(shareable: Pointer, kind: ShareType) -> Result<u64> {
    // SAFETY: the contract is the same.
    let bytes = unsafe { Array(shareable.cast()).read(shareable_size(kind)?) }?;
    Ok(u64::from_ne_bytes(*bytes.last_chunk().expect("every kind has room for a key")))
}

#[apply(export)]
fn aclrtMemExportToShareableHandleV2(
    handle: Pointer,
    flags: VmmExportFlags,
    kind: ShareType,
    shareable: Pointer,
) -> Result {
    let mut bytes = vec![0; shareable_size(kind)? - size_of::<u64>()];
    bytes.extend(export_once(handle, flags)?.to_ne_bytes());
    // SAFETY: the caller has room for a handle of this kind.
    unsafe { Array(shareable.cast()).write(&bytes) }
}

#[apply(export)]
fn aclrtMemSetPidToShareableHandleV2(
    shareable: Pointer,
    kind: ShareType,
    ids: Array<i32>,
    count: usize,
) -> Result {
    // SAFETY: the caller gave the kind and the count.
    unsafe { allow_key(key_in(shareable, kind)?, &ids.read(count)?) }
}

#[apply(export)]
fn aclrtMemImportFromShareableHandleV2(
    shareable: Pointer,
    kind: ShareType,
    flags: u64,
    handle: Out<Pointer>,
) -> Result {
    require!(flags == 0, INVALID, "the flags are {flags}, not 0");
    let mut runtime = runtime();
    // SAFETY: the caller gave the kind.
    let (device, key) = (runtime.device()?, unsafe { key_in(shareable, kind) }?);
    handle.set_address(runtime.add_physical(device, share::import(KIND, Key(key))?)?)
}

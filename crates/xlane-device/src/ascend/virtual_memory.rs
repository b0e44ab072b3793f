//! Virtual memory, on huge pages.

use std::ptr;

use acl_sys::*;
use xlane_core::{Importer, Result};

use super::error::call;
use super::{Ascend, address, pointer, sharing};
use crate::accelerator::driver::{Raw, VirtualDriver};

/// The flag for a reservation that huge pages will be mapped into.
const HUGE_PAGES: u64 = 1;

impl Ascend {
    fn physical_properties(&self) -> aclrtPhysicalMemProp {
        aclrtPhysicalMemProp {
            handleType: aclrtMemHandleType::ACL_MEM_HANDLE_TYPE_NONE,
            allocationType: aclrtMemAllocationType::ACL_MEM_ALLOCATION_TYPE_PINNED,
            memAttr: aclrtMemAttr::ACL_HBM_MEM_HUGE,
            location: self.memory_location(),
            reserve: 0,
        }
    }

    /// Enables access to the device at `location`, if it is another that this process can see.
    fn reach(&self, location: u64) -> Result<()> {
        if location != self.description.location {
            let runtime = &self.contexts.runtime;
            for peer in 0..runtime.count()? {
                if runtime.location(peer)? == location {
                    return sharing::enable_peer_access(self, peer);
                }
            }
        }
        Ok(())
    }
}

impl VirtualDriver for Ascend {
    fn granularity(&self) -> Result<u64> {
        let (_visit, mut kind, mut bytes) = (self.enter()?, self.physical_properties(), 0);
        let least = aclrtMemGranularityOptions::ACL_RT_MEM_ALLOC_GRANULARITY_MINIMUM;
        // SAFETY: both pointers outlive the call.
        unsafe { call!(self.acl, aclrtMemGetAllocationGranularity(&mut kind, least, &mut bytes)) }?;
        Ok(bytes as u64)
    }

    fn reserve(&self, size: u64) -> Result<u64> {
        let (_visit, mut start, anywhere) = (self.enter()?, ptr::null_mut(), ptr::null_mut());
        let size = size as usize;
        // SAFETY: `start` outlives the call.
        unsafe {
            call!(self.acl, aclrtReserveMemAddress(&mut start, size, 0, anywhere, HUGE_PAGES))
        }?;
        Ok(address(start))
    }

    fn alloc_physical(&self, size: u64) -> Result<Raw> {
        let (_visit, kind, mut handle) =
            (self.enter()?, self.physical_properties(), ptr::null_mut());
        // SAFETY: both pointers outlive the call.
        unsafe { call!(self.acl, aclrtMallocPhysical(&mut handle, size as usize, &kind, 0)) }?;
        Ok(Raw { handle: address(handle), companion: 0 })
    }

    unsafe fn map(&self, start: u64, size: u64, physical: Raw) -> Result<()> {
        let (_visit, physical) = (self.enter()?, pointer(physical.handle));
        // SAFETY: the caller vouches for the range and the memory.
        unsafe { call!(self.acl, aclrtMapMem(pointer(start), size as usize, 0, physical, 0)) }
    }

    unsafe fn grant_access(&self, start: u64, size: u64) -> Result<()> {
        let _visit = self.enter()?;
        let mut access = aclrtMemAccessDesc {
            flags: aclrtMemAccessFlags::ACL_RT_MEM_ACCESS_FLAGS_READWRITE,
            location: self.memory_location(),
            ..Default::default()
        };
        // SAFETY: the caller vouches for the mapping, and there is one description.
        unsafe { call!(self.acl, aclrtMemSetAccess(pointer(start), size as usize, &mut access, 1)) }
    }

    unsafe fn export_physical(&self, physical: Raw) -> Result<Vec<u8>> {
        let (_visit, handle, mut key) = (self.enter()?, pointer(physical.handle), 0);
        // No flag, so the whitelist applies.
        let (kind, flags) = (aclrtMemHandleType::ACL_MEM_HANDLE_TYPE_NONE, VmmExportFlags::empty());
        // SAFETY: the caller vouches for the memory, and `key` outlives the call.
        unsafe { call!(self.acl, aclrtMemExportToShareableHandle(handle, kind, flags, &mut key)) }?;
        Ok(key.to_le_bytes().into())
    }

    fn allow_physical(&self, key: &[u8], importers: &[Importer]) -> Result<()> {
        let key = u64::from_le_bytes(sharing::whole(key)?);
        let (mut ids, _visit) = (sharing::process_ids(importers)?, self.enter()?);
        // SAFETY: the list has the stated length.
        unsafe {
            call!(self.acl, aclrtMemSetPidToShareableHandle(key, ids.as_mut_ptr(), ids.len()))
        }
    }

    fn import_physical(&self, key: &[u8], location: u64) -> Result<Raw> {
        let key = u64::from_le_bytes(sharing::whole(key)?);
        self.reach(location)?;
        let (_visit, device, mut handle) = (self.enter()?, self.ordinal as i32, ptr::null_mut());
        // SAFETY: `handle` outlives the call.
        unsafe { call!(self.acl, aclrtMemImportFromShareableHandle(key, device, &mut handle)) }?;
        Ok(Raw { handle: address(handle), companion: 0 })
    }
}

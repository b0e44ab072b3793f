//! The calls that the layer above makes. Any that needs more than a few lines has its own module.

use std::ffi::CStr;
use std::ptr;

use acl_sys::*;
use xlane_core::{CopyRange, Importer, Priority, Result};

use super::error::call;
use super::{Ascend, address, copy, kernel, memory, pointer, sharing, stream};
use crate::accelerator::LaunchConfig;
use crate::accelerator::driver::{
    Description, Driver, ExportKey, HostCallback, Raw, Resource, Route, VirtualDriver,
};

impl Driver for Ascend {
    fn description(&self) -> &Description {
        &self.description
    }

    fn bind_thread(&self) -> Result<()> {
        self.contexts.bind_thread()
    }

    unsafe fn release(&self, resource: &Resource) -> Result<()> {
        let acl = self.acl;
        // SAFETY: the caller vouches that the resource is live, and that nothing needs it.
        unsafe {
            let _visit = match *resource {
                Resource::Event(raw) => stream::enter(self, raw)?,
                _ => self.enter()?,
            };
            match *resource {
                Resource::Stream(raw) => stream::destroy(self, raw),
                Resource::Event(raw) => call!(acl, aclrtDestroyEvent(pointer(raw.handle))),
                Resource::Memory { address } => call!(acl, aclrtFree(pointer(address))),
                Resource::Pinned { address } => call!(acl, aclrtFreeHost(pointer(address))),
                Resource::Registration { address } => {
                    call!(acl, aclrtHostUnregister(pointer(address)))
                }
                Resource::Export { ref key } | Resource::Import { ref key, .. } => {
                    sharing::close(self, key)
                }
                Resource::Reservation { address, .. } => {
                    call!(acl, aclrtReleaseMemAddress(pointer(address)))
                }
                Resource::Physical(raw) => call!(acl, aclrtFreePhysical(pointer(raw.handle))),
                Resource::Mapping { address, .. } => call!(acl, aclrtUnmapMem(pointer(address))),
                Resource::Module(raw) => kernel::unload(self, raw),
            }
        }
    }

    fn enable_peer_access(&self, peer: u32) -> Result<()> {
        sharing::enable_peer_access(self, peer)
    }

    fn alloc(&self, size: u64) -> Result<u64> {
        memory::alloc(self, size)
    }

    fn alloc_pinned(&self, size: u64) -> Result<u64> {
        memory::alloc_pinned(self, size)
    }

    unsafe fn register(&self, start: u64, size: u64, writable: bool) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { memory::register(self, start, size, writable) }
    }

    fn locate(&self, byte: u64) -> Result<Option<u32>> {
        memory::locate(self, byte)
    }

    unsafe fn copy(
        &self,
        stream: Option<Raw>,
        route: Route,
        pieces: &mut dyn Iterator<Item = CopyRange>,
    ) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { copy::copy(self, stream, route, pieces) }
    }

    unsafe fn fill(&self, stream: Raw, start: u64, len: u64, byte: u8) -> Result<()> {
        let _visit = stream::enter(self, stream)?;
        let (start, len, stream) = (pointer(start), len as usize, pointer(stream.handle));
        // SAFETY: the caller vouches for the stream and the range.
        unsafe { call!(self.acl, aclrtMemsetAsync(start, len, byte.into(), len, stream)) }
    }

    fn create_stream(&self, priority: Priority) -> Result<Raw> {
        stream::create(self, priority)
    }

    unsafe fn check_stream(&self, stream: Raw) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { stream::check(self, stream) }
    }

    unsafe fn abort_stream(&self, stream: Raw) -> Result<()> {
        let _visit = stream::enter(self, stream)?;
        // SAFETY: the caller vouches for the stream.
        unsafe { call!(self.acl, aclrtStreamAbort(pointer(stream.handle))) }
    }

    unsafe fn is_idle(&self, stream: Raw) -> Result<bool> {
        // SAFETY: the contract is the same.
        unsafe { stream::is_idle(self, stream) }
    }

    unsafe fn create_event(&self, stream: Raw) -> Result<Raw> {
        let (_visit, mut event) = (stream::enter(self, stream)?, ptr::null_mut());
        // SAFETY: `event` outlives the call.
        unsafe {
            call!(self.acl, aclrtCreateEventExWithFlag(&mut event, EventFlags::ACL_EVENT_SYNC))
        }?;
        Ok(Raw { handle: address(event), ..stream })
    }

    unsafe fn record_event(&self, stream: Raw, event: Raw) -> Result<()> {
        let _visit = stream::enter(self, stream)?;
        // SAFETY: the caller vouches for both.
        unsafe { call!(self.acl, aclrtRecordEvent(pointer(event.handle), pointer(stream.handle))) }
    }

    unsafe fn query_event(&self, event: Raw) -> Result<bool> {
        let _visit = stream::enter(self, event)?;
        let mut status = aclrtEventRecordedStatus::ACL_EVENT_RECORDED_STATUS_NOT_READY;
        // SAFETY: the caller vouches for the event, and `status` outlives the call.
        unsafe { call!(self.acl, aclrtQueryEventStatus(pointer(event.handle), &mut status)) }?;
        Ok(status == aclrtEventRecordedStatus::ACL_EVENT_RECORDED_STATUS_COMPLETE)
    }

    unsafe fn wait_for_event(&self, stream: Raw, event: Raw) -> Result<()> {
        let (_visit, event) = (stream::enter(self, stream)?, pointer(event.handle));
        // SAFETY: the caller vouches for both.
        unsafe { call!(self.acl, aclrtStreamWaitEvent(pointer(stream.handle), event)) }
    }

    unsafe fn call_host(&self, stream: Raw, callback: HostCallback, token: usize) -> Result<()> {
        let (_visit, token) = (stream::enter(self, stream)?, ptr::without_provenance_mut(token));
        // SAFETY: the caller vouches for the stream and the callback.
        unsafe {
            call!(self.acl, aclrtLaunchHostFunc(pointer(stream.handle), Some(callback), token))
        }
    }

    fn importer(&self) -> Result<Importer> {
        sharing::importer(self)
    }

    unsafe fn export(&self, start: u64, size: u64) -> Result<ExportKey> {
        // SAFETY: the contract is the same.
        Ok(ExportKey { key: unsafe { sharing::export(self, start, size) }?, offset: 0 })
    }

    fn allow(&self, key: &[u8], importers: &[Importer]) -> Result<()> {
        sharing::allow(self, key, importers)
    }

    fn import(&self, key: &[u8], location: u64) -> Result<u64> {
        sharing::import(self, key, location)
    }

    unsafe fn load_module(&self, image: &[u8]) -> Result<Raw> {
        // SAFETY: the contract is the same.
        unsafe { kernel::load(self, image) }
    }

    unsafe fn find_function(&self, module: Raw, name: &CStr) -> Result<Raw> {
        let (_visit, module, mut found) = (self.enter()?, pointer(module.handle), ptr::null_mut());
        // SAFETY: the caller vouches for the module, and the rest outlives the call.
        unsafe { call!(self.acl, aclrtBinaryGetFunction(module, name.as_ptr(), &mut found)) }?;
        Ok(Raw { handle: address(found), companion: 0 })
    }

    fn check_launch(&self, config: &LaunchConfig) -> Result<()> {
        kernel::check(self, config)
    }

    unsafe fn launch(
        &self,
        stream: Raw,
        function: Raw,
        config: &LaunchConfig,
        arguments: &[u8],
    ) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { kernel::launch(self, stream, function, config, arguments) }
    }

    fn virtual_memory(&self) -> Result<&dyn VirtualDriver> {
        Ok(self)
    }
}

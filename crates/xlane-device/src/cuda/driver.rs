//! One open GPU.
//!
//! Each call here has the context current and valid pointers for its results, and the terms of
//! [`Driver`] cover the rest. A `SAFETY` comment that says "as usual" means that.

use std::ffi::{CStr, c_void};
use std::{mem, process, ptr};

use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::sys::CUresult::CUDA_ERROR_NOT_READY;
use cudarc::driver::sys::{self, CUevent_flags, CUstream_flags};
use parking_lot::Mutex;
use xlane_core::{Capabilities, CopyRange, DeviceId, Importer, Priority, Result};

use super::context::Context;
use super::copy::Copier;
use super::kernel::{self, LaunchLimits};
use super::library::{Library, call};
use super::{BACKEND, memory};
use crate::DeviceInfo;
use crate::accelerator::LaunchConfig;
use crate::accelerator::driver::{
    Description, Driver, ExportKey, HostCallback, Raw, Resource, Route,
};

pub(super) struct Gpu {
    description: Description,
    copier: Copier,
    launch_limits: LaunchLimits,
    /// For synchronous copies. The driver's own would queue behind the default stream, and may
    /// return before the bytes have arrived.
    spare_streams: Mutex<Vec<Raw>>,
    context: Context,
}

fn raw<T>(handle: *mut T) -> Raw {
    Raw { handle: handle.expose_provenance() as u64, companion: 0 }
}

fn pointer<T>(address: u64) -> *mut T {
    ptr::with_exposed_provenance_mut(address as usize)
}

/// Enters the context of `$gpu` for one call, which is safe as usual.
macro_rules! call_on {
    ($gpu:expr, $($call:tt)*) => {{
        let _entered = $gpu.context.enter()?;
        // SAFETY: as usual.
        unsafe { call!($($call)*) }
    }};
}

impl Gpu {
    pub(super) fn open(ordinal: u32) -> Result<Self> {
        let (library, context) = (Library::get()?, Context::retain(ordinal)?);
        let copier = Copier::new(library, &context)?;
        let mut capabilities = Capabilities::EXPORT;
        capabilities.set(Capabilities::BATCHED_DEVICE_COPIES, copier.can_batch());
        let info = DeviceInfo {
            id: DeviceId::new(BACKEND.name, ordinal),
            name: context.name()?,
            memory: context.memory()?,
            capabilities,
            runtime: library.version.to_string(),
        };
        let description = Description { info, location: context.location()?, pin_alignment: 1 };
        let launch_limits = LaunchLimits::of(&context)?;
        Ok(Self { description, copier, launch_limits, spare_streams: Mutex::default(), context })
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        for stream in mem::take(self.spare_streams.get_mut()) {
            // SAFETY: the stream is idle, and nothing else has it.
            if let Err(error) = unsafe { self.release(&Resource::Stream(stream)) } {
                tracing::error!(%error, "cannot release a stream; it is leaked");
            }
        }
    }
}

impl Driver for Gpu {
    fn description(&self) -> &Description {
        &self.description
    }

    fn bind_thread(&self) -> Result<()> {
        self.context.bind_thread()
    }

    unsafe fn release(&self, resource: &Resource) -> Result<()> {
        let status = match *resource {
            Resource::Memory { address } => call_on!(self, cuMemFree_v2(address)),
            Resource::Pinned { address } => call_on!(self, cuMemFreeHost(pointer(address))),
            Resource::Registration { address } => {
                call_on!(self, cuMemHostUnregister(pointer(address)))
            }
            Resource::Import { address, .. } => call_on!(self, cuIpcCloseMemHandle(address)),
            Resource::Stream(stream) => call_on!(self, cuStreamDestroy_v2(pointer(stream.handle))),
            Resource::Event(event) => call_on!(self, cuEventDestroy_v2(pointer(event.handle))),
            Resource::Module(module) => call_on!(self, cuModuleUnload(pointer(module.handle))),
            // An export lasts as long as its allocation, and the rest are never made.
            Resource::Export { .. }
            | Resource::Reservation { .. }
            | Resource::Physical(_)
            | Resource::Mapping { .. } => return Ok(()),
        };
        // What belonged to a context that a fault has ended goes with the context.
        if status.is_fatal() { Ok(()) } else { status.check() }
    }

    fn enable_peer_access(&self, peer: u32) -> Result<()> {
        self.context.enable_access_to(&Context::retain(peer)?)
    }

    fn alloc(&self, size: u64) -> Result<u64> {
        let mut address = 0;
        call_on!(self, cuMemAlloc_v2(&mut address, size as usize)).check()?;
        Ok(address)
    }

    fn alloc_pinned(&self, size: u64) -> Result<u64> {
        let (mut start, flags) = (ptr::null_mut(), sys::CU_MEMHOSTALLOC_PORTABLE);
        call_on!(self, cuMemHostAlloc(&mut start, size as usize, flags)).check()?;
        Ok(raw(start).handle)
    }

    unsafe fn register(&self, address: u64, size: u64, writable: bool) -> Result<()> {
        let mut flags = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
        // A device that lacks the flag may still take read-only memory without it.
        if !writable
            && self.context.attribute(CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED)? != 0
        {
            flags |= sys::CU_MEMHOSTREGISTER_READ_ONLY;
        }
        call_on!(self, cuMemHostRegister_v2(pointer(address), size as usize, flags)).check()
    }

    fn locate(&self, address: u64) -> Result<Option<u32>> {
        memory::locate(&self.context.enter()?, address)
    }

    unsafe fn copy(
        &self,
        stream: Option<Raw>,
        route: Route,
        pieces: &mut dyn Iterator<Item = CopyRange>,
    ) -> Result<()> {
        let _entered = self.context.enter()?;
        if let Some(stream) = stream {
            // SAFETY: as usual.
            return unsafe { self.copier.enqueue(pointer(stream.handle), route, pieces) };
        }
        let spare = self.spare_streams.lock().pop();
        let stream = spare.map_or_else(|| self.create_stream(Priority::Urgent), Ok)?;
        // SAFETY: as usual. Even after a failure, this waits for the pieces that were enqueued.
        let copied = unsafe {
            let enqueued = self.copier.enqueue(pointer(stream.handle), route, pieces);
            enqueued.and(call!(cuStreamSynchronize(pointer(stream.handle))).check())
        };
        self.spare_streams.lock().push(stream);
        copied
    }

    unsafe fn fill(&self, stream: Raw, address: u64, len: u64, byte: u8) -> Result<()> {
        call_on!(self, cuMemsetD8Async(address, byte, len as usize, pointer(stream.handle))).check()
    }

    fn create_stream(&self, priority: Priority) -> Result<Raw> {
        let (mut stream, mut least, mut greatest) = (ptr::null_mut(), 0, 0);
        call_on!(self, cuCtxGetStreamPriorityRange(&mut least, &mut greatest)).check()?;
        let priority = if priority == Priority::Urgent { greatest } else { least };
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        call_on!(self, cuStreamCreateWithPriority(&mut stream, flags, priority)).check()?;
        Ok(raw(stream))
    }

    unsafe fn check_stream(&self, stream: Raw) -> Result<()> {
        let status = call_on!(self, cuStreamQuery(pointer(stream.handle)));
        status.check_unless(CUDA_ERROR_NOT_READY).map(drop)
    }

    /// CUDA cannot take work back.
    unsafe fn abort_stream(&self, _: Raw) -> Result<()> {
        Ok(())
    }

    unsafe fn is_idle(&self, stream: Raw) -> Result<bool> {
        // A stream names its own context, and one that a fault has ended might not be entered.
        let _entered = self.context.enter();
        // SAFETY: the stream is live.
        let status = unsafe { call!(cuStreamQuery(pointer(stream.handle))) };
        Ok(status.is_fatal() || status.check_unless(CUDA_ERROR_NOT_READY)?)
    }

    unsafe fn create_event(&self, _: Raw) -> Result<Raw> {
        let (mut event, flags) = (ptr::null_mut(), CUevent_flags::CU_EVENT_DISABLE_TIMING as u32);
        call_on!(self, cuEventCreate(&mut event, flags)).check()?;
        Ok(raw(event))
    }

    unsafe fn record_event(&self, stream: Raw, event: Raw) -> Result<()> {
        call_on!(self, cuEventRecord(pointer(event.handle), pointer(stream.handle))).check()
    }

    unsafe fn query_event(&self, event: Raw) -> Result<bool> {
        call_on!(self, cuEventQuery(pointer(event.handle))).check_unless(CUDA_ERROR_NOT_READY)
    }

    unsafe fn wait_for_event(&self, stream: Raw, event: Raw) -> Result<()> {
        call_on!(self, cuStreamWaitEvent(pointer(stream.handle), pointer(event.handle), 0)).check()
    }

    unsafe fn call_host(&self, stream: Raw, callback: HostCallback, token: usize) -> Result<()> {
        let token = ptr::without_provenance_mut::<c_void>(token);
        call_on!(self, cuLaunchHostFunc(pointer(stream.handle), Some(callback), token)).check()
    }

    fn importer(&self) -> Result<Importer> {
        Ok(Importer(process::id().into()))
    }

    unsafe fn export(&self, address: u64, size: u64) -> Result<ExportKey> {
        memory::export(&self.context.enter()?, address, size)
    }

    /// CUDA has no whitelist: whoever holds the key can import.
    fn allow(&self, _: &[u8], _: &[Importer]) -> Result<()> {
        Ok(())
    }

    fn import(&self, key: &[u8], _: u64) -> Result<u64> {
        memory::import(&self.context.enter()?, key)
    }

    unsafe fn load_module(&self, image: &[u8]) -> Result<Raw> {
        kernel::load(&self.context.enter()?, image).map(raw)
    }

    unsafe fn find_function(&self, module: Raw, name: &CStr) -> Result<Raw> {
        let (mut function, module) = (ptr::null_mut(), pointer(module.handle));
        call_on!(self, cuModuleGetFunction(&mut function, module, name.as_ptr())).check()?;
        Ok(raw(function))
    }

    fn check_launch(&self, config: &LaunchConfig) -> Result<()> {
        self.launch_limits.check(config)
    }

    unsafe fn launch(
        &self,
        stream: Raw,
        function: Raw,
        config: &LaunchConfig,
        arguments: &[u8],
    ) -> Result<()> {
        let _entered = self.context.enter()?;
        // SAFETY: as usual.
        unsafe {
            kernel::launch(pointer(stream.handle), pointer(function.handle), config, arguments)
        }
    }
}

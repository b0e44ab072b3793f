//! A device's primary context, which is the one that PyTorch uses too.

use std::ffi::CStr;
use std::ptr;

use cudarc::driver::sys::CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
use cudarc::driver::sys::{CUcontext, CUdevice, CUdevice_attribute, CUstreamCaptureMode, CUuuid};
use xlane_core::{Error, ErrorKind, Result};

use super::library::{Library, call};

/// One reference to a primary context. That it exists shows that the driver is loaded.
pub(super) struct Context {
    device: CUdevice,
    raw: CUcontext,
}

// SAFETY: any thread may use a context, and several at once.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

/// Puts a thread back as it was before [`Context::enter`].
pub(super) struct Entered {
    capture_mode: Option<CUstreamCaptureMode>,
}

pub(super) fn device_count() -> Result<u32> {
    Library::get()?;
    let mut count = 0;
    // SAFETY: the driver is loaded, and the pointer is valid.
    unsafe { call!(cuDeviceGetCount(&mut count)) }.check_start()?;
    if count <= 0 {
        let message = "the driver finds no GPU; see `nvidia-smi` and CUDA_VISIBLE_DEVICES";
        return Err(Error::new(ErrorKind::NotFound, message));
    }
    Ok(count as u32)
}

impl Context {
    pub(super) fn retain(ordinal: u32) -> Result<Self> {
        let last = device_count()? - 1;
        if ordinal > last {
            let message = format_args!(
                "the last GPU is cuda:{last}; see `nvidia-smi` and CUDA_VISIBLE_DEVICES"
            );
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        let (mut device, mut raw) = (0, ptr::null_mut());
        // SAFETY: the driver is loaded, and the pointers are valid.
        unsafe {
            call!(cuDeviceGet(&mut device, ordinal as i32)).check()?;
            call!(cuDevicePrimaryCtxRetain(&mut raw, device)).check()?;
        }
        Ok(Self { device, raw })
    }

    /// Makes the context current until the result is dropped, on this thread.
    ///
    /// It also relaxes the thread's capture mode. Otherwise an allocation or a query here would
    /// fail, and spoil the graph, whenever another thread is capturing one.
    pub(super) fn enter(&self) -> Result<Entered> {
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the context is retained, and the pointer is valid.
        unsafe {
            call!(cuCtxPushCurrent_v2(self.raw)).check()?;
            let mut entered = Entered { capture_mode: None };
            call!(cuThreadExchangeStreamCaptureMode(&mut mode)).check()?;
            entered.capture_mode = Some(mode);
            Ok(entered)
        }
    }

    pub(super) fn bind_thread(&self) -> Result<()> {
        // SAFETY: the context is retained.
        unsafe { call!(cuCtxSetCurrent(self.raw)) }.check()
    }

    /// Access is never disabled, since other users of the primary context may have come to need it.
    pub(super) fn enable_access_to(&self, peer: &Self) -> Result<()> {
        let _entered = self.enter()?;
        // SAFETY: both contexts are retained.
        let status = unsafe { call!(cuCtxEnablePeerAccess(peer.raw, 0)) };
        status.check_unless(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED).map(drop)
    }

    pub(super) fn attribute(&self, attribute: CUdevice_attribute) -> Result<u32> {
        let mut value = 0;
        // SAFETY: the pointer is valid.
        unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, self.device)) }.check()?;
        Ok(value as u32)
    }

    pub(super) fn name(&self) -> Result<String> {
        let mut name = [0_u8; 256];
        // SAFETY: the buffer is longer than is stated.
        unsafe { call!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, self.device)) }.check()?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
    }

    pub(super) fn memory(&self) -> Result<u64> {
        let mut bytes = 0;
        // SAFETY: the pointer is valid.
        unsafe { call!(cuDeviceTotalMem_v2(&mut bytes, self.device)) }.check()?;
        Ok(bytes as u64)
    }

    /// The device's UUID, folded in half. Each MIG instance has its own.
    pub(super) fn location(&self) -> Result<u64> {
        let mut uuid = CUuuid { bytes: [0; 16] };
        // SAFETY: the pointer is valid.
        unsafe { call!(cuDeviceGetUuid_v2(&mut uuid, self.device)) }.check()?;
        let uuid = u128::from_le_bytes(uuid.bytes.map(|byte| byte.to_le_bytes()[0]));
        Ok((uuid >> 64) as u64 ^ uuid as u64)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this gives up the one reference that was taken.
        if let Err(error) = unsafe { call!(cuDevicePrimaryCtxRelease_v2(self.device)) }.check() {
            tracing::error!(%error, "cannot release a context; it is leaked");
        }
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: these undo what `enter` did, and the pointers are valid.
        let (restored, popped) = unsafe {
            let mode = self.capture_mode.as_mut();
            let restored = mode.map(|mode| call!(cuThreadExchangeStreamCaptureMode(mode)).check());
            (restored, call!(cuCtxPopCurrent_v2(&mut ptr::null_mut())).check())
        };
        if let Err(error) = popped.and(restored.transpose()) {
            tracing::error!(%error, "cannot restore a thread's context");
        }
    }
}

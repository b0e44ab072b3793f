//! The yardstick: one blocking copy by the device's own driver, with nothing of xlane between.

use std::ffi::c_void;

use acl_sys::{Acl, aclrtMemcpyKind as Kind};
use xlane_core::{Device, DeviceId, Memory};

use crate::Result;

pub(crate) enum Plain {
    Host,
    Ascend(Box<Acl>),
    #[cfg(feature = "cuda")]
    Cuda,
}

impl Plain {
    /// Makes `device` current on this thread, which is the one to copy on.
    pub(crate) fn bind(device: &dyn Device) -> Result<Self> {
        device.bind_thread()?;
        match device.id().backend {
            "host" => Ok(Self::Host),
            "ascend" => Ok(Self::Ascend(Acl::load()?.into())),
            #[cfg(feature = "cuda")]
            "cuda" => Ok(Self::Cuda),
            other => Err(format!("no plain copy is known for {other}").into()),
        }
    }

    /// Copies all of `src` to `dst`. Both are the benchmark's own, and nothing else is using them.
    pub(crate) fn copy(&self, src: &dyn Memory, dst: &dyn Memory) -> Result<()> {
        assert!(src.size() == dst.size() && src.address() != dst.address());
        let (from, to) = (src.address() as *const c_void, dst.address() as *mut c_void);
        let len = src.size() as usize;
        match self {
            // SAFETY: they are two allocations of `len` bytes, and on this device both are the host's.
            Self::Host => unsafe { to.copy_from_nonoverlapping(from, len) },
            Self::Ascend(acl) => {
                let kind = match (src.device(), dst.device()) {
                    (DeviceId::HOST, _) => Kind::ACL_MEMCPY_HOST_TO_DEVICE,
                    (_, DeviceId::HOST) => Kind::ACL_MEMCPY_DEVICE_TO_HOST,
                    _ => Kind::ACL_MEMCPY_DEVICE_TO_DEVICE,
                };
                // SAFETY: they are two allocations of `len` bytes, and live where `kind` says.
                let code = unsafe { acl.aclrtMemcpy(to, len, from, len, kind) };
                if code != acl_sys::ACL_SUCCESS {
                    return Err(format!("aclrtMemcpy failed with {code}").into());
                }
            }
            #[cfg(feature = "cuda")]
            // SAFETY: they are two allocations of `len` bytes. `cuMemcpy` may return before the
            // device has finished, so this waits.
            Self::Cuda => unsafe {
                cudarc::driver::sys::cuMemcpy(dst.address(), src.address(), len).result()?;
                cudarc::driver::sys::cuCtxSynchronize().result()?;
            },
        }
        Ok(())
    }
}

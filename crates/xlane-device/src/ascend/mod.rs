//! The Ascend back end, over ACL. It has been tested on a stand-in, and has never run on an NPU.
//!
//! It shares a process with other users of ACL, such as torch_npu. It holds one count on the
//! runtime and one on the device, works only in contexts of its own, and after each call gives the
//! thread back the context that it had.

mod context;
mod copy;
mod driver;
mod error;
mod exit;
pub mod hixl;
mod kernel;
mod memory;
mod runtime;
mod sharing;
mod stream;
mod virtual_memory;

use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::atomic::AtomicBool;

use acl_sys::{Acl, aclrtMemAttr, aclrtMemLocation, aclrtMemLocationType};
use context::{Context, Contexts, Visit};
use error::{call, log};
use runtime::Runtime;
use xlane_core::{Capabilities, DeviceId, Result};

use crate::DeviceInfo;
use crate::accelerator::driver::{Backend, Description};

pub(crate) const BACKEND: Backend = Backend {
    name: "ascend",
    count: || Runtime::start()?.count(),
    open: |ordinal| Ok(Box::new(Ascend::open(ordinal)?)),
};

struct Ascend {
    acl: &'static Acl,
    ordinal: u32,
    description: Description,
    /// Cleared once the device has refused a batch as unsupported.
    has_batches: AtomicBool,
    /// The context for all that belongs to no stream.
    home: Context,
    contexts: Contexts,
}

impl Ascend {
    fn open(ordinal: u32) -> Result<Self> {
        let runtime = Runtime::start()?;
        runtime.check_present(ordinal)?;
        let (acl, location) = (runtime.acl, runtime.location(ordinal)?);
        let info = DeviceInfo {
            id: DeviceId::new(BACKEND.name, ordinal),
            name: "Ascend".into(),
            memory: 0,
            capabilities: Capabilities::EXPORT | Capabilities::ABORT | Capabilities::VIRTUAL_MEMORY,
            runtime: runtime.version(),
        };
        let description = Description { info, location, pin_alignment: memory::PIN_ALIGNMENT };
        let contexts = Contexts::open(runtime, ordinal)?;
        let (home, has_batches) = (contexts.create()?, AtomicBool::new(true));
        let mut device = Self { acl, ordinal, description, has_batches, home, contexts };
        device.describe()?;
        Ok(device)
    }

    /// Fills in what can be asked only in a context.
    fn describe(&mut self) -> Result<()> {
        let (_visit, mut free, mut total) = (self.contexts.enter(self.home)?, 0, 0);
        // SAFETY: both numbers outlive the call.
        unsafe {
            call!(self.acl, aclrtGetMemInfo(aclrtMemAttr::ACL_HBM_MEM, &mut free, &mut total))
        }?;
        self.description.info.memory = total as u64;
        // SAFETY: the result is null or a C string, which is copied at once.
        if let Some(name) = unsafe { owned_text(self.acl.aclrtGetSocName()) } {
            self.description.info.name = name;
        }
        Ok(())
    }

    /// Makes the home context current for a while.
    fn enter(&self) -> Result<Visit<'_>> {
        self.contexts.enter(self.home)
    }

    fn memory_location(&self) -> aclrtMemLocation {
        let r#type = aclrtMemLocationType::ACL_MEM_LOCATION_TYPE_DEVICE;
        aclrtMemLocation { id: self.ordinal, r#type }
    }
}

impl Drop for Ascend {
    fn drop(&mut self) {
        // SAFETY: a driver is dropped only after all that was made from it has been released.
        log(unsafe { self.contexts.destroy(self.home) });
    }
}

fn pointer(address: u64) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address as usize)
}

fn address(pointer: *mut c_void) -> u64 {
    pointer.expose_provenance() as u64
}

/// # Safety
/// `text` is null or a C string.
unsafe fn owned_text(text: *const c_char) -> Option<String> {
    // SAFETY: the caller vouches for a pointer that is not null.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into())
}

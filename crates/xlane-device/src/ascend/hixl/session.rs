//! Ownership of one of HIXL's servers or clients, and of the memory that is registered with it.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_void};
use std::sync::Arc;
use std::{mem, ptr};

use acl_sys::hixl::MemHandle;
use xlane_core::{Memory, Result};

use super::contact::Serial;
use super::{Npu, call, describe};
use crate::ascend::error::log;
use crate::ascend::{address, pointer};

#[derive(Clone, Copy)]
pub(super) enum Role {
    Server,
    Client,
}

/// Dropping it unregisters its memory, and then destroys it.
pub(super) struct Session {
    npu: Npu,
    role: Role,
    handle: u64,
    registered: BTreeMap<Serial, (u64, Arc<dyn Memory>)>,
}

impl Session {
    /// # Safety
    /// `handle` is fresh from HIXL, on this NPU and in this role, and has no other owner.
    pub(super) unsafe fn new(npu: &Npu, role: Role, handle: *mut c_void) -> Self {
        Self { npu: npu.clone(), role, handle: address(handle), registered: BTreeMap::new() }
    }

    pub(super) fn handle(&self) -> *mut c_void {
        pointer(self.handle)
    }

    pub(super) fn has(&self, serial: Serial) -> bool {
        self.registered.contains_key(&serial)
    }

    pub(super) fn register(
        &mut self,
        serial: Serial,
        tag: &CStr,
        memory: &Arc<dyn Memory>,
    ) -> Result<()> {
        let (npu, owner, tag, range) =
            (&self.npu, self.handle(), tag.as_ptr(), describe(&**memory));
        let mut handle: MemHandle = ptr::null_mut();
        // SAFETY: the arguments outlive the call, and the memory is kept until it is unregistered.
        unsafe {
            match self.role {
                Role::Server => call!(npu, HixlCSServerRegMem(owner, tag, &range, &mut handle)),
                Role::Client => call!(npu, HixlCSClientRegMem(owner, tag, &range, &mut handle)),
            }
        }?;
        self.registered.insert(serial, (address(handle), memory.clone()));
        Ok(())
    }

    /// No batch of this process may be using the memory. If HIXL refuses, it is never freed.
    pub(super) fn unregister(&mut self, serial: Serial) {
        let Some((handle, memory)) = self.registered.remove(&serial) else { return };
        let (npu, owner, handle) = (&self.npu, self.handle(), pointer(handle));
        // SAFETY: both handles are live, and the second is not used again.
        let undone = unsafe {
            match self.role {
                Role::Server => call!(npu, HixlCSServerUnregMem(owner, handle)),
                Role::Client => call!(npu, HixlCSClientUnregMem(owner, handle)),
            }
        };
        log(undone.inspect_err(|_| mem::forget(memory)));
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        while let Some(&serial) = self.registered.keys().next() {
            self.unregister(serial);
        }
        // SAFETY: the handle is live, has no memory left, and is not used again.
        log(unsafe {
            match self.role {
                Role::Server => call!(self.npu, HixlCSServerDestroy(self.handle())),
                Role::Client => call!(self.npu, HixlCSClientDestroy(self.handle())),
            }
        });
    }
}

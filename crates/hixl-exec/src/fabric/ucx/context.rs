//! A UCX context, and the memory that is registered with it.

use std::borrow::Cow;
use std::ffi::{CStr, c_void};
use std::sync::Arc;
use std::{ptr, slice};

use xlane_core::Result;

use super::library::{self, OLDEST};
use super::settings;
use super::sys::*;
use crate::fabric::Registration;

pub(super) struct Context {
    pub(super) api: &'static Api,
    pub(super) raw: *mut ucp_context,
}

// SAFETY: UCX was built for threads, and is told that they share the context.
unsafe impl Send for Context {}
// SAFETY: as for `Send`.
unsafe impl Sync for Context {}

impl Context {
    pub(super) fn new() -> Result<Arc<Self>> {
        let api = library::load()?;
        let (mut config, mut raw) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: with no prefix and no file, it reads the environment.
        let read = unsafe { (api.ucp_config_read)(ptr::null(), ptr::null(), &mut config) };
        api.check("read its settings", read)?;
        let set = |(name, value): (&CStr, &CStr)| {
            // SAFETY: `config` is live, and the strings are copied. An unknown name is harmless.
            unsafe { (api.ucp_config_modify)(config, name.as_ptr(), value.as_ptr()) };
        };
        settings::defaults(api.version()).for_each(set);

        let params = ucp_params_t {
            field_mask: UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
            features: UCP_FEATURE_RMA | UCP_FEATURE_AM | UCP_FEATURE_WAKEUP,
            mt_workers_shared: 1,
            ..Default::default()
        };
        // SAFETY: the fields that the mask names are set, and the context copies `config`.
        let started = unsafe {
            let started = (api.ucp_init_version)(OLDEST.0, OLDEST.1, &params, config, &mut raw);
            (api.ucp_config_release)(config);
            started
        };
        api.check("start with these UCX_TLS and UCX_NET_DEVICES", started)?;
        Ok(Arc::new(Self { api, raw }))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: each worker and mapping holds the context, so none is left.
        unsafe { (self.api.ucp_cleanup)(self.raw) };
    }
}

/// Host memory that peers can get from, and that gets can land in. No peer can put to it.
pub(super) struct Mapping {
    context: Arc<Context>,
    pub(super) raw: *mut ucp_mem,
    key: Box<[u8]>,
}

// SAFETY: a memory handle belongs to its context, which threads share.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// # Safety
    ///
    /// The `size` bytes at `address` are writable, and outlive the mapping.
    pub(super) unsafe fn new(context: &Arc<Context>, address: u64, size: u64) -> Result<Self> {
        let params = ucp_mem_map_params_t {
            field_mask: UCP_MEM_MAP_PARAM_FIELD_ADDRESS
                | UCP_MEM_MAP_PARAM_FIELD_LENGTH
                | UCP_MEM_MAP_PARAM_FIELD_PROT
                | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
            address: pointer(address),
            length: size as usize,
            prot: UCP_MEM_MAP_PROT_LOCAL_READ
                | UCP_MEM_MAP_PROT_LOCAL_WRITE
                | UCP_MEM_MAP_PROT_REMOTE_READ,
            memory_type: UCS_MEMORY_TYPE_HOST,
            ..Default::default()
        };
        let (api, mut raw) = (context.api, ptr::null_mut());
        // SAFETY: the fields that the mask names are set, and the caller answers for the memory.
        let mapped = unsafe { (api.ucp_mem_map)(context.raw, &params, &mut raw) };
        api.check(&format!("register {size} bytes; see `ulimit -l`"), mapped)?;
        let mut mapping = Self { context: context.clone(), raw, key: Box::default() };

        let (mut key, mut len) = (ptr::null_mut(), 0);
        // SAFETY: the handle is live, and the `len` bytes of the key are copied before its release.
        unsafe {
            api.check("pack a key", (api.ucp_rkey_pack)(context.raw, raw, &mut key, &mut len))?;
            mapping.key = slice::from_raw_parts(key.cast(), len).into();
            (api.ucp_rkey_buffer_release)(key);
        }
        Ok(mapping)
    }
}

impl Registration for Mapping {
    fn key(&self) -> Cow<'_, [u8]> {
        Cow::Borrowed(&self.key)
    }

    fn keeps_memory(&self) -> bool {
        false
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: a registration is dropped only once no get uses it.
        unsafe { (self.context.api.ucp_mem_unmap)(self.context.raw, self.raw) };
    }
}

/// A region's provenance was exposed when it was registered.
pub(super) fn pointer(address: u64) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address as usize)
}

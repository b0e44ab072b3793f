//! A datatype that UCX has to copy into its own buffer. It would send any other straight from the
//! region, and if such a send fails on TCP, it completes the request twice and may abort.

use std::ffi::c_void;
use std::ptr::{self, NonNull};

use xlane_core::Result;
use xlane_device::host::{View, ViewMut, gather};

use super::sys::*;

/// What a buffer of this datatype points to. The views last only as long as the request.
pub(super) type Parts = Vec<View<'static>>;

pub(super) struct Gather {
    api: &'static Api,
    pub(super) datatype: u64,
}

impl Gather {
    pub(super) fn new(api: &'static Api) -> Result<Self> {
        let ops = ucp_generic_dt_ops_t {
            start_pack: Some(start),
            packed_size: Some(size),
            pack: Some(pack),
            finish: Some(finish),
            ..Default::default()
        };
        let mut datatype = 0;
        // SAFETY: UCX copies `ops`, and nothing is ever received as this datatype.
        let made = unsafe { (api.ucp_dt_create_generic)(&ops, ptr::null_mut(), &mut datatype) };
        api.check("make a datatype", made).map(|()| Self { api, datatype })
    }
}

impl Drop for Gather {
    fn drop(&mut self) {
        // SAFETY: it is dropped after the worker that used it.
        unsafe { (self.api.ucp_dt_destroy)(self.datatype) };
    }
}

extern "C" fn start(_: *mut c_void, parts: *const c_void, _: usize) -> *mut c_void {
    parts.cast_mut()
}

unsafe extern "C" fn size(parts: *mut c_void) -> usize {
    // SAFETY: the sender keeps the parts until its request has ended.
    unsafe { &*parts.cast::<Parts>() }.iter().map(|part| part.len() as usize).sum()
}

unsafe extern "C" fn pack(parts: *mut c_void, skip: usize, out: *mut c_void, room: usize) -> usize {
    let Some(out) = NonNull::new(out.cast()) else { return 0 };
    // SAFETY: as in `size`; and UCX lends `room` bytes at `out`.
    unsafe {
        gather(&*parts.cast::<Parts>(), skip as u64, ViewMut::new(View::new(out, room))) as usize
    }
}

extern "C" fn finish(_: *mut c_void) {}

//! Endpoints, and the active messages that come through them.

use std::ffi::c_void;
use std::{ptr, slice};

use xlane_core::Result;

use super::parcels::GREETING;
use super::sys::*;
use super::worker::Worker;

pub(super) trait Inbox {
    /// `sender` is there if it asked for a reply, and is valid only during the call.
    fn receive(&self, kind: u32, sender: Option<*mut ucp_ep>, header: &[u8], body: &[u8]);
}

unsafe extern "C" fn on_message<const KIND: u32, T: Inbox>(
    inbox: *mut c_void,
    header: *const c_void,
    header_len: usize,
    body: *mut c_void,
    body_len: usize,
    more: *const ucp_am_recv_param_t,
) -> ucs_status_t {
    // SAFETY: `listen` gave the inbox. The rest is UCX's, and valid during the call; but a message
    // that was not sent eagerly has no body yet.
    unsafe {
        let bytes = |at: *const c_void, len| match len {
            0 => &[],
            _ => slice::from_raw_parts(at.cast(), len),
        };
        let has = |flag| (*more).recv_attr & flag != 0;
        if !has(UCP_AM_RECV_ATTR_FLAG_RNDV) {
            let sender = has(UCP_AM_RECV_ATTR_FIELD_REPLY_EP).then(|| (*more).reply_ep);
            (*inbox.cast::<T>()).receive(
                KIND,
                sender,
                bytes(header, header_len),
                bytes(body, body_len),
            );
        }
    }
    UCS_OK
}

impl Worker {
    /// Has `inbox` given the active messages of one `KIND`, while the worker is driven.
    ///
    /// # Safety
    ///
    /// `inbox` stays where it is for as long as the worker lives.
    pub(super) unsafe fn listen<const KIND: u32, T: Inbox>(&self, inbox: &T) -> Result<()> {
        let params = ucp_am_handler_param_t {
            field_mask: UCP_AM_HANDLER_PARAM_FIELD_ID
                | UCP_AM_HANDLER_PARAM_FIELD_FLAGS
                | UCP_AM_HANDLER_PARAM_FIELD_CB
                | UCP_AM_HANDLER_PARAM_FIELD_ARG,
            id: KIND,
            flags: UCP_AM_FLAG_WHOLE_MSG,
            cb: Some(on_message::<KIND, T>),
            arg: ptr::from_ref(inbox).cast_mut().cast(),
        };
        // SAFETY: the fields that the mask names are set, and the caller answers for `arg`.
        let set = unsafe { (self.api().ucp_worker_set_am_recv_handler)(self.raw, &params) };
        self.api().check("take messages", set)
    }
}

impl Api {
    /// Makes an endpoint that can be forced closed, and that tells `handler` if it fails.
    ///
    /// # Safety
    ///
    /// This thread has `worker` to itself, and `handler` stays valid for as long as that lives.
    /// `address` is what a worker gave as its own: UCX trusts it to be well formed.
    pub(super) unsafe fn connect(
        &self,
        worker: *mut ucp_worker,
        address: &[u8],
        err_handler: ucp_err_handler_t,
    ) -> Result<*mut ucp_ep> {
        let params = ucp_ep_params_t {
            field_mask: UCP_EP_PARAM_FIELD_REMOTE_ADDRESS
                | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE
                | UCP_EP_PARAM_FIELD_ERR_HANDLER,
            address: address.as_ptr().cast(),
            err_mode: UCP_ERR_HANDLING_MODE_PEER,
            err_handler,
            ..Default::default()
        };
        let mut endpoint = ptr::null_mut();
        // SAFETY: the fields that the mask names are set, and the caller answers for the rest.
        let made = unsafe { (self.ucp_ep_create)(worker, &params, &mut endpoint) };
        self.check("reach the peer", made).map(|()| endpoint)
    }

    /// Sends an empty greeting now, or gives nothing if the connection is still being made.
    ///
    /// # Safety
    ///
    /// `endpoint` is live, and this thread has its worker to itself.
    pub(super) unsafe fn greet(&self, endpoint: *mut ucp_ep) -> Option<ucs_status_t> {
        let op_attr_mask = UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL;
        let params = ucp_request_param_t { op_attr_mask, ..Default::default() };
        let send = self.ucp_am_send_nbx;
        // SAFETY: the caller answers for the endpoint, and the flag means that no request is left.
        let sent = unsafe { send(endpoint, GREETING, ptr::null(), 0, ptr::null(), 0, &params) };
        status_of(sent).filter(|&status| status != UCS_ERR_NO_RESOURCE)
    }
}

//! The part of UCX's C interface that is used, as it is in 1.13. Later versions only add fields at
//! the end of a struct, and read none that its mask does not name.

#![expect(
    non_camel_case_types,
    clippy::upper_case_acronyms,
    reason = "everything keeps its C name"
)]

use std::ffi::{c_char, c_int, c_uint, c_void};

use super::declare::{constants, functions, opaque, structs};

pub(super) type ucs_status_t = i8;
/// Null if the call has completed, a negative status if it has failed, and otherwise a request.
pub(super) type ucs_status_ptr_t = *mut c_void;
pub(super) type ucp_err_handler_cb_t = unsafe extern "C" fn(*mut c_void, *mut ucp_ep, ucs_status_t);
/// Takes the handler's argument, a header and its length, a body and its length, and more.
pub(super) type ucp_am_recv_callback_t = unsafe extern "C" fn(
    *mut c_void,
    *const c_void,
    usize,
    *mut c_void,
    usize,
    *const ucp_am_recv_param_t,
) -> ucs_status_t;
/// Takes a file, line, function, level, component, format and `va_list`. On x86-64 and on aarch64,
/// the last is passed as a pointer.
pub(super) type ucs_log_func_t = unsafe extern "C" fn(
    *const c_char,
    c_uint,
    *const c_char,
    c_uint,
    *const ucs_log_component_config,
    *const c_char,
    *mut va_list,
) -> c_uint;

opaque! {
    ucp_address, ucp_config, ucp_context, ucp_ep, ucp_mem, ucp_rkey, ucp_worker,
    ucs_log_component_config,
}

pub(super) enum FILE {}
pub(super) enum va_list {}

/// How a call ended, unless it has given a request.
pub(super) fn status_of(result: ucs_status_ptr_t) -> Option<ucs_status_t> {
    ucs_status_t::try_from(result as isize).ok().filter(|it| (UCS_ERR_LAST..=UCS_OK).contains(it))
}

// From the C library.
unsafe extern "C" {
    pub(super) fn vsnprintf(
        out: *mut c_char,
        room: usize,
        format: *const c_char,
        list: *mut va_list,
    ) -> c_int;
    pub(super) fn fmemopen(buffer: *mut c_void, len: usize, mode: *const c_char) -> *mut FILE;
    pub(super) fn fclose(file: *mut FILE) -> c_int;
}

constants! {
    UCS_OK: ucs_status_t = 0;
    UCS_INPROGRESS: ucs_status_t = 1;
    UCS_ERR_NO_RESOURCE: ucs_status_t = -2;
    UCS_ERR_NO_MEMORY: ucs_status_t = -4;
    UCS_ERR_UNREACHABLE: ucs_status_t = -6;
    UCS_ERR_MESSAGE_TRUNCATED: ucs_status_t = -9;
    UCS_ERR_BUSY: ucs_status_t = -15;
    UCS_ERR_LAST: ucs_status_t = -100;
    UCS_LOG_LEVEL_ERROR: c_uint = 1;
    UCS_LOG_FUNC_RC_STOP: c_uint = 0;
    UCS_THREAD_MODE_SERIALIZED: c_uint = 1;
    UCS_THREAD_MODE_MULTI: c_uint = 2;
    UCS_MEMORY_TYPE_HOST: c_uint = 0;
    UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL: u64 = 1;
    UCP_PARAM_FIELD_FEATURES: u64 = 1;
    UCP_PARAM_FIELD_MT_WORKERS_SHARED: u64 = 1 << 5;
    UCP_FEATURE_RMA: u64 = 1 << 1;
    UCP_FEATURE_WAKEUP: u64 = 1 << 4;
    UCP_FEATURE_AM: u64 = 1 << 6;
    UCP_WORKER_PARAM_FIELD_THREAD_MODE: u64 = 1;
    UCP_EP_PARAM_FIELD_REMOTE_ADDRESS: u64 = 1;
    UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE: u64 = 1 << 1;
    UCP_EP_PARAM_FIELD_ERR_HANDLER: u64 = 1 << 2;
    UCP_ERR_HANDLING_MODE_PEER: c_uint = 1;
    UCP_EP_CLOSE_FLAG_FORCE: u32 = 1;
    UCP_MEM_MAP_PARAM_FIELD_ADDRESS: u64 = 1;
    UCP_MEM_MAP_PARAM_FIELD_LENGTH: u64 = 1 << 1;
    UCP_MEM_MAP_PARAM_FIELD_PROT: u64 = 1 << 3;
    UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE: u64 = 1 << 4;
    UCP_MEM_MAP_PROT_LOCAL_READ: c_uint = 1;
    UCP_MEM_MAP_PROT_LOCAL_WRITE: c_uint = 1 << 1;
    UCP_MEM_MAP_PROT_REMOTE_READ: c_uint = 1 << 8;
    UCP_AM_HANDLER_PARAM_FIELD_ID: u64 = 1;
    UCP_AM_HANDLER_PARAM_FIELD_FLAGS: u64 = 1 << 1;
    UCP_AM_HANDLER_PARAM_FIELD_CB: u64 = 1 << 2;
    UCP_AM_HANDLER_PARAM_FIELD_ARG: u64 = 1 << 3;
    UCP_AM_FLAG_WHOLE_MSG: u32 = 1;
    UCP_AM_SEND_FLAG_REPLY: u32 = 1;
    UCP_AM_SEND_FLAG_EAGER: u32 = 1 << 1;
    UCP_AM_RECV_ATTR_FIELD_REPLY_EP: u64 = 1;
    UCP_AM_RECV_ATTR_FLAG_RNDV: u64 = 1 << 17;
    UCP_OP_ATTR_FIELD_DATATYPE: u32 = 1 << 3;
    UCP_OP_ATTR_FIELD_FLAGS: u32 = 1 << 4;
    UCP_OP_ATTR_FIELD_MEMORY_TYPE: u32 = 1 << 6;
    UCP_OP_ATTR_FIELD_MEMH: u32 = 1 << 8;
    UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL: u32 = 1 << 18;
}

// A field that is never set is only as many words as it takes.
structs! {
    ucp_lib_attr_t { field_mask: u64, max_thread_level: c_uint }
    ucp_params_t {
        field_mask: u64,
        features: u64,
        request_size: usize,
        request_init: usize,
        request_cleanup: usize,
        tag_sender_mask: u64,
        mt_workers_shared: c_int,
        estimated_num_eps: usize,
        estimated_num_ppn: usize,
        name: usize,
    }
    ucp_worker_params_t {
        field_mask: u64,
        thread_mode: c_uint,
        cpu_mask: [u64; 16],
        events: c_uint,
        user_data: usize,
        event_fd: c_int,
        flags: u64,
        name: usize,
        am_alignment: usize,
        client_id: u64,
    }
    ucp_err_handler_t { cb: Option<ucp_err_handler_cb_t>, arg: *mut c_void }
    ucp_ep_params_t {
        field_mask: u64,
        address: *const ucp_address,
        err_mode: c_uint,
        err_handler: ucp_err_handler_t,
        user_data: usize,
        flags: c_uint,
        sockaddr: [usize; 2],
        conn_request: usize,
        name: usize,
        local_sockaddr: [usize; 2],
    }
    ucp_mem_map_params_t {
        field_mask: u64,
        address: *mut c_void,
        length: usize,
        flags: c_uint,
        prot: c_uint,
        memory_type: c_uint,
    }
    ucp_am_handler_param_t {
        field_mask: u64,
        id: c_uint,
        flags: u32,
        cb: Option<ucp_am_recv_callback_t>,
        arg: *mut c_void,
    }
    ucp_am_recv_param_t { recv_attr: u64, reply_ep: *mut ucp_ep }
    ucp_generic_dt_ops_t {
        start_pack: Option<unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void>,
        start_unpack: usize,
        packed_size: Option<unsafe extern "C" fn(*mut c_void) -> usize>,
        pack: Option<unsafe extern "C" fn(*mut c_void, usize, *mut c_void, usize) -> usize>,
        unpack: usize,
        finish: Option<unsafe extern "C" fn(*mut c_void)>,
    }
    ucp_request_param_t {
        op_attr_mask: u32,
        flags: u32,
        request: usize,
        cb: usize,
        datatype: u64,
        user_data: usize,
        reply_buffer: usize,
        memory_type: c_uint,
        recv_info: usize,
        memh: *mut ucp_mem,
    }
}

// They are all looked up in `libucp`, which brings `libucs` with it.
functions! {
    ucp_get_version(*mut c_uint, *mut c_uint, *mut c_uint) -> ();
    ucp_lib_query(*mut ucp_lib_attr_t) -> ucs_status_t;
    ucp_config_read(*const c_char, *const c_char, *mut *mut ucp_config) -> ucs_status_t;
    ucp_config_modify(*mut ucp_config, *const c_char, *const c_char) -> ucs_status_t;
    ucp_config_release(*mut ucp_config) -> ();
    ucp_init_version(
        c_uint, c_uint, *const ucp_params_t, *const ucp_config, *mut *mut ucp_context
    ) -> ucs_status_t;
    ucp_cleanup(*mut ucp_context) -> ();

    ucp_mem_map(*mut ucp_context, *const ucp_mem_map_params_t, *mut *mut ucp_mem) -> ucs_status_t;
    ucp_mem_unmap(*mut ucp_context, *mut ucp_mem) -> ucs_status_t;
    ucp_rkey_pack(*mut ucp_context, *mut ucp_mem, *mut *mut c_void, *mut usize) -> ucs_status_t;
    ucp_rkey_buffer_release(*mut c_void) -> ();

    ucp_worker_create(
        *mut ucp_context, *const ucp_worker_params_t, *mut *mut ucp_worker
    ) -> ucs_status_t;
    ucp_worker_destroy(*mut ucp_worker) -> ();
    ucp_worker_get_address(*mut ucp_worker, *mut *mut ucp_address, *mut usize) -> ucs_status_t;
    ucp_worker_release_address(*mut ucp_worker, *mut ucp_address) -> ();
    ucp_worker_get_efd(*mut ucp_worker, *mut c_int) -> ucs_status_t;
    ucp_worker_set_am_recv_handler(*mut ucp_worker, *const ucp_am_handler_param_t) -> ucs_status_t;
    ucp_worker_arm(*mut ucp_worker) -> ucs_status_t;
    ucp_worker_progress(*mut ucp_worker) -> c_uint;

    ucp_ep_create(*mut ucp_worker, *const ucp_ep_params_t, *mut *mut ucp_ep) -> ucs_status_t;
    ucp_ep_close_nbx(*mut ucp_ep, *const ucp_request_param_t) -> ucs_status_ptr_t;
    ucp_ep_print_info(*mut ucp_ep, *mut FILE) -> ();
    ucp_ep_rkey_unpack(*mut ucp_ep, *const c_void, *mut *mut ucp_rkey) -> ucs_status_t;
    ucp_rkey_destroy(*mut ucp_rkey) -> ();
    ucp_get_nbx(
        *mut ucp_ep, *mut c_void, usize, u64, *mut ucp_rkey, *const ucp_request_param_t
    ) -> ucs_status_ptr_t;
    ucp_am_send_nbx(
        *mut ucp_ep, c_uint, *const c_void, usize, *const c_void, usize, *const ucp_request_param_t
    ) -> ucs_status_ptr_t;
    ucp_dt_create_generic(*const ucp_generic_dt_ops_t, *mut c_void, *mut u64) -> ucs_status_t;
    ucp_dt_destroy(u64) -> ();
    ucp_request_check_status(*mut c_void) -> ucs_status_t;
    ucp_request_free(*mut c_void) -> ();

    ucs_status_string(ucs_status_t) -> *const c_char;
    ucs_log_push_handler(ucs_log_func_t) -> ();
}

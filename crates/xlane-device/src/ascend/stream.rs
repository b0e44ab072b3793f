//! Streams. Each has a context to itself, because stop-on-failure spreads through a context: one
//! failed task would otherwise stop every other stream, ours or not.

use std::ptr;

use acl_sys::*;
use xlane_core::{Priority, Result};

use super::context::{Context, Visit};
use super::error::{call, log, unless};
use super::{Ascend, address, pointer};
use crate::accelerator::driver::Raw;

const HIGHEST_PRIORITY: u32 = 0;
const LOWEST_PRIORITY: u32 = 7;

/// What a stream answers once a task has failed or been aborted, after which it runs nothing. Any
/// other error may be the query's own, and proves nothing.
const STOPPED: &[aclError] = &[
    ACL_ERROR_RT_STREAM_ABORT,
    ACL_ERROR_RT_DEVICE_TASK_ABORT,
    ACL_ERROR_RT_TASK_ABORT_STOP,
    ACL_ERROR_RT_TASK_TIMEOUT,
    ACL_ERROR_RT_MODEL_EXECUTE,
    ACL_ERROR_RT_SYS_DMA,
    ACL_ERROR_RT_AICORE_TIMEOUT,
    ACL_ERROR_RT_AICORE_EXCEPTION,
    ACL_ERROR_RT_AICORE_TRAP_EXCEPTION,
    ACL_ERROR_RT_AICORE_TRAP_READ_OVERFLOW,
    ACL_ERROR_RT_AICORE_TRAP_WRITE_OVERFLOW,
    ACL_ERROR_RT_VECTOR_CORE_TIMEOUT,
    ACL_ERROR_RT_VECTOR_CORE_EXCEPTION,
    ACL_ERROR_RT_VECTOR_CORE_TRAP_EXCEPTION,
    ACL_ERROR_RT_VECTOR_CORE_TRAP_READ_OVERFLOW,
    ACL_ERROR_RT_VECTOR_CORE_TRAP_WRITE_OVERFLOW,
    ACL_ERROR_RT_FFTS_PLUS_TIMEOUT,
    ACL_ERROR_RT_FFTS_PLUS_EXCEPTION,
    ACL_ERROR_RT_FFTS_PLUS_TRAP_EXCEPTION,
    ACL_ERROR_RT_DEVICE_MEM_ERROR,
    ACL_ERROR_RT_HBM_MULTI_BIT_ECC_ERROR,
    ACL_ERROR_RT_SUSPECT_DEVICE_MEM_ERROR,
    ACL_ERROR_RT_LINK_ERROR,
    ACL_ERROR_RT_SUSPECT_REMOTE_ERROR,
];

/// Makes current the context of a stream, or of one of its events.
pub(super) fn enter(device: &Ascend, object: Raw) -> Result<Visit<'_>> {
    device.contexts.enter(Context(object.companion))
}

pub(super) fn create(device: &Ascend, priority: Priority) -> Result<Raw> {
    let priority = if priority == Priority::Urgent { HIGHEST_PRIORITY } else { LOWEST_PRIORITY };
    let (acl, context, mut stream) = (device.acl, device.contexts.create()?, ptr::null_mut());
    // SAFETY: `stream` outlives the first call, and is live for the second.
    let made = device.contexts.enter(context).and_then(|_visit| unsafe {
        call!(acl, aclrtCreateStreamWithConfig(&mut stream, priority, StreamFlags::empty()))?;
        call!(acl, aclrtSetStreamFailureMode(stream, ACL_STOP_ON_FAILURE))
    });
    let raw = Raw { handle: address(stream), companion: context.0 };
    // SAFETY: nobody else has seen the stream or its context.
    made.map(|()| raw).inspect_err(|_| unsafe {
        log(if stream.is_null() { device.contexts.destroy(context) } else { destroy(device, raw) });
    })
}

/// # Safety
/// `stream` is live and idle, its events are gone, and it is not used again.
pub(super) unsafe fn destroy(device: &Ascend, stream: Raw) -> Result<()> {
    let (acl, handle, visit) = (device.acl, pointer(stream.handle), enter(device, stream)?);
    // SAFETY: the caller vouches for the stream, which is all that its context holds.
    unsafe {
        let destroyed = call!(acl, aclrtDestroyStream(handle));
        drop(visit);
        destroyed.and(device.contexts.destroy(Context(stream.companion)))
    }
}

/// # Safety
/// `stream` is live.
pub(super) unsafe fn check(device: &Ascend, stream: Raw) -> Result<()> {
    let (_visit, handle) = (enter(device, stream)?, pointer(stream.handle));
    // SAFETY: the caller vouches for the stream.
    let waited = unsafe { call!(device.acl, aclrtSynchronizeStreamWithTimeout(handle, 1)) };
    unless(&[ACL_ERROR_RT_STREAM_SYNC_TIMEOUT, ACL_ERROR_RT_WAIT_TIMEOUT], waited).map(drop)
}

/// # Safety
/// `stream` is live.
pub(super) unsafe fn is_idle(device: &Ascend, stream: Raw) -> Result<bool> {
    let (_visit, handle) = (enter(device, stream)?, pointer(stream.handle));
    let mut status = aclrtStreamStatus::ACL_STREAM_STATUS_NOT_READY;
    // SAFETY: the caller vouches for the stream, and `status` outlives the call.
    let answered =
        unless(STOPPED, unsafe { call!(device.acl, aclrtStreamQuery(handle, &mut status)) })?;
    Ok(answered.is_none() || status == aclrtStreamStatus::ACL_STREAM_STATUS_COMPLETE)
}

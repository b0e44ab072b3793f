//! Streams, and waiting for a value.

use std::sync::Arc;
use std::time::Duration;

use device_sim::memory::{Access, Span, space};
use device_sim::stream::{Stream as Queue, Task};

use crate::callback::Calls;
use crate::prelude::*;

const LOWEST_PRIORITY: u32 = 7;

pub(crate) struct Stream {
    pub(crate) context: usize,
    pub(crate) device: Device,
    pub(crate) queue: Arc<Queue>,
    pub(crate) calls: Calls,
    priority: u32,
    has_failure_mode: bool,
    _created: Option<Live>,
}

impl Runtime {
    /// A stream of this thread's context. Null is the context's own.
    pub(crate) fn stream(&mut self, handle: Pointer) -> Result<&mut Stream> {
        let context = self.context()?;
        let handle = match self.contexts.get(context)?.default_stream {
            _ if !handle.is_null() => handle.addr(),
            Some(default) => default,
            None => {
                let default = self.create_stream(0, None)?;
                *self.contexts.get_mut(context)?.default_stream.insert(default)
            }
        };
        let stream = self.streams.get_mut(handle)?;
        let is_current = stream.context == context;
        require!(is_current, ACL_ERROR_RT_STREAM_CONTEXT, "the stream's context is not current");
        Ok(stream)
    }

    fn create_stream(&mut self, priority: u32, created: Option<Live>) -> Result<usize> {
        let context = self.context()?;
        let owner = self.contexts.get(context)?;
        Ok(self.streams.insert(Stream {
            context,
            device: owner.device,
            queue: Arc::new(Queue::new(&owner.group)?),
            calls: Calls::default(),
            priority: priority.min(LOWEST_PRIORITY),
            has_failure_mode: false,
            _created: created,
        }))
    }
}

/// A stream's queue and device, with the runtime unlocked.
pub(crate) fn queue(stream: Pointer) -> Result<(Arc<Queue>, Device)> {
    runtime().stream(stream).map(|stream| (stream.queue.clone(), stream.device))
}

/// A timeout in milliseconds, with -1 for none.
pub(crate) fn milliseconds(timeout: i32) -> Result<Option<Duration>> {
    require!(timeout == -1 || timeout > 0, ACL_ERROR_RT_PARAM_INVALID, "a timeout of {timeout} ms");
    Ok(u64::try_from(timeout).ok().map(Duration::from_millis))
}

#[apply(export)]
fn aclrtCreateStream(stream: Out<Pointer>) -> Result {
    stream.set_address(runtime().create_stream(0, Some(Live::new("stream")))?)
}

#[apply(export)]
fn aclrtCreateStreamWithConfig(stream: Out<Pointer>, priority: u32, _flags: StreamFlags) -> Result {
    stream.set_address(runtime().create_stream(priority, Some(Live::new("stream")))?)
}

#[apply(export)]
fn aclrtDestroyStream(stream: Pointer) -> Result {
    let mut runtime = runtime();
    let Stream { queue, calls, .. } = runtime.stream(stream)?;
    require!(queue.is_idle(), ACL_ERROR_RT_STREAM_NOT_COMPLETE, "the stream has pending work");
    require!(!calls.is_subscribed(), ACL_ERROR_RT_STREAM_SUBSCRIBE, "the stream is subscribed");
    runtime.streams.remove(stream.addr()).map(drop)
}

#[apply(export)]
fn aclrtDestroyStreamForce(stream: Pointer) -> Result {
    queue(stream)?.0.abort()?;
    runtime().streams.remove(stream.addr()).map(drop)
}

#[apply(export)]
fn aclrtSynchronizeStream(stream: Pointer) -> Result {
    Ok(queue(stream)?.0.synchronize(None)?)
}

#[apply(export)]
fn aclrtSynchronizeStreamWithTimeout(stream: Pointer, timeout: i32) -> Result {
    let outcome = queue(stream)?.0.synchronize(milliseconds(timeout)?);
    outcome.map_err(Failure::timing_out_as(ACL_ERROR_RT_STREAM_SYNC_TIMEOUT))
}

/// Says whether the stream is busy, and nothing of how its tasks ended.
#[apply(export)]
fn aclrtStreamQuery(stream: Pointer, status: Out<aclrtStreamStatus>) -> Result {
    status.set(match queue(stream)?.0.is_idle() {
        true => aclrtStreamStatus::ACL_STREAM_STATUS_COMPLETE,
        false => aclrtStreamStatus::ACL_STREAM_STATUS_NOT_READY,
    })
}

#[apply(export)]
fn aclrtStreamAbort(stream: Pointer) -> Result {
    Ok(queue(stream)?.0.abort()?)
}

#[apply(export)]
fn aclrtStreamGetPriority(stream: Pointer, priority: Out<u32>) -> Result {
    priority.set(runtime().stream(stream)?.priority)
}

#[apply(export)]
fn aclrtDeviceGetStreamPriorityRange(least: Out<i32>, greatest: Out<i32>) -> Result {
    runtime().context()?;
    least.set(LOWEST_PRIORITY as i32)?;
    greatest.set(0)
}

#[apply(export)]
fn aclrtSetStreamFailureMode(stream: Pointer, mode: u64) -> Result {
    let mut runtime = runtime();
    let stream = runtime.stream(stream)?;
    require!(mode <= ACL_STOP_ON_FAILURE, ACL_ERROR_RT_PARAM_INVALID, "{mode} is no failure mode");
    let was_set = std::mem::replace(&mut stream.has_failure_mode, true);
    require!(!was_set, ACL_ERROR_RT_PARAM_INVALID, "the failure mode can be set only once");
    if mode == ACL_STOP_ON_FAILURE {
        stream.queue.stop_on_failure();
    }
    Ok(())
}

#[apply(export)]
fn aclrtValueWrite(address: Pointer, value: u64, flags: u32, stream: Pointer) -> Result {
    let (queue, device) = queue(stream)?;
    require!(flags == 0, ACL_ERROR_RT_PARAM_INVALID, "the flags are {flags}, not 0");
    let word = word(device, address, Access::Write)?;
    Ok(queue.submit(Task::new(move |_| {
        word.update(|_| Some(value));
        Ok(())
    }))?)
}

#[apply(export)]
fn aclrtValueWait(address: Pointer, value: u64, test: u32, stream: Pointer) -> Result {
    let (queue, device) = queue(stream)?;
    let passes: fn(u64, u64) -> bool = match test {
        ACL_STREAM_WAIT_VALUE_GEQ => |found, value| found >= value,
        ACL_STREAM_WAIT_VALUE_EQ => |found, value| found == value,
        ACL_STREAM_WAIT_VALUE_AND => |found, value| found & value != 0,
        ACL_STREAM_WAIT_VALUE_NOR => |found, value| !(found | value) != 0,
        _ => return Err(Failure::mistake(ACL_ERROR_RT_PARAM_INVALID, "an unknown comparison")),
    };
    let word = word(device, address, Access::Read)?;
    let is_ready = move || passes(word.update(|_| None), value);
    Ok(queue.submit(Task::new(move |turn| turn.wait_until(is_ready)))?)
}

fn word(device: Device, address: Pointer, need: Access) -> Result<Span> {
    let is_aligned = address.addr().is_multiple_of(8);
    require!(is_aligned, ACL_ERROR_RT_ADDR_UNALIGNED, "{address:p} is not aligned to 8 bytes");
    let word = space().span(device, address.addr(), 8, need)?;
    require!(word.device().is_some(), ACL_ERROR_RT_PARAM_INVALID, "{address:p} is the host's");
    Ok(word)
}

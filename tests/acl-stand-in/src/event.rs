//! Events.

use std::sync::Arc;
use std::time::Duration;

use device_sim::stream::{Mark, Task};

use crate::prelude::*;
use crate::stream::milliseconds;

pub(crate) struct Event {
    pub(crate) context: usize,
    device: Device,
    flags: EventFlags,
    /// Whether recording again replaces the capture. Otherwise it must be reset first.
    is_reusable: bool,
    capture: Option<Mark>,
    /// Shared with each task that waits for the event.
    waiters: Arc<()>,
    _live: Live,
}

impl Runtime {
    fn event(&mut self, handle: Pointer) -> Result<&mut Event> {
        self.context()?;
        self.events.get_mut(handle.addr())
    }
}

fn create(event: Out<Pointer>, flags: EventFlags, is_reusable: bool) -> Result {
    let mut runtime = runtime();
    let (context, device) = (runtime.context()?, runtime.device()?);
    let (capture, waiters, _live) = (None, Arc::default(), Live::new("event"));
    let created = Event { context, device, flags, is_reusable, capture, waiters, _live };
    event.set_address(runtime.events.insert(created))
}

#[apply(export)]
fn aclrtCreateEvent(event: Out<Pointer>) -> Result {
    create(event, EventFlags::ACL_EVENT_SYNC | EventFlags::ACL_EVENT_TIME_LINE, false)
}

#[apply(export)]
fn aclrtCreateEventWithFlag(event: Out<Pointer>, flags: EventFlags) -> Result {
    create(event, flags, false)
}

#[apply(export)]
fn aclrtCreateEventExWithFlag(event: Out<Pointer>, flags: EventFlags) -> Result {
    create(event, flags, true)
}

/// A reusable event may go while its capture is pending, since a stream waits for the capture.
#[apply(export)]
fn aclrtDestroyEvent(event: Pointer) -> Result {
    let mut runtime = runtime();
    let Event { is_reusable, capture, waiters, .. } = runtime.event(event)?;
    let is_pending = Arc::strong_count(waiters) > 1 || capture.iter().any(Mark::is_pending);
    require!(*is_reusable || !is_pending, ACL_ERROR_RT_EVENT_NOT_COMPLETE, "the event is pending");
    runtime.events.remove(event.addr()).map(drop)
}

#[apply(export)]
fn aclrtRecordEvent(event: Pointer, stream: Pointer) -> Result {
    let mut runtime = runtime();
    let (queue, device) = runtime.stream(stream).map(|it| (it.queue.clone(), it.device))?;
    let event = runtime.event(event)?;
    require!(event.device == device, ACL_ERROR_RT_PARAM_INVALID, "the event is another device's");
    let needs_reset = !event.is_reusable && event.capture.iter().any(Mark::is_pending);
    require!(!needs_reset, ACL_ERROR_RT_EVENT_NOT_COMPLETE, "the event is recorded and not reset");
    let mark = Mark::default();
    queue.submit(Task::reach(mark.clone()))?;
    event.capture = Some(mark);
    Ok(())
}

#[apply(export)]
fn aclrtResetEvent(event: Pointer, stream: Pointer) -> Result {
    let mut runtime = runtime();
    runtime.stream(stream)?;
    let event = runtime.event(event)?;
    require!(
        !event.is_reusable && event.flags.contains(EventFlags::ACL_EVENT_SYNC),
        ACL_ERROR_RT_FEATURE_NOT_SUPPORT,
        "only an event from aclrtCreateEventWithFlag with ACL_EVENT_SYNC can be reset"
    );
    event.capture = None;
    Ok(())
}

#[apply(export)]
fn aclrtStreamWaitEvent(stream: Pointer, event: Pointer) -> Result {
    let mut runtime = runtime();
    let queue = runtime.stream(stream)?.queue.clone();
    let event = runtime.event(event)?;
    let can_sync = event.flags.contains(EventFlags::ACL_EVENT_SYNC);
    require!(can_sync, ACL_ERROR_RT_PARAM_INVALID, "the event lacks ACL_EVENT_SYNC");
    let Some(mark) = event.capture.clone() else {
        require!(event.is_reusable, ACL_ERROR_RT_PARAM_INVALID, "the event is not recorded");
        return Ok(());
    };
    Ok(queue.submit(Task::wait_for(mark).holding(event.waiters.clone()))?)
}

#[apply(export)]
fn aclrtQueryEventStatus(event: Pointer, status: Out<aclrtEventRecordedStatus>) -> Result {
    let mut runtime = runtime();
    let event = runtime.event(event)?;
    status.set(
        match event.capture.as_ref().map_or(event.is_reusable, |it| it.reached_at().is_some()) {
            true => aclrtEventRecordedStatus::ACL_EVENT_RECORDED_STATUS_COMPLETE,
            false => aclrtEventRecordedStatus::ACL_EVENT_RECORDED_STATUS_NOT_READY,
        },
    )
}

#[apply(export)]
fn aclrtSynchronizeEvent(event: Pointer) -> Result {
    synchronize(event, None)
}

#[apply(export)]
fn aclrtSynchronizeEventWithTimeout(event: Pointer, timeout: i32) -> Result {
    synchronize(event, milliseconds(timeout)?)
}

fn synchronize(event: Pointer, timeout: Option<Duration>) -> Result {
    let capture = runtime().event(event)?.capture.clone();
    let outcome = capture.map_or(Ok(()), |mark| mark.wait(timeout));
    outcome.map_err(Failure::timing_out_as(ACL_ERROR_RT_EVENT_SYNC_TIMEOUT))
}

#[apply(export)]
fn aclrtEventElapsedTime(milliseconds: Out<f32>, start: Pointer, end: Pointer) -> Result {
    let time = |event| {
        let mut runtime = runtime();
        let event = runtime.event(event)?;
        let code = ACL_ERROR_RT_EVENT_TIMESTAMP_INVALID;
        let is_timed = event.flags.contains(EventFlags::ACL_EVENT_TIME_LINE);
        require!(is_timed, code, "the event lacks ACL_EVENT_TIME_LINE");
        let time = event.capture.as_ref().and_then(Mark::reached_at);
        time.ok_or_else(|| Failure::mistake(code, "the event has not been reached"))
    };
    let elapsed = time(end)?.checked_duration_since(time(start)?).ok_or_else(|| {
        Failure::mistake(ACL_ERROR_RT_EVENT_TIMESTAMP_REVERSAL, "the end came before the start")
    })?;
    milliseconds.set(elapsed.as_secs_f32() * 1000.0)
}

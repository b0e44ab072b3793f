//! The caller's functions, run from a stream.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{ptr, time::Instant};

use device_sim::stream::Task;
use parking_lot::{Condvar, Mutex};

use crate::call::IN_HOST_FUNCTION;
use crate::prelude::*;
use crate::stream::milliseconds;

/// How a stream calls the host.
#[derive(Default)]
pub(crate) struct Calls {
    /// Fixed by its first call.
    style: Option<Style>,
    subscriber: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Style {
    HostFunction,
    Callback,
}

impl Calls {
    pub(crate) fn is_subscribed(&self) -> bool {
        self.subscriber.is_some()
    }

    fn keep_to(&mut self, style: Style) -> Result {
        let is_same = *self.style.get_or_insert(style) == style;
        require!(is_same, ACL_ERROR_RT_PARAM_INVALID, "host functions and callbacks are mixed");
        Ok(())
    }
}

struct HostCall {
    function: unsafe extern "C" fn(Pointer),
    argument: usize,
}

impl HostCall {
    fn new(function: aclrtHostFunc, argument: Pointer) -> Result<Self> {
        let function = function.ok_or_else(|| crate::call::unusable("function"))?;
        Ok(Self { function, argument: argument.expose_provenance() })
    }

    fn run(self) {
        IN_HOST_FUNCTION.set(true);
        // SAFETY: the caller asked for this call, on any thread.
        unsafe { (self.function)(ptr::with_exposed_provenance_mut(self.argument)) };
        IN_HOST_FUNCTION.set(false);
    }
}

/// A callback whose turn has come, for `thread` to run.
struct Due {
    thread: u64,
    call: HostCall,
    done: Arc<AtomicBool>,
}

static DUE: Mutex<VecDeque<Due>> = Mutex::new(VecDeque::new());
static CAME_DUE: Condvar = Condvar::new();

#[apply(export)]
fn aclrtLaunchHostFunc(stream: Pointer, function: aclrtHostFunc, argument: Pointer) -> Result {
    let (mut runtime, call) = (runtime(), HostCall::new(function, argument)?);
    let stream = runtime.stream(stream)?;
    stream.calls.keep_to(Style::HostFunction)?;
    Ok(stream.queue.submit(Task::new(move |_| {
        call.run();
        Ok(())
    }))?)
}

#[apply(export)]
fn aclrtLaunchCallback(
    function: aclrtCallback,
    argument: Pointer,
    blocking: aclrtCallbackBlockType,
    stream: Pointer,
) -> Result {
    let (mut runtime, call) = (runtime(), HostCall::new(function, argument)?);
    let stream = runtime.stream(stream)?;
    let thread = stream.calls.subscriber.ok_or_else(|| {
        Failure::mistake(ACL_ERROR_RT_STREAM_NO_CB_REG, "no thread is subscribed to the stream")
    })?;
    stream.calls.keep_to(Style::Callback)?;
    let blocks = blocking == aclrtCallbackBlockType::ACL_CALLBACK_BLOCK;
    Ok(stream.queue.submit(Task::new(move |turn| {
        let done = Arc::new(AtomicBool::new(false));
        DUE.lock().push_back(Due { thread, call, done: done.clone() });
        CAME_DUE.notify_all();
        turn.wait_until(|| !blocks || done.load(Ordering::Acquire))
    }))?)
}

#[apply(export)]
fn aclrtSubscribeReport(thread: u64, stream: Pointer) -> Result {
    let mut runtime = runtime();
    let calls = &mut runtime.stream(stream)?.calls;
    require!(!calls.is_subscribed(), ACL_ERROR_RT_STREAM_SUBSCRIBE, "it is already subscribed");
    calls.subscriber = Some(thread);
    Ok(())
}

#[apply(export)]
fn aclrtUnSubscribeReport(thread: u64, stream: Pointer) -> Result {
    let mut runtime = runtime();
    let taken = runtime.stream(stream)?.calls.subscriber.take_if(|it| *it == thread);
    require!(taken.is_some(), ACL_ERROR_RT_THREAD_SUBSCRIBE, "the thread is not subscribed");
    Ok(())
}

/// A thread may start its loop before it is subscribed, so that is no mistake.
#[apply(export)]
fn aclrtProcessReport(timeout: i32) -> Result {
    let deadline = milliseconds(timeout)?.map(|timeout| Instant::now() + timeout);
    // SAFETY: it cannot fail.
    let thread = unsafe { libc::pthread_self() } as u64;
    if !runtime().streams.any(|stream| stream.calls.subscriber == Some(thread)) {
        return Err(Failure::new(ACL_ERROR_RT_THREAD_SUBSCRIBE, "this thread is not subscribed"));
    }
    let mut due = DUE.lock();
    let is_idle = |due: &mut VecDeque<Due>| due.iter().all(|it| it.thread != thread);
    match deadline {
        Some(deadline) => _ = CAME_DUE.wait_while_until(&mut due, is_idle, deadline),
        None => CAME_DUE.wait_while(&mut due, is_idle),
    }
    let next = due.iter().position(|it| it.thread == thread).and_then(|index| due.remove(index));
    drop(due);
    let Due { call, done, .. } =
        next.ok_or_else(|| Failure::new(ACL_ERROR_RT_REPORT_TIMEOUT, "no callback came due"))?;
    call.run();
    done.store(true, Ordering::Release);
    Ok(())
}

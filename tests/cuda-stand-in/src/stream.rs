//! Streams, events and host functions.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use device_sim::Device;
use device_sim::stream::{Mark, Stream, Task};
use parking_lot::Mutex;

use crate::call::*;
use crate::context::{current, current_during_capture, current_or_ended, group};

const NON_BLOCKING: u32 = 1;
const DISABLE_TIMING: u32 = 2;

static STREAMS: Table<Stream> = Table::new("stream");
static EVENTS: Table<Mutex<Option<Mark>>> = Table::new("event");

thread_local! {
    static IS_CALLED_BACK: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn in_host_function() -> bool {
    IS_CALLED_BACK.get()
}

/// A stream of the current context. The default stream is not one: it waits for other code's work.
pub(crate) fn stream(handle: usize) -> Result<Arc<Stream>> {
    STREAMS.get(current()?, handle)
}

/// Waits for every stream of `device`, and gives the fault that ended its context, if one has.
pub(crate) fn synchronize(device: Device) -> Result {
    STREAMS.all_on(device).iter().for_each(|stream| _ = stream.synchronize(None));
    Ok(group(device)?.check()?)
}

export! {
    fallible fn cuCtxGetStreamPriorityRange(least: *mut i32, greatest: *mut i32) {
        current()?;
        (*least, *greatest) = (0, -5);
    }

    fallible fn cuStreamCreateWithPriority(handle: *mut usize, flags: u32, priority: i32) {
        let device = current()?;
        require(flags == NON_BLOCKING, "the stream would wait for the default stream")?;
        require((-5..=0).contains(&priority), "the priority is out of range")?;
        let stream = Stream::new(&group(device)?)?;
        stream.stop_on_failure();
        *handle = STREAMS.insert(device, stream);
    }

    certain fn cuStreamDestroy_v2(handle: usize) {
        let stream = STREAMS.remove(current_or_ended()?, handle)?;
        // A mark is reached a moment before its stream counts it.
        stream.synchronize(None)?;
    }

    fallible fn cuStreamQuery(handle: usize) {
        let stream = STREAMS.get(current_or_ended()?, handle)?;
        let is_idle = stream.is_idle();
        if current_during_capture().is_err() {
            // A fault is reported once the device has stopped.
            _ = stream.synchronize(None);
        }
        current_during_capture()?;
        if !is_idle {
            return fail(NOT_READY);
        }
    }

    certain fn cuStreamSynchronize(handle: usize) {
        STREAMS.get(current_or_ended()?, handle)?.synchronize(None)?;
        current_during_capture()?;
    }

    certain fn cuCtxSynchronize() {
        synchronize(current_or_ended()?)?;
    }

    fallible fn cuLaunchHostFunc(
        handle: usize,
        function: unsafe extern "C" fn(*mut c_void),
        argument: usize,
    ) {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        stream(handle)?.submit(Task::new(move |_| {
            let _turn = ONE_AT_A_TIME.lock();
            IS_CALLED_BACK.set(true);
            function(ptr::with_exposed_provenance_mut(argument));
            IS_CALLED_BACK.set(false);
            Ok(())
        }))?;
    }

    fallible fn cuEventCreate(handle: *mut usize, flags: u32) {
        require(flags == DISABLE_TIMING, "the event keeps time, which is slow")?;
        *handle = EVENTS.insert(current()?, Mutex::default());
    }

    certain fn cuEventDestroy_v2(handle: usize) {
        EVENTS.remove(current_or_ended()?, handle)?;
        current()?;
    }

    fallible fn cuEventRecord(event: usize, handle: usize) {
        let (event, mark) = (EVENTS.get(current()?, event)?, Mark::default());
        stream(handle)?.submit(Task::reach(mark.clone()))?;
        *event.lock() = Some(mark);
    }

    fallible fn cuEventQuery(event: usize) {
        if latest_record(current_during_capture()?, event)?.reached_at().is_none() {
            return fail(NOT_READY);
        }
    }

    fallible fn cuStreamWaitEvent(handle: usize, event: usize, flags: u32) {
        require(flags == 0, "the flags are not 0")?;
        stream(handle)?.submit(Task::wait_for(latest_record(current()?, event)?))?;
    }
}

/// A driver calls an event that was never recorded complete, which no caller here can mean.
fn latest_record(device: Device, event: usize) -> Result<Mark> {
    let mark = EVENTS.get(device, event)?.lock().clone();
    mark.ok_or_else(|| mistake(INVALID_VALUE, "the event was never recorded"))
}

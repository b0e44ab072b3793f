//! Misusing streams, events and host functions.

use std::sync::atomic::{AtomicI32, Ordering};

use crate::support::*;

#[test]
fn a_stream_is_drained_before_it_is_destroyed() {
    on_stream(|stream| {
        let memory = Memory::device(1);
        stalled(|| {
            ok!(aclrtMemsetAsync(memory.at, 1, 9, 1, stream));
            caught!(aclrtDestroyStream(stream), "pending work");
        });
        ok!(aclrtSynchronizeStream(stream));
    });
}

#[test]
fn stop_on_failure_is_set_once_and_spreads_through_the_context() {
    on_stream(|stream| {
        with_stream(|bystander| {
            let memory = Memory::holding(&[0]);
            ok!(aclrtSetStreamFailureMode(stream, ACL_STOP_ON_FAILURE));
            caught!(aclrtSetStreamFailureMode(stream, ACL_STOP_ON_FAILURE), "only once");
            stand_in::set(Control::FailTask(1));
            ok!(aclrtMemsetAsync(memory.at, 1, 9, 1, stream));
            assert_eq!(call!(aclrtSynchronizeStream(stream)), ACL_ERROR_RT_SYS_DMA);
            assert_eq!(
                call!(aclrtMemsetAsync(memory.at, 1, 9, 1, bystander)),
                ACL_ERROR_RT_SYS_DMA
            );
            assert_eq!(read(memory.at, 1), [0]);
        });
    });
}

#[test]
fn an_event_does_only_what_its_flags_allow() {
    on_stream(|stream| {
        let [timed, syncing] = [EventFlags::ACL_EVENT_TIME_LINE, EventFlags::ACL_EVENT_SYNC]
            .map(|flags| get!(aclrtCreateEventExWithFlag(flags)));
        for event in [timed, syncing] {
            ok!(aclrtRecordEvent(event, stream));
        }
        ok!(aclrtStreamWaitEvent(stream, syncing));
        caught!(aclrtStreamWaitEvent(stream, timed), "lacks ACL_EVENT_SYNC");
        ok!(aclrtSynchronizeStream(stream));
        ok!(aclrtEventElapsedTime(&mut 0.0, timed, timed));
        caught!(aclrtEventElapsedTime(&mut 0.0, timed, syncing), "lacks ACL_EVENT_TIME_LINE");
        for event in [timed, syncing] {
            ok!(aclrtDestroyEvent(event));
        }
    });
}

#[test]
fn a_host_function_cannot_call_the_runtime() {
    static CODE: AtomicI32 = AtomicI32::new(ACL_SUCCESS);
    extern "C" fn allocate(_: Pointer) {
        CODE.store(call!(aclrtMalloc(&mut { NULL }, 8, POLICY)), Ordering::SeqCst);
    }
    on_stream(|stream| {
        ok!(aclrtLaunchHostFunc(stream, Some(allocate), NULL));
        ok!(aclrtSynchronizeStream(stream));
        check_caught("aclrtMalloc", CODE.load(Ordering::SeqCst), "called from a host function");
    });
}

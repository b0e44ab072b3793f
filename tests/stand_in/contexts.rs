//! Missing contexts, and tearing down in the wrong order.

use std::{ptr, thread};

use crate::support::*;

#[test]
fn a_device_needs_an_initialised_runtime() {
    isolated(|| _ = caught!(aclrtSetDevice(0), "not initialised"));
}

#[test]
fn a_new_thread_has_no_context_until_it_sets_one() {
    on_device(|| {
        let context: aclrtContext = get!(aclrtGetCurrentContext());
        let context = context.addr();
        let worker = thread::spawn(move || {
            caught!(aclrtMalloc(&mut { NULL }, 8, POLICY), "no current context");
            caught!(aclrtCreateStream(&mut { NULL }), "no current context");
            caught!(aclrtCreateEvent(&mut { NULL }), "no current context");
            ok!(aclrtSetCurrentContext(ptr::without_provenance_mut(context)));
            Memory::device(8);
        });
        worker.join().unwrap();
    });
}

#[test]
fn a_destroyed_context_cannot_be_used() {
    on_device(|| {
        let (first, second) = (get!(aclrtGetCurrentContext()), get!(aclrtCreateContext(0)));
        ok!(aclrtDestroyContext(second));
        caught!(aclrtMalloc(&mut { NULL }, 8, POLICY), "no current context");
        caught!(aclrtSetCurrentContext(second), "no live context");
        ok!(aclrtSetCurrentContext(first));
    });
}

#[test]
fn a_stream_needs_its_own_context() {
    on_stream(|stream| {
        let (own, other) = (get!(aclrtGetCurrentContext()), get!(aclrtCreateContext(0)));
        caught!(aclrtSynchronizeStream(stream), "context is not current");
        caught!(aclrtDestroyStream(stream), "context is not current");
        ok!(aclrtDestroyContext(other));
        ok!(aclrtSetCurrentContext(own));
    });
}

#[test]
fn events_and_streams_go_first_then_contexts_then_the_device() {
    on_device(|| {
        let context = get!(aclrtCreateContext(0));
        let (stream, event) = (get!(aclrtCreateStream()), get!(aclrtCreateEvent()));
        caught!(aclFinalizeReference(&mut 0), "a device is still open");
        caught!(aclrtResetDevice(0), "still has a context");
        caught!(aclrtDestroyContext(context), "still has a stream");
        ok!(aclrtDestroyStream(stream));
        caught!(aclrtDestroyContext(context), "still has an event");
        ok!(aclrtDestroyEvent(event));
        ok!(aclrtDestroyContext(context));
    });
}

#[test]
fn a_user_gives_back_only_its_own_counts() {
    on_device(|| {
        with_device(0, || _ = caught!(aclFinalize(), "1 others still use ACL"));
        caught!(aclrtResetDevice(1), "reset more often than it was set");
    });
}

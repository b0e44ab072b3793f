//! Steering the stand-in, and reading what it saw.

use std::os::unix::process::ExitStatusExt;
use std::ptr;
use std::time::{Duration, Instant};

use rustix::process::{Signal, getpid, kill_process};

use crate::support::*;

#[test]
fn the_real_loader_finds_every_function() {
    isolated(|| {
        let loaded = Acl::load().unwrap();
        assert_eq!(loaded.path(), stand_in::library());
        assert_eq!(loaded.capabilities(), Capabilities::all());
    });
}

#[test]
fn the_nth_call_fails_and_no_other() {
    on_device(|| {
        stand_in::set(Control::FailCall(3));
        let codes = [(); 4].map(|()| call!(aclrtGetDevice(&mut 0)));
        assert_eq!(codes, [0, 0, ACL_ERROR_RT_INTERNAL_ERROR, 0]);
        assert!(recent_message().contains("failed on request"));
        assert_eq!(stand_in::report().injected, 1);
    });
}

#[test]
fn the_environment_can_fail_a_call_to_one_function() {
    let session = Session::new().with(Control::FailCallTo("aclrtMalloc".into(), 2));
    session.isolated(|| {
        with_device(0, || {
            let _first = Memory::device(8);
            assert_eq!(call!(aclrtMalloc(&mut { NULL }, 8, POLICY)), ACL_ERROR_RT_INTERNAL_ERROR);
            let _third = Memory::device(8);
        });
    });
    assert_eq!((session.report().calls_to("aclrtMalloc"), session.report().injected), (3, 1));
}

#[test]
fn a_release_that_is_failed_still_releases_and_may_be_retried_once() {
    on_device(|| {
        let address = get!(aclrtMalloc(8, POLICY));
        stand_in::set(Control::FailCall(1));
        assert_eq!(call!(aclrtFree(address)), ACL_ERROR_RT_INTERNAL_ERROR);
        assert_eq!(stand_in::report().live.get("device memory"), None);
        ok!(aclrtFree(address));
        caught!(aclrtFree(address), "not the start of live device memory");
    });
}

#[test]
fn the_nth_task_fails_and_the_stream_goes_on() {
    on_stream(|stream| {
        let memory = Memory::holding(&[0; 3]);
        stand_in::set(Control::FailTask(2));
        (0..3).for_each(|index| ok!(aclrtMemsetAsync(memory.plus(index), 1, 9, 1, stream)));
        assert_eq!(call!(aclrtSynchronizeStream(stream)), ACL_ERROR_RT_SYS_DMA);
        assert_eq!(read(memory.at, 3), [9, 0, 9]);
        ok!(aclrtSynchronizeStream(stream));
    });
}

/// Only the lower bound is checked, which no load on the machine can break.
#[test]
fn streams_together_copy_no_faster_than_the_set_rate() {
    const LEN: usize = 1 << 20;
    on_stream(|first| {
        with_stream(|second| {
            let (from, to) = (Memory::holding(&pattern(LEN)), Memory::pinned(2 * LEN));
            stand_in::set(Control::CopyRate(20 * LEN as u64));
            let start = Instant::now();
            ok!(aclrtMemcpyAsync(to.at, LEN, from.at, LEN, DOWN, first));
            ok!(aclrtMemcpyAsync(to.plus(LEN), LEN, from.at, LEN, DOWN, second));
            ok!(aclrtSynchronizeDevice());
            assert!(start.elapsed() >= Duration::from_millis(99));
            stand_in::set(Control::CopyRate(0));
            assert_eq!(read(to.at, 2 * LEN), pattern(LEN).repeat(2));
        });
    });
}

#[test]
fn a_slow_copy_can_be_aborted_part_of_the_way() {
    const LEN: usize = 16 << 20;
    on_stream(|stream| {
        let (from, to) = (Memory::holding(&vec![1; LEN]), Memory::device(LEN));
        stand_in::set(Control::CopyRate(64 << 10));
        ok!(aclrtMemcpyAsync(to.at, LEN, from.at, LEN, ACROSS, stream));
        while read(to.at, 1) != [1] {}
        ok!(aclrtStreamAbort(stream));
        assert_eq!(read(to.plus(LEN - 1), 1), [GARBAGE]);
    });
}

#[test]
fn a_stalled_stream_can_be_aborted_or_released() {
    on_stream(|stream| {
        let memory = Memory::holding(&[0; 2]);
        stalled(|| {
            ok!(aclrtMemsetAsync(memory.at, 1, 9, 1, stream));
            let waited = call!(aclrtSynchronizeStreamWithTimeout(stream, 5));
            assert_eq!(waited, ACL_ERROR_RT_STREAM_SYNC_TIMEOUT);
            ok!(aclrtStreamAbort(stream));
            assert!(is_idle(stream));
            ok!(aclrtMemsetAsync(memory.plus(1), 1, 9, 1, stream));
        });
        ok!(aclrtSynchronizeStream(stream));
        assert_eq!(read(memory.at, 2), [0, 9]);
    });
}

#[test]
fn a_hung_stream_outlasts_an_abort_and_writes_late() {
    on_stream(|stream| {
        let memory = Memory::holding(&[0]);
        stand_in::set(Control::Stall(Stall::Hung));
        ok!(aclrtMemsetAsync(memory.at, 1, 9, 1, stream));
        assert_eq!(call!(aclrtStreamAbort(stream)), ACL_ERROR_RT_WAIT_TIMEOUT);
        assert_eq!(call!(aclrtDestroyStreamForce(stream)), ACL_ERROR_RT_WAIT_TIMEOUT);
        assert!(!is_idle(stream));
        assert_eq!(read(memory.at, 1), [0]);
        stand_in::set(Control::Stall(Stall::Off));
        ok!(aclrtSynchronizeStream(stream));
        assert_eq!(read(memory.at, 1), [9]);
    });
}

#[test]
fn the_seed_chooses_the_delays() {
    // A first task's delay is a fraction of the longest. These seeds draw under 1/2000 and over 1/2.
    for (seed, is_prompt) in [(5033, true), (0, false)] {
        let longest = Control::MaxDelay(Duration::from_secs(1000));
        Session::new().with(Control::Seed(seed)).with(longest).isolated(|| {
            with_device(0, || {
                with_stream(|stream| {
                    let memory = Memory::device(1);
                    ok!(aclrtMemsetAsync(memory.at, 1, 9, 1, stream));
                    let timeout = if is_prompt { 60_000 } else { 600 };
                    let code = call!(aclrtSynchronizeStreamWithTimeout(stream, timeout));
                    assert_eq!(code == ACL_SUCCESS, is_prompt);
                    ok!(aclrtStreamAbort(stream));
                });
            });
        });
    }
}

#[test]
fn there_may_be_no_device() {
    Session::new().with(Control::Devices(0)).isolated(|| {
        ok!(aclInit(ptr::null()));
        let count: u32 = get!(aclrtGetDeviceCount());
        assert_eq!(count, 0);
        assert_eq!(call!(aclrtSetDevice(0)), ACL_ERROR_RT_INVALID_DEVICEID);
        ok!(aclFinalize());
    });
}

#[test]
fn a_device_can_run_out_of_memory() {
    on_device(|| {
        stand_in::set(Control::DeviceMemory(1000));
        let most = Memory::device(900);
        let (mut free, mut total) = (0, 0);
        ok!(aclrtGetMemInfo(aclrtMemAttr::ACL_HBM_MEM, &mut free, &mut total));
        assert_eq!((free, total), (100, 1000));
        assert_eq!(call!(aclrtMalloc(&mut { NULL }, 101, POLICY)), ACL_ERROR_RT_MEMORY_ALLOCATION);
        drop(most);
        Memory::device(1000);
    });
}

#[test]
fn leaks_are_reported_at_exit() {
    let outcome = Session::new().observe(|| {
        ok!(aclInit(ptr::null()));
        ok!(aclrtSetDevice(0));
        std::mem::forget([Memory::device(8), Memory::device(8), Memory::pinned(8)]);
        ok!(aclrtCreateStream(&mut { NULL }));
    });
    let report = outcome.unwrap().report;
    let live = Vec::from_iter(report.live.iter().map(|(kind, &count)| (kind.as_str(), count)));
    let once = ["initialisation", "open device", "pinned memory", "stream"].map(|kind| (kind, 1));
    assert_eq!(live, [&[("device memory", 2)][..], &once].concat());
}

#[test]
fn a_violation_survives_a_kill() {
    let outcome = Session::new().observe(|| {
        call!(aclrtFree(NULL));
        kill_process(getpid(), Signal::KILL).unwrap();
    });
    let outcome = outcome.unwrap();
    assert_eq!(outcome.status.signal(), Some(Signal::KILL.as_raw()));
    assert_eq!(outcome.report.violations, ["aclrtFree: this thread has no current context"]);
}

#[test]
#[should_panic = "rules were broken"]
fn a_violation_fails_an_isolated_test() {
    isolated(|| _ = call!(aclrtFree(NULL)));
}

#[test]
#[should_panic = "resources were leaked"]
fn a_leak_fails_an_isolated_test() {
    isolated(|| ok!(aclInit(ptr::null())));
}

#[test]
#[should_panic = "the isolated body failed"]
fn a_panic_fails_an_isolated_test() {
    isolated(|| {});
    isolated(|| panic!("only the second body panics"));
}

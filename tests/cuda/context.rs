//! Living in one process with other users of the driver.

use std::ptr;

use cudarc::driver::sys::{self, CUcontext, CUstreamCaptureMode};
use xlane_device::{Command, Device, MemoryKind};

use crate::support::*;

/// The thread's context and capture mode.
fn thread_state() -> (CUcontext, CUstreamCaptureMode) {
    let (mut context, mut mode) =
        (ptr::null_mut(), CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL);
    // SAFETY: a device is open, so the driver is loaded, and the pointers are valid.
    unsafe {
        sys::cuCtxGetCurrent(&mut context).result().unwrap();
        sys::cuThreadExchangeStreamCaptureMode(&mut mode).result().unwrap();
        sys::cuThreadExchangeStreamCaptureMode(&mut { mode }).result().unwrap();
    }
    (context, mode)
}

#[track_caller]
fn assert_work_leaves_no_trace(device: &dyn Device) {
    let before = thread_state();
    let memory = device.alloc(MemoryKind::Device, 64).unwrap();
    run(device, Command::fill(memory.clone(), 0..64, 7).unwrap()).unwrap();
    assert_eq!(read(device, &memory).unwrap(), [7; 64]);
    device.alloc(MemoryKind::Device, 1 << 40).unwrap_err();
    drop(memory);
    assert_eq!(thread_state(), before);
}

#[test]
fn a_thread_gains_a_context_only_when_it_asks() {
    on_any_gpu(|| {
        let device = open().unwrap();
        assert!(thread_state().0.is_null());
        assert_work_leaves_no_trace(&*device);
        device.bind_thread().unwrap();
        assert!(!thread_state().0.is_null());
        assert_work_leaves_no_trace(&*device);
    });
}

#[test]
fn the_context_of_another_device_stays_current() {
    let Some(session) = stand_in() else { return };
    session.isolated(|| {
        let other = xlane_device::open("cuda:1".parse().unwrap()).unwrap();
        other.bind_thread().unwrap();
        assert_work_leaves_no_trace(&*open().unwrap());
    });
}

//! The stand-in notices the mistakes that the other tests count on it to notice.

use std::ptr;

use cudarc::driver::sys::{self, CUresult};
use xlane_device::{Command, Deadline, MemoryKind, Priority};
use xlane_tests::stand_in::Stall;

use crate::support::*;

#[track_caller]
fn assert_caught(code: CUresult, words: &str) {
    let violations = CUDA.take_violations();
    assert!(matches!(&violations[..], [only] if only.contains(words)), "{violations:?}");
    assert_ne!(code, CUresult::CUDA_SUCCESS);
}

#[test]
fn a_broken_rule_is_an_error_and_is_reported() {
    let Some(session) = stand_in() else { return };
    session.isolated(|| {
        let device = open().unwrap();
        let memory = device.alloc(MemoryKind::Device, 64).unwrap();
        let (address, stream) = (memory.address(), device.create_stream(Priority::Bulk).unwrap());
        let mut handle = sys::CUipcMemHandle { reserved: [0; _] };
        let deadline = Deadline::after(PATIENCE);
        // SAFETY: the stand-in refuses each of these calls.
        unsafe {
            assert_caught(sys::cuMemAlloc_v2(&mut 0, 1), "capture mode");
            assert_caught(sys::cuIpcGetMemHandle(&mut handle, address), "none is current");
            device.bind_thread().unwrap();
            assert_caught(sys::cuIpcGetMemHandle(&mut handle, address + 1), "not the start");
            assert_caught(sys::cuMemsetD8Async(address, 0, 65, ptr::null_mut()), "past the end");
            assert_caught(sys::cuMemsetD8Async(address, 0, 64, ptr::null_mut()), "no stream");

            CUDA.set(Control::Stall(Stall::Hung));
            let filled = stream.submit(Command::fill(memory.clone(), 0..64, 1).unwrap(), deadline);
            assert_caught(sys::cuMemFree_v2(address), "pending work");
            CUDA.set(Control::Stall(Stall::Off));
            stream.wait(filled.unwrap(), deadline).unwrap();
        }
    });
}

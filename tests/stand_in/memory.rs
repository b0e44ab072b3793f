//! Touching, freeing and copying memory wrongly.

use std::os::unix::process::ExitStatusExt;

use rustix::process::{DumpableBehavior, Signal, set_dumpable_behavior};

use crate::support::*;

#[test]
fn the_host_faults_on_a_device_address() {
    // SAFETY: the address is mapped, so the access either works or ends this child process.
    let load: fn(*mut u8) = |at| _ = unsafe { at.read_volatile() };
    // SAFETY: as above.
    let store: fn(*mut u8) = |at| unsafe { at.write_volatile(1) };
    for touch in [load, store] {
        isolated(|| with_device(0, || touch(Memory::pinned(8).at.cast())));
        let outcome = Session::new().observe(|| {
            set_dumpable_behavior(DumpableBehavior::NotDumpable).unwrap();
            with_device(0, || touch(Memory::device(8).at.cast()));
        });
        outcome.inspect(|it| assert_eq!(it.status.signal(), Some(Signal::SEGV.as_raw())));
    }
}

#[test]
fn neither_end_of_a_pending_copy_can_be_freed() {
    on_stream(|stream| {
        let (from, to) = (Memory::holding(&pattern(64)), Memory::pinned(64));
        stalled(|| {
            ok!(aclrtMemcpyAsync(to.at, 64, from.at, 64, DOWN, stream));
            caught!(aclrtFree(from.at), "used by pending work");
            caught!(aclrtFreeHost(to.at), "used by pending work");
            assert_eq!(read(to.at, 64), [GARBAGE; 64]);
        });
        ok!(aclrtSynchronizeStream(stream));
        assert_eq!(read(to.at, 64), pattern(64));
    });
}

#[test]
fn memory_is_freed_once_by_its_start_and_as_what_it_is() {
    on_device(|| {
        let (memory, pinned) = (Memory::device(128), Memory::pinned(128));
        caught!(aclrtFree(memory.plus(64)), "not the start of live device memory");
        caught!(aclrtFree(pinned.at), "not the start of live device memory");
        caught!(aclrtFreeHost(memory.at), "not the start of live pinned memory");
        let freed = Memory::device(8).at;
        caught!(aclrtFree(freed), "not the start of live device memory");
    });
}

#[test]
fn registered_memory_is_aligned_and_outlasts_its_copies() {
    #[repr(align(4096))]
    struct Page([u8; 4096]);
    const PINNED: HostRegisterFlags = HostRegisterFlags::ACL_HOST_REG_PINNED;

    on_stream(|stream| {
        let (mut page, memory) = (Box::new(Page([7; 4096])), Memory::device(64));
        let at: Pointer = page.0.as_mut_ptr().cast();
        caught!(aclrtHostRegisterV2(at.wrapping_byte_add(64), 64, PINNED), "not aligned to 4 KiB");
        ok!(aclrtHostRegisterV2(at, 4096, PINNED));
        caught!(aclrtHostRegisterV2(at, 4096, PINNED), "already registered");
        stalled(|| {
            ok!(aclrtMemcpyAsync(memory.at, 64, at, 64, UP, stream));
            caught!(aclrtHostUnregister(at), "used by pending work");
        });
        ok!(aclrtSynchronizeStream(stream));
        ok!(aclrtHostUnregister(at));
        assert_eq!(read(memory.at, 64), [7; 64]);
    });
}

#[test]
fn a_copy_keeps_in_bounds_and_names_its_direction() {
    on_stream(|stream| {
        let (memory, host) = (Memory::device(64), Memory::pinned(128));
        caught!(aclrtMemcpy(memory.at, 65, host.at, 65, UP), "past the end of device memory");
        caught!(aclrtMemcpy(memory.at, 64, host.at, 64, DOWN), "from pinned memory to device");
        caught!(aclrtMemcpy(memory.plus(8), 16, memory.at, 16, ACROSS), "overlap");
        let kind = aclrtMemcpyKind::ACL_MEMCPY_HOST_TO_HOST;
        let code =
            caught!(aclrtMemcpyAsync(host.at, 8, host.plus(8), 8, kind, stream), "host to host");
        assert_eq!(code, 207000);
    });
}

#[test]
fn peer_access_is_needed_both_ways() {
    on_device(|| {
        let (near, first) = (Memory::holding(b"near"), get!(aclrtGetCurrentContext()));
        with_device(1, || {
            let far = Memory::device(4);
            caught!(aclrtMemcpy(far.at, 4, near.at, 4, ACROSS), "device 1 has not enabled peer");
            ok!(aclrtDeviceEnablePeerAccess(0, 0));
            caught!(aclrtMemcpy(far.at, 4, near.at, 4, ACROSS), "device 0 has not enabled peer");
            with_device(0, || ok!(aclrtDeviceEnablePeerAccess(1, 0)));
            ok!(aclrtMemcpy(far.at, 4, near.at, 4, ACROSS));
            assert_eq!(read(far.at, 4), b"near");
        });
        ok!(aclrtSetCurrentContext(first));
    });
}

//! The answers that the real runtime gave over its makers' fake driver. The stand-in gives the same.

use std::ffi::CStr;
use std::ptr;

use crate::support::*;

fn version() -> [i32; 3] {
    let [mut major, mut minor, mut patch] = [0; 3];
    assert_eq!(call!(aclrtGetVersion(&mut major, &mut minor, &mut patch)), Some(ACL_SUCCESS));
    [major, minor, patch]
}

fn device_count() -> u32 {
    get!(aclrtGetDeviceCount())
}

#[test]
fn starting_with_two_devices() {
    isolated(|| {
        ok!(aclInit(ptr::null()));
        assert_eq!(call!(aclInit(ptr::null())), 100002);
        assert_eq!((device_count(), version()), (2, [1, 17, 0]));
        // SAFETY: with a device present, the name is a C string.
        assert_eq!(unsafe { CStr::from_ptr(acl().aclrtGetSocName()) }, c"Ascend910B1");
        assert_eq!(caught!(aclrtCreateStream(&mut { NULL }), "no current context"), 107002);
        let counts: [u64; 2] = [get!(aclFinalizeReference()), get!(aclFinalizeReference())];
        assert_eq!(counts, [1, 0]);
    });
}

#[test]
fn starting_with_a_stub_for_a_driver() {
    Session::new().with(Control::Driver(false)).isolated(|| {
        assert_eq!(call!(aclInit(ptr::null())), 500000);
        assert_eq!((device_count(), version()), (0, [1, 17, 0]));
        assert!(call!(aclrtGetSocName()).is_null());
    });
}

#[test]
fn memory_events_and_priorities() {
    on_device(|| {
        assert_eq!(caught!(aclrtMalloc(&mut { NULL }, 0, POLICY), "the size is 0"), 100000);
        let (memory, host) = (Memory::device(8), Memory::pinned(8));
        assert_eq!(caught!(aclrtMemcpy(memory.at, 7, host.at, 8, UP), "do not fit"), 107000);

        let (stream, mut priority) =
            (get!(aclrtCreateStreamWithConfig(99, StreamFlags::empty())), 0);
        ok!(aclrtStreamGetPriority(stream, &mut priority));
        assert_eq!(priority, 7);
        let event = get!(aclrtCreateEventExWithFlag(EventFlags::ACL_EVENT_SYNC));
        assert_eq!(caught!(aclrtResetEvent(event, stream), "can be reset"), 207000);
        ok!(aclrtDestroyEvent(event));
        ok!(aclrtDestroyStream(stream));
    });
}

#[test]
fn bad_images_names_and_launches() {
    type Id = aclrtLaunchKernelAttrId;
    let attribute = |id, word| {
        let mut attribute = aclrtLaunchKernelAttr { id, ..Default::default() };
        attribute.value.rsv = [word, 0, 0, 0];
        attribute
    };
    on_stream(|stream| {
        let (text, kernels) = (b"not an ELF object".as_ptr().cast(), Kernels::load(&["noop"]));
        assert_eq!(call!(aclrtBinaryLoadFromData(text, 17, ptr::null(), &mut { NULL })), 107000);
        let unknown = c"absent".as_ptr();
        assert_eq!(call!(aclrtBinaryGetFunction(kernels.module, unknown, &mut { NULL })), 107000);

        let timeouts =
            [Id::ACL_RT_LAUNCH_KERNEL_ATTR_TIMEOUT, Id::ACL_RT_LAUNCH_KERNEL_ATTR_TIMEOUT_US];
        for (blocks, mut attributes, words) in [
            (1, timeouts.map(|id| attribute(id, 1)).to_vec(), "both timeouts"),
            (1, vec![attribute(Id::ACL_RT_LAUNCH_KERNEL_ATTR_SCHEM_MODE, 9)], "out of range"),
            (0, vec![], "no blocks"),
        ] {
            let code = launch(kernels.function(c"noop"), blocks, stream, &mut attributes, NULL);
            assert_eq!(check_caught(LAUNCH, code, words), 107000);
        }
    });
}

#[test]
fn error_text_accumulates_until_it_is_read() {
    on_device(|| {
        for id in [7, 8] {
            assert_ne!(call!(aclrtSetDevice(id)), ACL_SUCCESS);
        }
        let text = recent_message();
        assert!(text.contains("no device 7") && text.contains("no device 8"), "{text}");
        assert!(call!(aclGetRecentErrMsg()).is_null());
    });
}

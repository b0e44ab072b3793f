//! Launching and unloading kernels in the wrong place, or at the wrong time.

use std::ptr;

use crate::support::*;

#[test]
fn a_function_stays_on_the_device_that_loaded_it() {
    on_stream(|stream| {
        let (kernels, home) = (Kernels::load(&["count_blocks"]), get!(aclrtGetCurrentContext()));
        let function = kernels.function(c"count_blocks");
        with_device(1, || {
            with_stream(|elsewhere| {
                let code = launch(function, 3, elsewhere, &mut [], Memory::device(8).at);
                check_caught(LAUNCH, code, "loaded on device 0, and is launched on device 1");
                caught!(aclrtBinaryUnLoad(kernels.module), "loaded in another context");
            });
        });
        ok!(aclrtSetCurrentContext(home));
        let count = Memory::device(8);
        assert_eq!(launch(function, 3, stream, &mut [], count.at), ACL_SUCCESS);
        ok!(aclrtSynchronizeStream(stream));
        assert_eq!(read(count.at, 8), 3_u64.to_le_bytes());
    });
}

#[test]
fn a_pending_launch_keeps_its_binary_and_its_memory() {
    on_stream(|stream| {
        let (kernels, count) = (Kernels::load(&["count_blocks"]), Memory::device(8));
        let function = kernels.function(c"count_blocks");
        stalled(|| {
            assert_eq!(launch(function, 1, stream, &mut [], count.at), ACL_SUCCESS);
            caught!(aclrtBinaryUnLoad(kernels.module), "a launch is pending");
            caught!(aclrtFree(count.at), "used by pending work");
        });
        ok!(aclrtSynchronizeStream(stream));
        drop(kernels);
        check_caught(LAUNCH, launch(function, 1, stream, &mut [], count.at), "no live function");
    });
}

#[test]
fn an_image_must_last_until_it_is_unloaded() {
    on_device(|| {
        let (mut image, mut module) = (stand_in::KernelObject::new(&["noop"]).build(), NULL);
        ok!(aclrtBinaryLoadFromData(image.as_ptr().cast(), image.len(), ptr::null(), &mut module));
        std::hint::black_box(&mut image).fill(0);
        caught!(aclrtBinaryUnLoad(module), "the image was freed or changed");
        std::hint::black_box(image);
    });
}

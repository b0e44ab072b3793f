//! Sharing a process with another user of ACL, as torch_npu is.

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use acl_sys::*;

use super::*;

/// Calls ACL, which must succeed.
macro_rules! acl {
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: the stand-in checks every handle and address, and each output outlives the call.
        assert_eq!(unsafe { Acl::load().unwrap().$function($($argument),*) }, ACL_SUCCESS)
    };
}

/// The other user, with its counts on the runtime and on one device.
struct Framework {
    device: i32,
    stream: aclrtStream,
    tensor: *mut c_void,
}

impl Framework {
    fn start(device: i32, first_answer: aclError) -> Self {
        // SAFETY: null asks for the default configuration.
        assert_eq!(unsafe { Acl::load().unwrap().aclInit(null()) }, first_answer);
        let (mut stream, mut tensor) = (null_mut(), null_mut());
        acl!(aclrtSetDevice(device));
        acl!(aclrtCreateStream(&mut stream));
        acl!(aclrtSetStreamFailureMode(stream, ACL_STOP_ON_FAILURE));
        acl!(aclrtMalloc(&mut tensor, 64, aclrtMemMallocPolicy::ACL_MEM_MALLOC_HUGE_FIRST));
        Self { device, stream, tensor }
    }

    /// Fills the tensor on its stream, which needs the framework's context to be current.
    fn work(&self, byte: u8) -> aclError {
        acl!(aclrtMemsetAsync(self.tensor, 64, byte.into(), 64, self.stream));
        // SAFETY: the stream is live.
        unsafe { Acl::load().unwrap().aclrtSynchronizeStream(self.stream) }
    }

    /// Gives how many counts on the runtime are left.
    fn stop(self) -> u64 {
        let mut left = u64::MAX;
        acl!(aclrtDestroyStream(self.stream));
        acl!(aclrtFree(self.tensor));
        acl!(aclrtResetDevice(self.device));
        acl!(aclFinalizeReference(&mut left));
        left
    }
}

fn current_context() -> aclrtContext {
    let mut context = null_mut();
    acl!(aclrtGetCurrentContext(&mut context));
    context
}

#[apply(on_the_stand_in!)]
fn the_framework_keeps_its_context_and_its_counts() {
    let framework = Framework::start(1, ACL_SUCCESS);
    let (shared, mut private) = (current_context(), null_mut());
    acl!(aclrtCreateContext(&mut private, 1));
    for theirs in [private, shared] {
        acl!(aclrtSetCurrentContext(theirs));
        scenario::run(&|| assert_eq!(current_context(), theirs), None).unwrap();
        survey();
        assert_eq!(current_context(), theirs);
    }
    assert_eq!(framework.work(1), ACL_SUCCESS);
    acl!(aclrtDestroyContext(private));
    assert_eq!((framework.stop(), ACL.report().calls_to("aclFinalize")), (0, 0));
}

#[apply(on_the_stand_in!)]
fn a_framework_may_come_and_go_meanwhile() {
    let rig = Rig::open(npu(0));
    let (memory, stream) = (rig.upload(b"kept"), rig.stream());
    let framework = Framework::start(0, ACL_ERROR_REPEAT_INITIALIZE);
    assert_eq!((framework.work(1), framework.stop()), (ACL_SUCCESS, 1));
    assert_eq!(rig.read(&memory), b"kept");
    stream.run(fill(&memory, 0)).unwrap();
}

#[apply(on_the_stand_in!)]
fn a_framework_that_came_later_outlives_the_device() {
    let rig = Rig::open(npu(0));
    let framework = Framework::start(0, ACL_ERROR_REPEAT_INITIALIZE);
    drop(rig);
    assert_eq!((framework.work(1), framework.stop()), (ACL_SUCCESS, 0));
}

#[apply(on_the_stand_in!)]
fn a_thread_with_no_context_is_never_left_with_a_private_one() {
    let framework = Framework::start(0, ACL_SUCCESS);
    let (shared, rig) = (current_context().addr(), Rig::open(npu(0)));
    thread::scope(|scope| {
        scope.spawn(|| {
            let _stream = rig.stream();
            assert_eq!(current_context().addr(), shared);
        });
    });
    drop(rig);
    framework.stop();
}

#[apply(on_the_stand_in!)]
fn binding_a_thread_makes_the_device_current() {
    let rigs = [0, 1].map(|ordinal| Rig::open(npu(ordinal)));
    for ordinal in [1, 0] {
        rigs[ordinal].bind_thread().unwrap();
        rigs[1 - ordinal].upload(b"elsewhere");
        let mut current = -1;
        acl!(aclrtGetDevice(&mut current));
        assert_eq!(current, ordinal as i32);
    }
}

#[apply(on_the_stand_in!)]
fn a_failed_task_stays_on_its_own_side() {
    let (framework, rig) = (Framework::start(0, ACL_SUCCESS), Rig::open(npu(0)));
    // SAFETY: the framework keeps its tensor until this has been dropped.
    let tensor = unsafe { rig.accelerator().borrow_memory(framework.tensor.addr() as u64, 64, ()) };
    let (tensor, stream) = (tensor.unwrap(), rig.stream());

    set(Control::FailTask(1));
    fails(rig.stream().run(fill(&tensor, 1)), ErrorKind::Device, "");
    assert_eq!((framework.work(2), rig.read(&tensor)), (ACL_SUCCESS, vec![2; 64]));

    set(Control::FailTask(1));
    assert_ne!(framework.work(3), ACL_SUCCESS);
    stream.run(fill(&tensor, 4)).unwrap();
    assert_eq!(rig.read(&tensor), [4; 64]);
    drop((tensor, stream, rig));
    framework.stop();
}

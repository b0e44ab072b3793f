//! Short ways to call the stand-in.

use std::ffi::c_void;
use std::ptr;

pub(crate) use acl_sys::*;
pub(crate) use xlane_tests::stand_in::{self, Control, GARBAGE, Session, Stall, acl, isolated};

pub(crate) type Pointer = *mut c_void;

pub(crate) const NULL: Pointer = ptr::null_mut();
pub(crate) const UP: aclrtMemcpyKind = aclrtMemcpyKind::ACL_MEMCPY_HOST_TO_DEVICE;
pub(crate) const DOWN: aclrtMemcpyKind = aclrtMemcpyKind::ACL_MEMCPY_DEVICE_TO_HOST;
pub(crate) const ACROSS: aclrtMemcpyKind = aclrtMemcpyKind::ACL_MEMCPY_DEVICE_TO_DEVICE;
pub(crate) const POLICY: aclrtMemMallocPolicy = aclrtMemMallocPolicy::ACL_MEM_MALLOC_HUGE_FIRST;

/// Calls a function, and gives what it returns.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        // SAFETY: every pointer to host memory is valid, and the stand-in checks the others.
        unsafe { acl().$function($($argument),*) }
    };
}

/// Calls a function, which must succeed.
macro_rules! ok {
    ($($call:tt)+) => {
        assert_eq!(call!($($call)+), ACL_SUCCESS, "{}", recent_message())
    };
}

/// Calls a function, which must succeed, and gives what it writes to its first argument.
macro_rules! get {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        let mut result = Default::default();
        ok!($function(&mut result, $($argument),*));
        result
    }};
}

/// Calls a function, which must fail and record one violation that has these words in it.
macro_rules! caught {
    ($function:ident $arguments:tt, $words:expr) => {
        check_caught(stringify!($function), call!($function $arguments), $words)
    };
}

#[track_caller]
pub(crate) fn check_caught(function: &str, code: aclError, words: &str) -> aclError {
    let violations = stand_in::take_violations();
    assert_ne!(code, ACL_SUCCESS, "{function} was not refused");
    let is_it = |text: &str| text.starts_with(&format!("{function}: ")) && text.contains(words);
    assert!(matches!(&violations[..], [only] if is_it(only)), "no `{words}` in {violations:?}");
    code
}

pub(crate) fn recent_message() -> String {
    let text = call!(aclGetRecentErrMsg());
    // SAFETY: it is a C string, until the next call.
    let text = (!text.is_null()).then(|| unsafe { std::ffi::CStr::from_ptr(text) });
    text.unwrap_or_default().to_string_lossy().into()
}

/// Runs `body` with the runtime initialised and device `id` set.
pub(crate) fn with_device(id: i32, body: impl FnOnce()) {
    let code = call!(aclInit(ptr::null()));
    assert!(matches!(code, ACL_SUCCESS | ACL_ERROR_REPEAT_INITIALIZE), "{code}");
    ok!(aclrtSetDevice(id));
    body();
    ok!(aclrtResetDevice(id));
    ok!(aclFinalizeReference(&mut 0));
}

/// Runs `body` on device 0 of a fresh stand-in.
pub(crate) fn on_device(body: impl FnOnce()) {
    isolated(|| with_device(0, body));
}

/// As [`on_device`], with a stream.
pub(crate) fn on_stream(body: impl FnOnce(aclrtStream)) {
    on_device(|| with_stream(body));
}

pub(crate) fn with_stream(body: impl FnOnce(aclrtStream)) {
    let stream = get!(aclrtCreateStream());
    body(stream);
    ok!(aclrtDestroyStream(stream));
}

/// Runs `body` while no stream makes progress.
pub(crate) fn stalled(body: impl FnOnce()) {
    stand_in::set(Control::Stall(Stall::Abortable));
    body();
    stand_in::set(Control::Stall(Stall::Off));
}

pub(crate) fn is_idle(stream: aclrtStream) -> bool {
    let mut status = aclrtStreamStatus::default();
    ok!(aclrtStreamQuery(stream, &mut status));
    status == aclrtStreamStatus::ACL_STREAM_STATUS_COMPLETE
}

/// Device or pinned memory, which is freed when it is dropped.
pub(crate) struct Memory {
    pub(crate) at: Pointer,
    is_pinned: bool,
}

impl Memory {
    pub(crate) fn device(len: usize) -> Self {
        Self { at: get!(aclrtMalloc(len, POLICY)), is_pinned: false }
    }

    pub(crate) fn pinned(len: usize) -> Self {
        Self { at: get!(aclrtMallocHost(len)), is_pinned: true }
    }

    pub(crate) fn holding(bytes: &[u8]) -> Self {
        let memory = Self::device(bytes.len());
        upload(memory.at, bytes);
        memory
    }

    pub(crate) fn plus(&self, offset: usize) -> Pointer {
        self.at.wrapping_byte_add(offset)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        match self.is_pinned {
            _ if std::thread::panicking() => {}
            true => ok!(aclrtFreeHost(self.at)),
            false => ok!(aclrtFree(self.at)),
        }
    }
}

pub(crate) fn upload(to: Pointer, bytes: &[u8]) {
    ok!(aclrtMemcpy(to, bytes.len(), bytes.as_ptr().cast(), bytes.len(), UP));
}

/// Reads device or pinned memory.
pub(crate) fn read(from: Pointer, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    ok!(aclrtMemcpy(
        bytes.as_mut_ptr().cast(),
        len,
        from,
        len,
        aclrtMemcpyKind::ACL_MEMCPY_DEFAULT
    ));
    bytes
}

/// Bytes that do not repeat at any power of two.
pub(crate) fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8).collect()
}

/// A loaded binary, and the image that it borrows. It is unloaded when it is dropped.
pub(crate) struct Kernels {
    pub(crate) module: aclrtBinHandle,
    _image: Vec<u8>,
}

impl Kernels {
    pub(crate) fn load(names: &[&str]) -> Self {
        let (image, mut module) = (stand_in::KernelObject::new(names).build(), NULL);
        ok!(aclrtBinaryLoadFromData(image.as_ptr().cast(), image.len(), ptr::null(), &mut module));
        Self { module, _image: image }
    }

    pub(crate) fn function(&self, name: &std::ffi::CStr) -> aclrtFuncHandle {
        let mut function = NULL;
        ok!(aclrtBinaryGetFunction(self.module, name.as_ptr(), &mut function));
        function
    }
}

impl Drop for Kernels {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            ok!(aclrtBinaryUnLoad(self.module));
        }
    }
}

pub(crate) const LAUNCH: &str = "aclrtLaunchKernelWithHostArgs";

/// Launches a kernel whose one argument is `memory`.
pub(crate) fn launch(
    function: aclrtFuncHandle,
    blocks: u32,
    stream: aclrtStream,
    attributes: &mut [aclrtLaunchKernelAttr],
    mut memory: Pointer,
) -> aclError {
    let mut config =
        aclrtLaunchKernelCfg { attrs: attributes.as_mut_ptr(), numAttrs: attributes.len() };
    let (arguments, none) = ((&raw mut memory).cast(), ptr::null_mut());
    call!(aclrtLaunchKernelWithHostArgs(
        function,
        blocks,
        stream,
        &mut config,
        arguments,
        8,
        none,
        0
    ))
}

//! What a call to the driver returned, and what that means.

use std::ffi::{CStr, c_char};
use std::ptr;

use cudarc::driver::sys::CUresult::{self, *};
use xlane_core::{Error, ErrorKind, Result};

use super::library::probed::{cuGetErrorName, cuGetErrorString};

#[derive(Clone, Copy)]
#[must_use]
pub(super) struct Status {
    function: &'static str,
    code: CUresult,
}

impl Status {
    pub(super) fn new(function: &'static str, code: CUresult) -> Self {
        Self { function, code }
    }

    pub(super) fn check(self) -> Result<()> {
        if self.code == CUDA_SUCCESS { Ok(()) } else { Err(self.error()) }
    }

    /// Like [`check`](Self::check), but `harmless` gives `false`.
    pub(super) fn check_unless(self, harmless: CUresult) -> Result<bool> {
        if self.code == harmless { Ok(false) } else { self.check().map(|()| true) }
    }

    /// Like [`check`](Self::check), with the cure for a driver that does not start.
    pub(super) fn check_start(self) -> Result<()> {
        let (kind, advice) = match self.code {
            CUDA_ERROR_NO_DEVICE => (
                ErrorKind::NotFound,
                "the driver finds no GPU; see `nvidia-smi` and CUDA_VISIBLE_DEVICES",
            ),
            CUDA_ERROR_STUB_LIBRARY => (
                ErrorKind::NotFound,
                "libcuda.so is the toolkit's stub; take its folder out of LD_LIBRARY_PATH",
            ),
            _ => (ErrorKind::Device, "the driver does not start; see `nvidia-smi`"),
        };
        self.check().map_err(|error| Error::new(kind, format_args!("{advice} ({error})")))
    }

    /// Whether a fault has ended the context, and with it all the work in its streams.
    pub(super) fn is_fatal(self) -> bool {
        matches!(
            self.code,
            CUDA_ERROR_CONTAINED
                | CUDA_ERROR_ILLEGAL_ADDRESS
                | CUDA_ERROR_LAUNCH_TIMEOUT
                | CUDA_ERROR_ASSERT
                | CUDA_ERROR_HARDWARE_STACK_ERROR
                | CUDA_ERROR_ILLEGAL_INSTRUCTION
                | CUDA_ERROR_MISALIGNED_ADDRESS
                | CUDA_ERROR_INVALID_ADDRESS_SPACE
                | CUDA_ERROR_INVALID_PC
                | CUDA_ERROR_LAUNCH_FAILED
                | CUDA_ERROR_TENSOR_MEMORY_LEAK
                | CUDA_ERROR_MPS_CLIENT_TERMINATED
                | CUDA_ERROR_EXTERNAL_DEVICE
        )
    }

    #[cold]
    fn error(self) -> Error {
        let kind = match self.code {
            CUDA_ERROR_OUT_OF_MEMORY => ErrorKind::OutOfMemory,
            CUDA_ERROR_NOT_FOUND => ErrorKind::NotFound,
            CUDA_ERROR_NOT_PERMITTED => ErrorKind::PermissionDenied,
            CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED => ErrorKind::AlreadyExists,
            CUDA_ERROR_TOO_MANY_PEERS => ErrorKind::LimitExceeded,
            CUDA_ERROR_INVALID_IMAGE | CUDA_ERROR_INVALID_PTX => ErrorKind::InvalidArgument,
            CUDA_ERROR_NOT_SUPPORTED
            | CUDA_ERROR_PEER_ACCESS_UNSUPPORTED
            | CUDA_ERROR_NO_BINARY_FOR_GPU
            | CUDA_ERROR_UNSUPPORTED_PTX_VERSION => ErrorKind::Unsupported,
            _ => ErrorKind::Device,
        };
        let mut message = format!("{} failed with code {}", self.function, self.code as u32);
        message.extend(self.ask(cuGetErrorName).map(|name| format!(", {name}")));
        message.extend(self.ask(cuGetErrorString).map(|meaning| format!(": {meaning}")));
        if self.is_fatal() {
            message += "; this process cannot use the GPU again";
        }
        Error::new(kind, message).with_driver_code(self.code as i32)
    }

    fn ask(self, describe: unsafe fn(CUresult, *mut *const c_char) -> CUresult) -> Option<String> {
        let mut text = ptr::null();
        // SAFETY: a status comes from a loaded driver, which gives a static string or none.
        unsafe {
            let is_known = describe(self.code, &mut text) == CUDA_SUCCESS && !text.is_null();
            is_known.then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
        }
    }
}

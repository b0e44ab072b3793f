//! Finding the driver's library, and calling it without a panic.

use std::sync::LazyLock;
use std::{fmt, mem};

use cudarc::driver::sys::{self, CUdeviceptr, CUmemcpyAttributes, CUresult, CUstream};
use xlane_core::{Error, ErrorKind, Result};

/// In the order that cudarc tries them.
const NAMES: [&str; 2] = ["libcuda.so", "libcuda.so.1"];
const OLDEST: Version = Version(12_000);
const FIRST_WITH_BATCHES: Version = Version(12_080);

/// cudarc panics on a symbol that is absent, so [`call`] reaches only those that were probed.
macro_rules! probed {
    ($($name:ident)*) => {
        pub(super) mod probed {
            pub(in crate::cuda) use cudarc::driver::sys::{$($name),*};
        }
        const PROBED: &[&str] = &[$(stringify!($name)),*];
    };
}

probed! {
    cuDriverGetVersion cuGetErrorName cuGetErrorString cuInit cuThreadExchangeStreamCaptureMode
    cuDeviceGet cuDeviceGetAttribute cuDeviceGetCount cuDeviceGetName cuDeviceGetUuid_v2
    cuDeviceTotalMem_v2 cuDevicePrimaryCtxRetain cuDevicePrimaryCtxRelease_v2
    cuCtxPushCurrent_v2 cuCtxPopCurrent_v2 cuCtxSetCurrent cuCtxEnablePeerAccess
    cuCtxGetStreamPriorityRange
    cuMemAlloc_v2 cuMemFree_v2 cuMemHostAlloc cuMemFreeHost cuMemHostRegister_v2 cuMemHostUnregister
    cuMemGetAddressRange_v2 cuPointerGetAttributes cuMemcpyAsync cuMemsetD8Async
    cuIpcGetMemHandle cuIpcOpenMemHandle_v2 cuIpcCloseMemHandle
    cuStreamCreateWithPriority cuStreamDestroy_v2 cuStreamQuery cuStreamSynchronize
    cuStreamWaitEvent cuLaunchHostFunc cuEventCreate cuEventDestroy_v2 cuEventQuery cuEventRecord
    cuModuleLoadDataEx cuModuleUnload cuModuleGetFunction cuLaunchKernelEx
}

/// Calls the driver, which must have been loaded, and gives its status.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::cuda::status::Status::new(
            stringify!($name),
            $crate::cuda::library::probed::$name($($argument),*),
        )
    };
}
pub(super) use call;

/// `cuMemcpyBatchAsync` as CUDA 12.8 introduced it. CUDA 13 adds a `_v2` and keeps this one.
pub(super) type BatchCopy = unsafe extern "C" fn(
    dsts: *mut CUdeviceptr,
    srcs: *mut CUdeviceptr,
    sizes: *mut usize,
    count: usize,
    attributes: *mut CUmemcpyAttributes,
    attribute_starts: *mut usize,
    attribute_count: usize,
    failed_index: *mut usize,
    stream: CUstream,
) -> CUresult;

/// A driver that is loaded and initialised, and stays so.
pub(super) struct Library {
    pub(super) version: Version,
    pub(super) batch_copy: Option<BatchCopy>,
}

/// The newest CUDA that a driver supports.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) struct Version(i32);

impl Library {
    pub(super) fn get() -> Result<&'static Self> {
        static LIBRARY: LazyLock<Result<Library>> = LazyLock::new(Library::load);
        LIBRARY.as_ref().map_err(Clone::clone)
    }

    fn load() -> Result<Self> {
        keep_loaded()?;
        // SAFETY: the library is NVIDIA's driver, and cudarc tries a name that has just loaded.
        let library = unsafe { sys::culib() };
        // SAFETY: the symbol is not used.
        let is_absent = |name: &&&str| unsafe { library.get::<*const ()>(**name) }.is_err();
        if let Some(name) = PROBED.iter().find(is_absent) {
            return Err(too_old(format_args!("lacks {name}")));
        }
        let mut version = Version(0);
        // SAFETY: the symbols are there, the pointer is valid, and the type is the symbol's.
        let batch_copy = unsafe {
            call!(cuInit(0)).check_start()?;
            call!(cuDriverGetVersion(&mut version.0)).check()?;
            library.get::<BatchCopy>("cuMemcpyBatchAsync").ok().map(|symbol| *symbol)
        };
        if version < OLDEST {
            return Err(too_old(format_args!("supports only {version}")));
        }
        Ok(Self { version, batch_copy: batch_copy.filter(|_| version >= FIRST_WITH_BATCHES) })
    }
}

fn keep_loaded() -> Result<()> {
    let mut failures = Vec::new();
    for name in NAMES {
        // SAFETY: the library of this name is NVIDIA's driver, which is safe to load.
        match unsafe { libloading::Library::new(name) } {
            Ok(library) => {
                mem::forget(library);
                return Ok(());
            }
            Err(error) => {
                failures.push(std::error::Error::source(&error).unwrap_or(&error).to_string());
            }
        }
    }
    let message = format_args!(
        "NVIDIA's driver library does not load ({}); install the driver, or add its folder to \
         LD_LIBRARY_PATH",
        failures.join("; ")
    );
    Err(Error::new(ErrorKind::NotFound, message))
}

fn too_old(fault: fmt::Arguments<'_>) -> Error {
    let message = format_args!("NVIDIA's driver {fault}; install one for {OLDEST} or later");
    Error::new(ErrorKind::Unsupported, message)
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CUDA {}.{}", self.0 / 1000, self.0 % 1000 / 10)
    }
}

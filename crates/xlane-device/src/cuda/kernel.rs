//! Loading PTX, and launching its kernels.

use std::ffi::{CStr, CString, c_void};
use std::{mem, ptr};

use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::sys::{
    self, CUfunction, CUjit_option, CUlaunchAttribute, CUlaunchAttributeID, CUlaunchConfig,
    CUmodule, CUstream,
};
use xlane_core::{Error, ErrorKind, Result};

use super::context::{Context, Entered};
use super::library::call;
use crate::accelerator::LaunchConfig;

/// The largest launch that a device takes.
pub(super) struct LaunchLimits {
    blocks: u32,
    threads_per_block: u32,
    dynamic_buffer: u32,
    is_cooperative: bool,
}

impl LaunchLimits {
    pub(super) fn of(context: &Context) -> Result<Self> {
        Ok(Self {
            blocks: context.attribute(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
            threads_per_block: context.attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            dynamic_buffer: context.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?,
            is_cooperative: context.attribute(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH)? != 0,
        })
    }

    pub(super) fn check(&self, config: &LaunchConfig) -> Result<()> {
        let unsupported = [
            ("all_cores_at_once", config.all_cores_at_once && !self.is_cooperative),
            ("engine", config.engine.is_some()),
            ("block_offset", config.block_offset != 0),
            ("block_prefetch", config.block_prefetch),
            ("dump", config.dump),
            ("profile", config.profile),
            ("timeout", config.timeout.is_some()),
        ];
        if let Some((name, _)) = unsupported.iter().find(|(_, is_set)| *is_set) {
            let message = format_args!("this GPU cannot launch with `{name}`");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let sizes = [
            ("blocks", config.blocks, self.blocks),
            ("threads_per_block", config.threads_per_block, self.threads_per_block),
            ("dynamic_buffer", config.dynamic_buffer, self.dynamic_buffer),
        ];
        if let Some((name, size, max)) = sizes.iter().find(|(_, size, max)| size > max) {
            let message = format_args!("`{name}` is {size}, and this GPU takes at most {max}");
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        }
        Ok(())
    }
}

/// The driver is told no length, and would read past the end of a binary that was cut short. So
/// it is given only text.
fn ptx(image: &[u8]) -> Result<CString> {
    let is_text = |text: &&str| text.chars().all(|c| !c.is_control() || c.is_ascii_whitespace());
    let text = str::from_utf8(image.strip_suffix(b"\0").unwrap_or(image)).ok().filter(is_text);
    text.and_then(|text| CString::new(text).ok()).ok_or_else(|| {
        Error::new(ErrorKind::InvalidArgument, "the image is not PTX; compile it with `nvcc --ptx`")
    })
}

pub(super) fn load(_: &Entered, image: &[u8]) -> Result<CUmodule> {
    let (text, mut module, mut log) = (ptx(image)?, ptr::null_mut(), [0_u8; 1024]);
    let mut names =
        [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(log.len() - 1)];
    let (image, names, values) = (text.as_ptr().cast(), names.as_mut_ptr(), values.as_mut_ptr());
    // SAFETY: a context is current, the text ends in a zero, and the log is as long as is stated.
    let loaded = unsafe { call!(cuModuleLoadDataEx(&mut module, image, 2, names, values)) }.check();
    let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
    match (loaded, log.lines().next()) {
        (Err(error), Some(complaint)) => Err(error.context(complaint)),
        (loaded, _) => loaded.map(|()| module),
    }
}

/// # Safety
/// `stream` and `function` must be live and of the current context, and `arguments` must suit it.
pub(super) unsafe fn launch(
    stream: CUstream,
    function: CUfunction,
    config: &LaunchConfig,
    arguments: &[u8],
) -> Result<()> {
    // SAFETY: zeros mean an attribute that is ignored.
    let mut cooperative: CUlaunchAttribute = unsafe { mem::zeroed() };
    cooperative.id = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
    cooperative.value.cooperative = 1;
    let shape = CUlaunchConfig {
        gridDimX: config.blocks,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: config.threads_per_block,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: config.dynamic_buffer,
        hStream: stream,
        attrs: &mut cooperative,
        numAttrs: config.all_cores_at_once.into(),
    };
    let key = |key: u32| ptr::without_provenance_mut::<c_void>(key as usize);
    let mut len = arguments.len();
    let mut packed = [
        key(sys::CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT),
        arguments.as_ptr().cast_mut().cast(),
        key(sys::CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT),
        ptr::from_mut(&mut len).cast(),
        key(sys::CU_LAUNCH_PARAM_END_AS_INT),
    ];
    let packed = if arguments.is_empty() { ptr::null_mut() } else { packed.as_mut_ptr() };
    // SAFETY: the caller vouches for the launch. The driver copies the arguments before it returns.
    unsafe { call!(cuLaunchKernelEx(&shape, function, ptr::null_mut(), packed)) }.check()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_text_reaches_the_driver() {
        for image in [&b".version 7.0\r\n\t// \xc2\xb5\n"[..], b".version 7.0\0"] {
            assert!(ptx(image).unwrap().to_bytes().starts_with(b".version 7.0"));
        }
        for image in [&b"\x7fELF"[..], b"\x50\xed\x55\xba", b".version\0 7.0"] {
            assert_eq!(ptx(image).unwrap_err().kind(), ErrorKind::InvalidArgument);
        }
    }
}

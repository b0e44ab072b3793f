//! Loading kernels, and the attributes of a launch.

use std::ptr;
use std::time::Duration;

use acl_sys::*;
use arrayvec::ArrayVec;
use xlane_core::{Error, ErrorKind, Result};

use super::error::{call, log, recent_message};
use super::{Ascend, address, pointer, stream};
use crate::accelerator::driver::Raw;
use crate::accelerator::{EngineKind, LaunchConfig};

/// The hardware counts a timeout in at most this many intervals.
const MOST_INTERVALS: u64 = 254;

/// # Safety
/// `image` stays in place until the module is unloaded.
pub(super) unsafe fn load(device: &Ascend, image: &[u8]) -> Result<Raw> {
    let (acl, _visit, mut module) = (device.acl, device.enter()?, ptr::null_mut());
    // SAFETY: the binary only borrows the image, which the caller keeps.
    let binary = unsafe { acl.aclrtCreateBinary(image.as_ptr().cast(), image.len()) };
    if binary.is_null() {
        let message = format_args!("aclrtCreateBinary gave nothing: {}", recent_message(acl));
        return Err(Error::new(ErrorKind::Device, message));
    }
    // SAFETY: the binary is live and ours alone, and `module` outlives the call.
    unsafe {
        call!(acl, aclrtBinaryLoad(binary, &mut module))
            .inspect_err(|_| log(call!(acl, aclrtDestroyBinary(binary))))?;
    }
    Ok(Raw { handle: address(module), companion: address(binary) })
}

/// # Safety
/// `module` came from [`load`], no launch of it is pending, and it is not used again.
pub(super) unsafe fn unload(device: &Ascend, module: Raw) -> Result<()> {
    let _visit = device.enter()?;
    // SAFETY: the caller vouches for the module.
    unsafe {
        let unloaded = call!(device.acl, aclrtBinaryUnLoad(pointer(module.handle)));
        unloaded.and(call!(device.acl, aclrtDestroyBinary(pointer(module.companion))))
    }
}

pub(super) fn check(device: &Ascend, config: &LaunchConfig) -> Result<()> {
    if config.threads_per_block != 1 {
        let threads = config.threads_per_block;
        let message = format_args!("a block on an Ascend device has 1 thread, not {threads}");
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    let Some(timeout) = config.timeout else { return Ok(()) };
    let (_visit, mut interval) = (device.enter()?, 0);
    // SAFETY: `interval` outlives the call.
    unsafe { call!(device.acl, aclrtGetOpTimeOutInterval(&mut interval)) }?;
    let longest = Duration::from_micros(interval.saturating_mul(MOST_INTERVALS));
    if timeout > longest {
        let message = format_args!(
            "a kernel's timeout of {timeout:?} is past the limit of {longest:?}; give none for no limit"
        );
        return Err(Error::new(ErrorKind::LimitExceeded, message));
    }
    Ok(())
}

/// # Safety
/// As for [`Driver::launch`](crate::accelerator::driver::Driver::launch).
pub(super) unsafe fn launch(
    device: &Ascend,
    stream: Raw,
    function: Raw,
    config: &LaunchConfig,
    arguments: &[u8],
) -> Result<()> {
    let _visit = stream::enter(device, stream)?;
    let mut attributes = attributes(config);
    let mut list =
        aclrtLaunchKernelCfg { attrs: attributes.as_mut_ptr(), numAttrs: attributes.len() };
    // A kernel with no arguments ignores these, and the runtime is never shown an empty block.
    let arguments = if arguments.is_empty() { &[0; 8] } else { arguments };
    // SAFETY: the caller vouches for the kernel. The runtime copies the attributes and the
    // arguments, and writes into the latter only to fill in placeholders, of which there are none.
    unsafe {
        call!(
            device.acl,
            aclrtLaunchKernelWithHostArgs(
                pointer(function.handle),
                config.blocks,
                pointer(stream.handle),
                if list.numAttrs == 0 { ptr::null_mut() } else { &raw mut list },
                arguments.as_ptr().cast_mut().cast(),
                arguments.len(),
                ptr::null_mut(),
                0,
            )
        )
    }
}

/// Only what differs from the default, since a product may refuse an attribute that it lacks.
fn attributes(config: &LaunchConfig) -> ArrayVec<aclrtLaunchKernelAttr, 8> {
    let mut list = ArrayVec::new();
    macro_rules! add {
        ($id:ident, $field:ident = $value:expr) => {
            if let Some(value) = $value {
                // The rest of the union stays zero.
                let id = aclrtLaunchKernelAttrId::$id;
                let mut attribute = aclrtLaunchKernelAttr { id, ..Default::default() };
                attribute.value.$field = value;
                list.push(attribute);
            }
        };
    }
    let (on, nonzero) = (|flag: bool| flag.then_some(1), |n: u32| (n > 0).then_some(n));
    let engine = config.engine.map(|engine| match engine {
        EngineKind::Cube => aclrtEngineType::ACL_RT_ENGINE_TYPE_AIC,
        EngineKind::Vector => aclrtEngineType::ACL_RT_ENGINE_TYPE_AIV,
    });
    let timeout = config.timeout.map(|timeout| {
        // Rounded up, since zero would mean no limit.
        let micros = timeout.as_nanos().div_ceil(1000);
        aclrtTimeoutUs { timeoutLow: micros as u32, timeoutHigh: (micros >> 32) as u32 }
    });
    add!(ACL_RT_LAUNCH_KERNEL_ATTR_SCHEM_MODE, schemMode = on(config.all_cores_at_once));
    add!(ACL_RT_LAUNCH_KERNEL_ATTR_DYN_UBUF_SIZE, dynUBufSize = nonzero(config.dynamic_buffer));
    add!(ACL_RT_LAUNCH_KERNEL_ATTR_ENGINE_TYPE, engineType = engine);
    add!(ACL_RT_LAUNCH_KERNEL_ATTR_BLOCKDIM_OFFSET, blockDimOffset = nonzero(config.block_offset));
    add!(
        ACL_RT_LAUNCH_KERNEL_ATTR_BLOCK_TASK_PREFETCH,
        isBlockTaskPrefetch = on(config.block_prefetch)
    );
    add!(ACL_RT_LAUNCH_KERNEL_ATTR_DATA_DUMP, isDataDump = on(config.dump));
    add!(ACL_RT_LAUNCH_KERNEL_ATTR_ENABLE_PROFILING, enableProfiling = on(config.profile));
    add!(ACL_RT_LAUNCH_KERNEL_ATTR_TIMEOUT_US, timeoutUs = timeout);
    list
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(config: &LaunchConfig) -> Vec<(u32, [u32; 4])> {
        // SAFETY: every byte of the union was zeroed first, and any bits are valid words.
        attributes(config).iter().map(|it| (it.id.0, unsafe { it.value.rsv })).collect()
    }

    #[test]
    fn each_attribute_has_its_id_and_no_stray_bytes() {
        assert_eq!(encoded(&LaunchConfig::new(8)), []);
        let config = LaunchConfig {
            all_cores_at_once: true,
            dynamic_buffer: 4096,
            engine: Some(EngineKind::Vector),
            block_offset: 3,
            block_prefetch: true,
            dump: true,
            profile: true,
            timeout: Some(Duration::from_micros(5 << 32) + Duration::from_nanos(1)),
            ..LaunchConfig::new(8)
        };
        let words = [
            (1, 1, 0),
            (2, 4096, 0),
            (3, 1, 0),
            (4, 3, 0),
            (5, 1, 0),
            (6, 1, 0),
            (9, 1, 0),
            (8, 1, 5),
        ];
        assert_eq!(encoded(&config), words.map(|(id, low, high)| (id, [low, high, 0, 0])));
    }
}

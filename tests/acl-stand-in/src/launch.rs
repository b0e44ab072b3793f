//! Launching kernels.

use std::collections::BTreeSet;
use std::time::Duration;

use device_sim::kernel::Launch;

use crate::all_gather;
use crate::prelude::*;

type Id = aclrtLaunchKernelAttrId;

const INVALID: aclError = ACL_ERROR_RT_PARAM_INVALID;

/// A timeout is rounded up to between 1 and [`MOST_INTERVALS`] of these. The value is our own.
const INTERVAL_MICROSECONDS: u64 = 250_000;
const MOST_INTERVALS: u64 = 254;

#[apply(export)]
fn aclrtGetOpTimeOutInterval(microseconds: Out<u64>) -> Result {
    runtime().context()?;
    microseconds.set(INTERVAL_MICROSECONDS)
}

#[apply(export)]
fn aclrtLaunchKernelWithHostArgs(
    function: Pointer,
    blocks: u32,
    stream: Pointer,
    config: Array<aclrtLaunchKernelCfg>,
    arguments: Pointer,
    size: usize,
    _placeholders: Array<aclrtPlaceHolderInfo>,
    placeholder_count: usize,
) -> Result {
    let mut runtime = runtime();
    let (queue, device) = runtime.stream(stream).map(|it| (it.queue.clone(), it.device))?;
    let function = runtime.functions.get(function.addr())?;
    let module = runtime.modules.get(function.module)?;
    require!(
        module.device == device,
        ACL_ERROR_RT_INVALID_DEVICE_FUNCTION,
        "`{}` was loaded on device {}, and is launched on device {device}",
        function.name,
        module.device
    );
    require!(blocks > 0, INVALID, "a launch has no blocks");
    if placeholder_count > 0 {
        return Err(Failure::new(ACL_ERROR_RT_FEATURE_NOT_SUPPORT, "no placeholder is simulated"));
    }
    // SAFETY: the caller gave the count and the size.
    let (attributes, arguments) = unsafe {
        let list = config.read(usize::from(!config.0.is_null()))?.pop().unwrap_or_default();
        (Array(list.attrs).read(list.numAttrs)?, Array(arguments.cast()).read(size)?)
    };
    let timeout = check_attributes(&attributes)?;
    let launch =
        Launch { name: &function.name, device, blocks: blocks.into(), arguments: &arguments };
    let task = match launch.name {
        all_gather::NAME => all_gather::prepare(&launch, &attributes)?,
        _ => launch.prepare()?,
    };
    Ok(queue.submit(task.within(timeout).holding(module.launches.clone()))?)
}

/// Gives the timeout, as the hardware would round it.
fn check_attributes(attributes: &[aclrtLaunchKernelAttr]) -> Result<Option<Duration>> {
    let (mut seen, mut timeout) = (BTreeSet::new(), None);
    for &aclrtLaunchKernelAttr { id, value } in attributes {
        require!(seen.insert(id.0), INVALID, "{id:?} is given twice");
        // SAFETY: the caller zeroes the bytes that it does not use, which is what is checked.
        let words = unsafe { value.rsv };
        let value = words.iter().rfold(0, |value, &word| value << 32 | u128::from(word));
        let most: u64 = match id {
            Id::ACL_RT_LAUNCH_KERNEL_ATTR_SCHEM_MODE
            | Id::ACL_RT_LAUNCH_KERNEL_ATTR_ENGINE_TYPE
            | Id::ACL_RT_LAUNCH_KERNEL_ATTR_BLOCK_TASK_PREFETCH
            | Id::ACL_RT_LAUNCH_KERNEL_ATTR_DATA_DUMP
            | Id::ACL_RT_LAUNCH_KERNEL_ATTR_ENABLE_PROFILING => 1,
            Id::ACL_RT_LAUNCH_KERNEL_ATTR_TIMEOUT => u16::MAX.into(),
            Id::ACL_RT_LAUNCH_KERNEL_ATTR_DYN_UBUF_SIZE
            | Id::ACL_RT_LAUNCH_KERNEL_ATTR_BLOCKDIM_OFFSET => u32::MAX.into(),
            Id::ACL_RT_LAUNCH_KERNEL_ATTR_TIMEOUT_US => u64::MAX,
            _ => return Err(Failure::mistake(INVALID, format_args!("{id:?} is unknown"))),
        };
        require!(value <= most.into(), INVALID, "{id:?} is out of range, or has stray bytes");
        let microseconds = match id {
            Id::ACL_RT_LAUNCH_KERNEL_ATTR_TIMEOUT => value as u64 * 1_000_000,
            Id::ACL_RT_LAUNCH_KERNEL_ATTR_TIMEOUT_US => value as u64,
            _ => continue,
        };
        require!(timeout.replace(microseconds).is_none(), INVALID, "both timeouts are given");
    }
    Ok(timeout.filter(|&microseconds| microseconds > 0).map(|microseconds| {
        let intervals = microseconds.div_ceil(INTERVAL_MICROSECONDS).min(MOST_INTERVALS);
        Duration::from_micros(intervals * INTERVAL_MICROSECONDS)
    }))
}

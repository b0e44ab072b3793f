//! The kernels that need no file: linked in for the host, and committed as PTX for CUDA.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use xlane_core::Result;

use super::shared_object::HostFunction;
use super::{Code, Kernel};
use crate::host::{Block, Export, Stop};
use crate::object::unknown_kernel;
use crate::{Bundle, Cores, KernelInfo, Target, describe_kernel};

const HOST_KERNELS: [(&str, Export); 2] =
    [("busy", describe_kernel!(busy, u64)), ("noop", describe_kernel!(noop, ()))];

pub(super) fn bundle() -> &'static Bundle {
    static BUNDLE: LazyLock<Bundle> = LazyLock::new(|| {
        Bundle::parse(include_bytes!("../../kernels/built_in.ptx")).expect("a test reads this PTX")
    });
    &BUNDLE
}

pub(super) fn host_kernel(name: &str) -> Result<Kernel> {
    let Some((_, export)) = HOST_KERNELS.into_iter().find(|(known, _)| *known == name) else {
        return Err(unknown_kernel(Target::HOST, name, HOST_KERNELS.iter().map(|(name, _)| *name)));
    };
    let argument_size = Some(export.argument_size);
    let info = KernelInfo { name: name.into(), cores: Cores::Any, argument_size };
    let function = HostFunction { name: name.into(), export, _object: None };
    Ok(Kernel { info, code: Code::Host(Arc::new(function)) })
}

fn noop(_: &Block, (): ()) -> Result<(), Stop> {
    Ok(())
}

/// Stands for work of a known length. That work does not get done while it is parked.
fn busy(block: &Block, microseconds: u64) -> Result<(), Stop> {
    /// A longer step was spent parked, or off the core.
    const LONGEST_STEP: Duration = Duration::from_micros(5);
    let (mut left, mut last) = (Duration::from_micros(microseconds), Instant::now());
    while !left.is_zero() {
        block.yield_point()?;
        let now = Instant::now();
        (left, last) = (left.saturating_sub(LONGEST_STEP.min(now - last)), now);
    }
    Ok(())
}

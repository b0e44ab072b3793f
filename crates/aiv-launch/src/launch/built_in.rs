//! The kernels that need no file: linked in for the host, and committed as PTX for CUDA.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};
use std::{ptr, slice};

use xlane_core::Result;

use super::shared_object::HostFunction;
use super::{Code, Kernel};
use crate::host::{Block, Export, Stop};
use crate::object::unknown_kernel;
use crate::{Bundle, Cores, KernelInfo, Target, describe_kernel};

const HOST_KERNELS: [(&str, Export); 3] = [
    ("add_u32", describe_kernel!(add_u32, [u64; 3])),
    ("busy", describe_kernel!(busy, u64)),
    ("noop", describe_kernel!(noop, ())),
];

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

/// # Safety
/// There are `count` aligned words at `address`, which nothing else uses meanwhile.
unsafe fn add_u32(block: &Block, [address, count, addend]: [u64; 3]) -> Result<(), Stop> {
    const WORDS_BETWEEN_YIELDS: usize = 4096;
    let (words, share) =
        (ptr::with_exposed_provenance_mut::<u32>(address as usize), block.share(count as usize));
    for start in share.clone().step_by(WORDS_BETWEEN_YIELDS) {
        block.yield_point()?;
        let len = WORDS_BETWEEN_YIELDS.min(share.end - start);
        // SAFETY: these are among the caller's words, and no other block has them.
        for word in unsafe { slice::from_raw_parts_mut(words.add(start), len) } {
            *word = word.wrapping_add(addend as u32);
        }
    }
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

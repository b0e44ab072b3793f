//! How a kernel is launched.

use std::time::Duration;

/// The shape and attributes of a launch. A device refuses an attribute that it cannot honour.
///
/// ```
/// use std::time::Duration;
/// use xlane_device::accelerator::{Engine, LaunchConfig};
///
/// let mut config = LaunchConfig::new(8);
/// config.engine = Some(Engine::Vector);
/// config.timeout = Some(Duration::from_secs(5));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LaunchConfig {
    /// How many blocks run the kernel. It is not zero.
    pub blocks: u32,
    /// How many threads each block has. It is not zero, and on Ascend it is 1.
    pub threads_per_block: u32,
    /// Start only when there are free cores for all the blocks: Ascend's scheduling mode 1.
    pub all_cores_at_once: bool,
    /// Bytes of on-chip memory for each block, beyond what the kernel declares.
    pub dynamic_buffer: u32,
    /// Which kind of core runs the kernel, if that is not the kernel's own choice.
    pub engine: Option<Engine>,
    /// The number of the first block.
    pub block_offset: u32,
    /// Keep the device from fetching the next task while this one runs.
    pub block_prefetch: bool,
    /// Take part in the runtime's data dump.
    pub dump: bool,
    /// Take part in the runtime's profiling.
    pub profile: bool,
    /// How long the kernel may run, which the device rounds up. It is not zero.
    pub timeout: Option<Duration>,
}

/// A kind of core on an Ascend device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Engine {
    /// The matrix cores (AIC).
    Cube,
    /// The vector cores (AIV).
    Vector,
}

impl LaunchConfig {
    /// `blocks` blocks of one thread, with no attributes.
    pub fn new(blocks: u32) -> Self {
        Self {
            blocks,
            threads_per_block: 1,
            all_cores_at_once: false,
            dynamic_buffer: 0,
            engine: None,
            block_offset: 0,
            block_prefetch: false,
            dump: false,
            profile: false,
            timeout: None,
        }
    }
}

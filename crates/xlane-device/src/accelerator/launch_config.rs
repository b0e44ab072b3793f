//! How a kernel is launched.

use std::time::Duration;

use xlane_core::{Error, ErrorKind, Result};

use super::invalid;

/// The shape and attributes of a launch. A device refuses an attribute that it cannot honour.
///
/// ```
/// use std::time::Duration;
/// use xlane_device::accelerator::{EngineKind, LaunchConfig};
///
/// let mut config = LaunchConfig::new(8);
/// config.engine = Some(EngineKind::Vector);
/// config.timeout = Some(Duration::from_secs(5));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LaunchConfig {
    /// How many blocks run the kernel. It is not zero.
    pub blocks: u32,
    /// How many threads each block has. It is not zero, and on Ascend and the host it is 1.
    pub threads_per_block: u32,
    /// Start only when there are free cores for all the blocks: Ascend's scheduling mode 1. On
    /// the host each block gets a thread.
    pub all_cores_at_once: bool,
    /// Bytes of on-chip memory for each block, beyond what the kernel declares.
    pub dynamic_buffer: u32,
    /// Which kind of core runs the kernel, if that is not the kernel's own choice.
    pub engine: Option<EngineKind>,
    /// The number of the first block.
    pub block_offset: u32,
    /// Keep the device from fetching the next task while this one runs.
    pub block_prefetch: bool,
    /// Take part in the runtime's data dump.
    pub dump: bool,
    /// Take part in the runtime's profiling.
    pub profile: bool,
    /// How long the kernel may run, which the device rounds up. It is not zero, and its
    /// microseconds fit in 64 bits.
    pub timeout: Option<Duration>,
}

/// A kind of core on an Ascend device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EngineKind {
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

    /// Refuses what no device could honour.
    pub(crate) fn check(&self) -> Result<()> {
        if self.blocks == 0 || self.threads_per_block == 0 {
            return Err(invalid("a launch needs at least one block of at least one thread"));
        }
        match self.timeout {
            Some(Duration::ZERO) => {
                Err(invalid("a kernel's timeout cannot be zero; give none for no limit"))
            }
            Some(timeout) if timeout > Duration::from_micros(u64::MAX) => {
                let message = format_args!(
                    "a kernel's timeout of {timeout:?} is past the limit of {} microseconds; give \
                     none for no limit",
                    u64::MAX
                );
                Err(Error::new(ErrorKind::LimitExceeded, message))
            }
            _ => Ok(()),
        }
    }
}

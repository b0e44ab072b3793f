//! Load a kernel once and launch it on a stream, and run [`Collectives`] on streams and devices.
//!
//! A [`Bundle`] is one file with an [`Object`] for each [`Target`]. A [`Registry`] loads the object
//! that suits a device, and gives [`Kernel`]s, which make commands for that device's streams.
//!
//! ```
//! use std::time::Duration;
//! use aiv_launch::xlane_device::{self, Deadline, DeviceId, Priority};
//! use aiv_launch::{LaunchConfig, Registry};
//!
//! let device = xlane_device::open(DeviceId::HOST)?;
//! let busy = Registry::new().built_in(&*device, "busy")?;
//! // SAFETY: `busy` takes a number of microseconds, and touches no memory.
//! let launch = unsafe { busy.launch(&LaunchConfig::new(4), &100_u64.to_le_bytes(), Vec::new()) }?;
//!
//! let stream = device.create_stream(Priority::Bulk)?;
//! let deadline = Deadline::after(Duration::from_secs(5));
//! stream.wait(stream.submit(launch, deadline)?, deadline)?;
//! # Ok::<(), aiv_launch::Error>(())
//! ```

mod bundle;
mod collective;
#[expect(unsafe_code)]
pub mod host;
#[expect(unsafe_code)]
mod launch;
pub mod limits;
mod object;

use std::fmt::Display;

pub use bundle::Bundle;
pub use collective::{Buffer, Call, Collectives};
pub use launch::{Kernel, Registry};
pub use object::{Cores, Digest, KernelInfo, Object, Target};
pub use shmem_heap;
pub use xlane_core::{DType, Error, ErrorKind, Rank, Result};
pub use xlane_device;
pub use xlane_device::accelerator::{EngineKind, LaunchConfig};

fn invalid(message: impl Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

//! Device back ends for xlane. [`host`] needs no set-up, and is the default everywhere. [`open`]
//! gives any device by its name, such as `ascend:0`, or with the feature `cuda`, `cuda:0`.
//!
//! ```
//! use std::sync::Arc;
//! use std::time::Duration;
//! use xlane_device::host::{Host, HostMemory};
//! use xlane_device::{Command, CopyRange, Deadline, Device, Priority};
//!
//! let src = Arc::new(HostMemory::from_buffer(*b"kv cache"));
//! let dst = Arc::new(HostMemory::private(5)?);
//! let copy = Command::copy(src, dst.clone(), vec![CopyRange { src: 3, dst: 0, len: 5 }])?;
//!
//! let stream = Host::new().create_stream(Priority::Bulk)?;
//! let deadline = Deadline::after(Duration::from_secs(5));
//! stream.wait(stream.submit(copy, deadline)?, deadline)?;
//! assert_eq!(dst.view().to_vec(), b"cache");
//! # Ok::<(), xlane_device::Error>(())
//! ```

#[cfg(not(all(target_os = "linux", target_pointer_width = "64", target_endian = "little")))]
compile_error!("xlane runs on 64-bit little-endian Linux");

pub mod accelerator;
#[expect(unsafe_code)]
mod ascend;
mod backends;
#[cfg(feature = "cuda")]
#[expect(unsafe_code)]
mod cuda;
mod export;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzz;
pub mod host;

pub use accelerator::Accelerator;
pub use ascend::hixl;
pub use backends::{BackendSurvey, DeviceInfo, open, survey};
pub use xlane_core::{
    Capabilities, Command, CopyRange, Deadline, Device, DeviceId, Error, ErrorKind, Event,
    Importer, Level, Memory, MemoryKind, Priority, Refused, Result, Sequence, Stream, YieldPoint,
    limits,
};

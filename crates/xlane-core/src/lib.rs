//! The vocabulary that every xlane crate shares: errors, deadlines, checked ranges, limits, and
//! the [`Device`] and [`Stream`] traits. It also reads and checks the `XLANE_*` variables for them.
//!
//! The other crates re-export what their users need, so depend on this one only to implement a
//! [`Stream`] of your own, or to accept any. `xlane-device` has the devices.

#![forbid(unsafe_code)]

mod command;
mod deadline;
mod device;
mod dtype;
mod error;
mod escape;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzz;
pub mod limits;
#[doc(hidden)]
pub mod meter;
pub mod metrics;
mod range;
mod rank;
#[doc(hidden)]
pub mod settings;
mod stream;

pub use command::{Command, HostFunction, Launch};
pub use deadline::Deadline;
pub use device::{Capabilities, Device, DeviceId, Importer, Memory, MemoryKind};
pub use dtype::DType;
pub use error::{Error, ErrorKind, Refused, Result};
#[doc(hidden)]
pub use escape::Escaped;
#[doc(hidden)]
pub use range::RangeSet;
pub use range::{CopyRange, OutOfBounds, span};
pub use rank::Rank;
pub use stream::{Event, Level, Priority, Sequence, Stream, YieldPoint};

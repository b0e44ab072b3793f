//! The vocabulary that every xlane crate shares: errors, deadlines, checked ranges, limits, and
//! the [`Device`] and [`Stream`] traits. Nothing here performs I/O.

#![forbid(unsafe_code)]

mod deadline;
mod device;
mod dtype;
mod error;
pub mod limits;
mod range;
mod rank;
mod stream;

pub use deadline::Deadline;
pub use device::{Capabilities, Device, DeviceId, Memory, MemoryKind};
pub use dtype::DType;
pub use error::{Error, ErrorKind, Refused, Result};
pub use range::{CopyRange, OutOfBounds, RangeSet, span};
pub use rank::Rank;
pub use stream::{Command, Priority, Sequence, Stream};

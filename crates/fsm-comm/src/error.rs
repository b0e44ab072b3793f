use std::fmt;

use serde::{Deserialize, Serialize};
use xlane_core::ErrorKind;

/// The result of a fallible call of this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The check that a request failed. None of them harms the link.
// Faults cross the wire by position: append, never reorder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Fault {
    /// A message ends before its header or its body does.
    ShortRequest,
    /// A message's count of blocks disagrees with its length.
    SlotCount,
    /// No cache has this id.
    UnknownCache,
    /// Nothing is offered, or expected, under this key.
    UnknownKey,
    /// The key's lease has ended.
    Expired,
    /// A batch index is past the cache's slots.
    BatchIndex,
    /// A range of layers is empty, out of range, or of another length than the other end's.
    Layer,
    /// A block is past the cache's blocks.
    Block,
    /// The tokens do not fit in the blocks, the slot or the range, or the two ends count them
    /// differently.
    Size,
    /// A layer has no tensors.
    NoTensors,
    /// The tensors do not make the right number of whole layers.
    TensorCount,
    /// A range names a region that is not exposed.
    Unregistered,
    /// A range or a view passes the end of its region.
    Overflow,
    /// The same block or bytes would be written twice.
    Duplicate,
    /// The two ends hold different types of element.
    DType,
    /// The two ends hold tensors of different shapes.
    Shape,
    /// The two ends arrange or shard their tensors differently.
    Layout,
    /// The role of a cluster, or the access to a cache, does not let data flow this way.
    Direction,
    /// A block is held by a lease or a transfer.
    Busy,
}

impl Fault {
    const fn kind(self) -> ErrorKind {
        match self {
            Self::ShortRequest | Self::SlotCount => ErrorKind::Protocol,
            Self::UnknownCache | Self::UnknownKey | Self::Unregistered => ErrorKind::NotFound,
            Self::Expired => ErrorKind::Revoked,
            Self::BatchIndex | Self::Layer | Self::Block | Self::Size | Self::Overflow => {
                ErrorKind::OutOfBounds
            }
            Self::NoTensors
            | Self::TensorCount
            | Self::Duplicate
            | Self::DType
            | Self::Shape
            | Self::Layout => ErrorKind::InvalidArgument,
            Self::Direction | Self::Busy => ErrorKind::PermissionDenied,
        }
    }

    #[cold]
    pub(crate) fn error(self, message: impl fmt::Display) -> Error {
        Error { fault: Some(self), cause: xlane_core::Error::new(self.kind(), message) }
    }
}

/// A failure: its [kind](ErrorKind), the [check](Fault) that it failed if any, and one line that
/// gives the cause and its numbers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{cause}")]
pub struct Error {
    fault: Option<Fault>,
    cause: xlane_core::Error,
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        xlane_core::Error::new(kind, message).into()
    }

    /// What went wrong, in the terms that all of xlane shares.
    pub fn kind(&self) -> ErrorKind {
        self.cause.kind()
    }

    /// The check that failed. `None` for a timeout, a lost link and the like.
    pub fn fault(&self) -> Option<Fault> {
        self.fault
    }

    #[cold]
    pub(crate) fn context(self, context: impl fmt::Display) -> Self {
        Self { cause: self.cause.context(context), ..self }
    }
}

impl From<xlane_core::Error> for Error {
    fn from(cause: xlane_core::Error) -> Self {
        Self { fault: None, cause }
    }
}

impl<T> From<xlane_core::Refused<T>> for Error {
    fn from(refused: xlane_core::Refused<T>) -> Self {
        refused.error.into()
    }
}

impl From<Error> for xlane_core::Error {
    fn from(error: Error) -> Self {
        error.cause
    }
}

/// Returns an error with a [`Fault`] and a formatted message unless a condition holds.
macro_rules! ensure {
    ($holds:expr, $fault:ident, $($message:tt)+) => {
        if !$holds {
            return Err($crate::Fault::$fault.error(format_args!($($message)+)));
        }
    };
}
pub(crate) use ensure;

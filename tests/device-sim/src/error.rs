//! Why the simulation refused something.

use std::fmt;

/// The result of a step of the simulation.
pub type Result<T = ()> = std::result::Result<T, Error>;

/// What a face needs to choose an error code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// An argument makes no sense.
    Invalid,
    /// Something else still depends on it.
    InUse,
    /// The process or device has not been given access.
    Denied,
    /// The key names nothing: it is wrong, or its owner has closed it or died.
    Gone,
    /// The device, or the machine under the simulation, has no room.
    OutOfMemory,
    /// The stream was aborted.
    Aborted,
    /// The host's wait ran out.
    Timeout,
    /// A task ran past its own time limit.
    TaskTimeout,
    /// A copy or a fill failed on the device.
    CopyFault,
    /// A kernel failed on the device.
    KernelFault,
}

/// A refusal or a failure.
#[derive(Clone, Debug)]
pub struct Error {
    /// Its kind.
    pub kind: Kind,
    /// Whether a correct caller would have avoided it. The face records these as violations.
    pub is_mistake: bool,
    /// Its cause.
    pub message: String,
}

impl Error {
    /// Something that can befall a correct caller.
    pub fn new(kind: Kind, message: impl fmt::Display) -> Self {
        Self { kind, is_mistake: false, message: message.to_string() }
    }

    /// A broken rule.
    pub fn mistake(kind: Kind, message: impl fmt::Display) -> Self {
        Self { is_mistake: true, ..Self::new(kind, message) }
    }

    pub(crate) fn exhausted(cause: impl fmt::Display) -> Self {
        Self::new(Kind::OutOfMemory, format_args!("the simulation's host refused: {cause}"))
    }
}

/// Returns a mistake of the given kind unless the condition holds.
macro_rules! require {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::mistake($crate::Kind::$kind, format_args!($($message)+)));
        }
    };
}
pub(crate) use require;

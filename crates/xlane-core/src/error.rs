use std::num::NonZeroI32;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use crate::Escaped;

/// The result of any fallible xlane call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for programs to match on.
// Kinds cross the wire by position: append, never reorder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument or a setting makes no sense.
    InvalidArgument,
    /// A range lies outside its region or grant.
    OutOfBounds,
    /// The owner of the memory does not allow this access.
    PermissionDenied,
    /// Nothing has this name.
    NotFound,
    /// The name or address is taken.
    AlreadyExists,
    /// The region was closed, or the grant revoked.
    Revoked,
    /// The handle names another process, or an earlier life of this one.
    Stale,
    /// The deadline passed, and the operation has stopped.
    Timeout,
    /// The caller cancelled the operation, and it has stopped.
    Cancelled,
    /// The peer decides the outcome and has not reported it. The operation may still complete.
    Unconfirmed,
    /// The link is closed: by either end, by an exit, or after too long a silence. Also, a rank
    /// that is needed has died or left.
    Disconnected,
    /// No connection could be made.
    Unreachable,
    /// The two ends do not hold the same secret.
    Unauthenticated,
    /// The two ends use different versions of a format.
    VersionMismatch,
    /// The peer sent something that the protocol does not allow.
    Protocol,
    /// One of the [`limits`](crate::limits), or one of the system's, was passed.
    LimitExceeded,
    /// There is not enough memory.
    OutOfMemory,
    /// This build, device or host cannot do what was asked.
    Unsupported,
    /// Work on the memory could not be stopped in time. Do not use that memory again.
    Stuck,
    /// A device, or a command on one of its streams, failed.
    Device,
    /// The operating system reported some other failure.
    Io,
    /// Ranks that must make the same call, with the same arguments, did not.
    Mismatch,
}

/// A failure: a [kind](ErrorKind), and one line that gives the cause and its numbers.
///
/// The line may quote a peer or a file, so control characters and marks of direction are displayed
/// as escapes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{}", Escaped(message))]
pub struct Error {
    kind: ErrorKind,
    message: Box<str>,
    #[serde(skip)]
    driver_code: Option<NonZeroI32>,
}

impl Error {
    /// An error of `kind` that displays as `message`.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string().into(), driver_code: None }
    }

    /// An operating-system failure met while `doing` something.
    #[cold]
    pub fn io(doing: impl fmt::Display, cause: impl Into<io::Error>) -> Self {
        const EMFILE: i32 = 24;
        let cause = cause.into();
        let (kind, cure) = match cause.kind() {
            _ if cause.raw_os_error() == Some(EMFILE) => {
                (ErrorKind::LimitExceeded, "; raise the limit with `ulimit -n`")
            }
            io::ErrorKind::OutOfMemory => (ErrorKind::OutOfMemory, ""),
            io::ErrorKind::AddrInUse => {
                (ErrorKind::AlreadyExists, "; choose another port, or 0 for any free one")
            }
            _ => (ErrorKind::Io, ""),
        };
        Self::new(kind, format_args!("{doing}: {cause}{cure}"))
    }

    /// Two ends that disagree on the version of `format`.
    #[cold]
    #[doc(hidden)]
    pub fn version_mismatch(format: &str, ours: u64, theirs: u64) -> Self {
        let message = format_args!(
            "the peer has version {theirs} of {format} and this process has version {ours}; \
             run the same xlane release on both"
        );
        Self::new(ErrorKind::VersionMismatch, message)
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The number with which a device's driver reported the failure, if one in this process did.
    pub fn driver_code(&self) -> Option<i32> {
        self.driver_code.map(NonZeroI32::get)
    }

    /// The same error, as reported by a device's driver with `code`.
    #[must_use]
    pub fn with_driver_code(self, code: i32) -> Self {
        Self { driver_code: NonZeroI32::new(code), ..self }
    }

    /// The error as one that a command ended with. To whoever [waits](crate::Stream::wait),
    /// `Timeout` and `Stuck` would mean that it has not ended, so those become `Device`.
    #[must_use]
    #[doc(hidden)]
    pub fn as_ending(&self) -> Self {
        let is_open = matches!(self.kind, ErrorKind::Timeout | ErrorKind::Stuck);
        Self { kind: if is_open { ErrorKind::Device } else { self.kind }, ..self.clone() }
    }

    /// The same error, with `context` in front of its message.
    #[cold]
    #[must_use]
    pub fn context(self, context: impl fmt::Display) -> Self {
        Self { message: format!("{context}: {}", self.message).into(), ..self }
    }
}

/// A refusal that hands back what the call would have owned, so that nothing is lost.
#[derive(thiserror::Error)]
#[error("{error}")]
#[non_exhaustive]
pub struct Refused<T> {
    /// Why the call was refused.
    pub error: Error,
    /// What the caller passed in, untouched.
    pub value: T,
}

impl<T> Refused<T> {
    /// Hands `value` back because of `error`.
    pub fn new(error: Error, value: T) -> Self {
        Self { error, value }
    }
}

impl<T> fmt::Debug for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Refused").field("error", &self.error).finish_non_exhaustive()
    }
}

impl<T> From<Refused<T>> for Error {
    fn from(refused: Refused<T>) -> Self {
        refused.error
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn context_keeps_the_kind() {
        let error = Error::new(ErrorKind::Timeout, "too slow").context("key 7");
        assert_eq!((error.kind(), &*error.to_string()), (ErrorKind::Timeout, "key 7: too slow"));
    }

    #[test]
    fn context_keeps_the_drivers_code() {
        let error = Error::new(ErrorKind::Device, "no context");
        assert_eq!(error.driver_code(), None);
        assert_eq!(error.with_driver_code(107_002).context("key 7").driver_code(), Some(107_002));
    }

    #[test]
    fn a_message_is_one_line_that_cannot_steer_a_terminal() {
        // As from the wire, where no constructor has seen it.
        let message = "a\n\x1b[2J\u{202e}".into();
        let error = Error { kind: ErrorKind::Io, message, driver_code: None };
        assert_eq!(error.context("peer").to_string(), r"peer: a\n\u001b[2J\u202e");
    }

    #[test]
    fn running_out_of_descriptors_names_the_cure() {
        let error = Error::io("cannot accept", io::Error::from_raw_os_error(24));
        assert_eq!(error.kind(), ErrorKind::LimitExceeded);
        assert!(error.to_string().ends_with("`ulimit -n`"), "{error}");
    }
}

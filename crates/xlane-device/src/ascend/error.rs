//! ACL's status codes as errors.

use acl_sys::*;
use xlane_core::{Error, ErrorKind, Result};

use super::owned_text;

/// The runtime's text accumulates until it is read, so only its end is sure to be about this call.
const LONGEST_MESSAGE: usize = 1000;

/// Calls an ACL function, and gives its status as a [`Result`].
macro_rules! call {
    ($acl:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $crate::ascend::exit::check().and_then(|()| {
            $crate::ascend::error::check($acl, stringify!($function), $acl.$function($($argument),*))
        })
    };
}
pub(super) use call;

/// Must directly follow the call that gave `code`, on its thread.
#[inline]
pub(super) fn check(acl: &Acl, function: &str, code: aclError) -> Result<()> {
    if code == ACL_SUCCESS { Ok(()) } else { Err(failure(acl, function, code)) }
}

#[cold]
fn failure(acl: &Acl, function: &str, code: aclError) -> Error {
    let name = acl_sys::name(code).unwrap_or("a code with no known name");
    let said = recent_message(acl);
    let colon = if said.is_empty() { "" } else { ": " };
    let message = format_args!("{function} failed with {code} ({name}){colon}{said}");
    Error::new(kind(code), message).with_driver_code(code)
}

/// Takes the text that the runtime has kept for this thread.
pub(super) fn recent_message(acl: &Acl) -> String {
    // SAFETY: the result is null or a C string, which lasts until this thread asks again.
    one_line(&unsafe { owned_text(acl.aclGetRecentErrMsg()) }.unwrap_or_default())
}

fn one_line(text: &str) -> String {
    let line = Vec::from_iter(text.split_whitespace()).join(" ");
    match line.ceil_char_boundary(line.len().saturating_sub(LONGEST_MESSAGE)) {
        0 => line,
        start => format!("...{}", &line[start..]),
    }
}

/// No code becomes `Timeout` or `Stuck`, which would say that a command is still pending.
fn kind(code: aclError) -> ErrorKind {
    match code {
        ACL_ERROR_INVALID_PARAM | ACL_ERROR_RT_PARAM_INVALID => ErrorKind::InvalidArgument,
        ACL_ERROR_BAD_ALLOC | ACL_ERROR_RT_MEMORY_ALLOCATION | ACL_ERROR_RT_DEVICE_OOM => {
            ErrorKind::OutOfMemory
        }
        ACL_ERROR_API_NOT_SUPPORT
        | ACL_ERROR_FEATURE_UNSUPPORTED
        | ACL_ERROR_RT_FEATURE_NOT_SUPPORT
        | ACL_ERROR_RT_LINK_TYPE_NOT_SUPPORTED => ErrorKind::Unsupported,
        ACL_ERROR_RT_NO_EVENT_RESOURCE
        | ACL_ERROR_RT_NO_STREAM_RESOURCE
        | ACL_ERROR_RT_OVER_LIMIT => ErrorKind::LimitExceeded,
        ACL_ERROR_RT_NO_PERMISSION => ErrorKind::PermissionDenied,
        ACL_ERROR_HOST_MEMORY_ALREADY_REGISTERED => ErrorKind::AlreadyExists,
        _ => ErrorKind::Device,
    }
}

/// `None` in place of a failure with one of the `expected` codes.
pub(super) fn unless<T>(expected: &[aclError], result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.driver_code().is_some_and(|code| expected.contains(&code)) => Ok(None),
        result => result.map(Some),
    }
}

/// Logs the failure of a step in tidying up, which has nobody to tell.
pub(super) fn log(result: Result<()>) {
    if let Err(error) = result {
        tracing::error!(%error, "cannot tidy up on an Ascend device");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_one_line_and_keeps_its_end() {
        assert_eq!(one_line("EE1001: bad\r\n\tSolution: none\n"), "EE1001: bad Solution: none");
        let long = one_line(&format!("{} the cause", "错".repeat(LONGEST_MESSAGE)));
        assert!(long.starts_with("...错") && long.ends_with("错 the cause"), "{long}");
        assert!(long.len() <= LONGEST_MESSAGE + "...".len());
    }

    #[test]
    fn no_code_says_that_a_command_is_pending() {
        let pending = |code| matches!(kind(code), ErrorKind::Timeout | ErrorKind::Stuck);
        assert_eq!((100_000..600_000).find(|&code| pending(code)), None);
    }
}

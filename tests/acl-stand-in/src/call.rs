//! What happens around every call: counting, failing on request, and reporting.

use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_char};
use std::fmt::{Display, Write};
use std::ptr;

use acl_sys::*;
use device_sim::{Kind, ledger};

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

/// Why a call did not succeed.
pub(crate) struct Failure {
    code: aclError,
    is_mistake: bool,
    message: String,
}

impl Failure {
    /// Something that can befall a correct caller.
    pub(crate) fn new(code: aclError, message: impl Display) -> Self {
        Self { code, is_mistake: false, message: message.to_string() }
    }

    /// A broken rule.
    pub(crate) fn mistake(code: aclError, message: impl Display) -> Self {
        Self { is_mistake: true, ..Self::new(code, message) }
    }

    /// Whether it is how a call answers for something that has already been given back.
    fn is_stale(&self) -> bool {
        matches!(
            self.code,
            ACL_ERROR_RT_INVALID_HANDLE
                | ACL_ERROR_RT_PARAM_INVALID
                | ACL_ERROR_HOST_MEMORY_NOT_REGISTERED
        )
    }

    /// Gives a timeout the code of the call that timed out.
    pub(crate) fn timing_out_as(code: aclError) -> impl Fn(device_sim::Error) -> Self {
        move |error| match error.kind {
            Kind::Timeout => Self { code, ..error.into() },
            _ => error.into(),
        }
    }
}

impl From<device_sim::Error> for Failure {
    fn from(device_sim::Error { kind, is_mistake, message }: device_sim::Error) -> Self {
        let code = match kind {
            Kind::Invalid => ACL_ERROR_RT_PARAM_INVALID,
            Kind::InUse => ACL_ERROR_RELATIVE_RESOURCE_NOT_CLEARED,
            Kind::Denied => ACL_ERROR_RT_NO_PERMISSION,
            Kind::Gone => ACL_ERROR_RT_IPC_ERROR,
            Kind::OutOfMemory => ACL_ERROR_RT_MEMORY_ALLOCATION,
            Kind::Aborted => ACL_ERROR_RT_STREAM_ABORT,
            Kind::Timeout => ACL_ERROR_RT_WAIT_TIMEOUT,
            Kind::TaskTimeout => ACL_ERROR_RT_TASK_TIMEOUT,
            Kind::CopyFault => ACL_ERROR_RT_SYS_DMA,
            Kind::KernelFault => ACL_ERROR_RT_AICORE_EXCEPTION,
        };
        Self { code, is_mistake, message }
    }
}

/// Returns a mistake with the given code unless the condition holds.
macro_rules! require {
    ($condition:expr, $code:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::call::Failure::mistake($code, format_args!($($message)+)));
        }
    };
}
pub(crate) use require;

/// Exports a function, whose parameters are [`FromC`](crate::argument::FromC), under its own name.
/// It does not compile unless its C signature is the one that `acl-sys` has.
macro_rules! export {
    ($($function:tt)+) => {
        $crate::call::export_from! {
            acl_sys::signature, acl_sys::aclError, std::convert::identity, $($function)+
        }
    };
}
pub(crate) use export;

/// The same for any library, whose `$status` comes from one of ACL's by `$convert`.
macro_rules! export_from {
    (
        $($signatures:ident)::+, $status:ty, $convert:path,
        $(#[$meta:meta])* fn $name:ident($($parameter:ident: $type:ty),* $(,)?) -> Result $body:block
    ) => {
        $(#[$meta])*
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            $($parameter: <$type as $crate::argument::FromC>::C),*
        ) -> $status {
            $convert($crate::call::call(stringify!($name), || {
                $(
                    // SAFETY: the caller keeps to the library's header.
                    let checked = unsafe { $crate::argument::FromC::from_c($parameter) };
                    let $parameter: $type =
                        checked.ok_or_else(|| $crate::call::unusable(stringify!($parameter)))?;
                )*
                $body
            }))
        }

        const _: $($signatures)::+::$name = $name;
    };
}
pub(crate) use export_from;

pub(crate) fn unusable(parameter: &str) -> Failure {
    let message = format_args!("`{parameter}` is null or has an unknown flag");
    Failure::mistake(ACL_ERROR_INVALID_PARAM, message)
}

/// A thread's error text stops growing at about this size, and loses its start instead.
const LONGEST_TEXT: usize = 1 << 16;

thread_local! {
    /// The text that has not been read, and the text that was read last.
    static TEXT: RefCell<(String, CString)> = RefCell::default();
    /// Whether the last call here to give something back did so, and said that it had failed.
    static MAY_RETRY: Cell<bool> = const { Cell::new(false) };
    pub(crate) static IN_HOST_FUNCTION: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn call(function: &'static str, body: impl FnOnce() -> Result) -> aclError {
    crate::start();
    let is_failed = ledger::count_call(function);
    let injected = || Err(Failure::new(ACL_ERROR_RT_INTERNAL_ERROR, "failed on request"));
    let outcome = match is_failed {
        _ if IN_HOST_FUNCTION.get() => {
            Err(Failure::mistake(ACL_ERROR_RT_PARAM_INVALID, "called from a host function"))
        }
        true if gives_back(function) => body().and_then(|()| {
            MAY_RETRY.set(true);
            injected()
        }),
        true => injected(),
        false if MAY_RETRY.get() && gives_back(function) => {
            MAY_RETRY.set(false);
            body().or_else(|failure| if failure.is_stale() { Ok(()) } else { Err(failure) })
        }
        false => body(),
    };
    let Err(Failure { code, is_mistake, message }) = outcome else { return ACL_SUCCESS };
    if is_mistake {
        ledger::record_violation(function, &message);
    }
    // A thread that is ending has no text.
    _ = TEXT.try_with(|text| {
        let unread = &mut text.borrow_mut().0;
        unread.drain(..unread.ceil_char_boundary(unread.len().saturating_sub(LONGEST_TEXT)));
        writeln!(unread, "{function}: {message}")
    });
    code
}

fn gives_back(function: &str) -> bool {
    let verbs = ["Close", "Destroy", "Finalize", "Free", "Release", "ResetDevice", "Un"];
    verbs.iter().any(|verb| function.contains(verb))
}

/// Whether this is the main thread, and `exit` has begun to run its destructors.
pub(crate) fn is_exiting() -> bool {
    // SAFETY: neither call can fail.
    let is_main = || unsafe { libc::gettid() == libc::getpid() };
    device_sim::face::is_exiting() || (TEXT.try_with(|_| ()).is_err() && is_main())
}

/// Reading the text is how a caller learns of a failure, so it is neither counted nor failed.
#[unsafe(no_mangle)]
extern "C" fn aclGetRecentErrMsg() -> *const c_char {
    let take = |text: &RefCell<(String, CString)>| {
        let (unread, read) = &mut *text.borrow_mut();
        *read = CString::new(std::mem::take(unread)).unwrap_or_default();
        if read.is_empty() { ptr::null() } else { read.as_ptr() }
    };
    TEXT.try_with(take).unwrap_or(ptr::null())
}

const _: signature::aclGetRecentErrMsg = aclGetRecentErrMsg;

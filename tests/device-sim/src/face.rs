//! What every face exports beside its vendor's functions, and how it starts and ends.

use std::env;
use std::ffi::{CStr, c_char};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::control::Control;
use crate::ledger;

/// The type of `stand_in_set`, which applies a [`Control`] and says whether it was understood.
pub type Set = unsafe extern "C" fn(name: *const c_char, value: *const c_char) -> bool;

/// The type of `stand_in_report`. It gives the length of the [report](crate::Report)'s text, and
/// writes the text if it fits.
pub type Read = unsafe extern "C" fn(text: *mut u8, capacity: usize) -> usize;

/// Exports `stand_in_set` and `stand_in_report`, and defines `start()`, which reads the
/// environment variables that begin with `$prefix` the first time that it is called.
#[macro_export]
macro_rules! face {
    ($prefix:literal) => {
        pub(crate) fn start() {
            $crate::face::start($prefix);
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn stand_in_set(
            name: *const ::std::ffi::c_char,
            value: *const ::std::ffi::c_char,
        ) -> bool {
            start();
            // SAFETY: the contract is the same.
            unsafe { $crate::face::set(name, value) }
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn stand_in_report(text: *mut u8, capacity: usize) -> usize {
            // SAFETY: the contract is the same.
            unsafe { $crate::face::read(text, capacity) }
        }
    };
}

static EXITING: AtomicBool = AtomicBool::new(false);

/// Whether the process has begun to run its exit handlers, and has got as far as this library's.
pub fn is_exiting() -> bool {
    EXITING.load(Ordering::Relaxed)
}

#[doc(hidden)]
pub fn start(prefix: &str) {
    extern "C" fn at_exit() {
        EXITING.store(true, Ordering::Relaxed);
        ledger::close();
    }

    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        for (variable, value) in env::vars_os() {
            let name = variable.to_str().and_then(|it| it.strip_prefix(prefix)?.strip_prefix('_'));
            match name {
                None => {}
                Some("REPORT") => _ = ledger::REPORT_FILE.set(value.into()),
                Some(name) => Control::from_variable(name, &value.to_string_lossy())
                    .unwrap_or_else(|| panic!("{variable:?}={value:?} is not a control"))
                    .apply(),
            }
        }
        // SAFETY: the C library runs the handler before it would unload this code.
        assert_eq!(unsafe { libc::atexit(at_exit) }, 0);
    });
}

/// # Safety
/// Both are C strings.
#[doc(hidden)]
pub unsafe fn set(name: *const c_char, value: *const c_char) -> bool {
    // SAFETY: the caller vouches for both.
    let [name, value] = [name, value].map(|text| unsafe { CStr::from_ptr(text) }.to_string_lossy());
    Control::from_variable(&name, &value).map(Control::apply).is_some()
}

/// # Safety
/// `capacity` bytes can be written at `text`.
#[doc(hidden)]
pub unsafe fn read(text: *mut u8, capacity: usize) -> usize {
    let report = ledger::report().to_string();
    if report.len() <= capacity {
        // SAFETY: it fits, and the report is this function's own.
        unsafe { text.copy_from_nonoverlapping(report.as_ptr(), report.len()) };
    }
    report.len()
}

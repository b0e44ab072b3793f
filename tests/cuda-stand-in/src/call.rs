//! What every call does: counting, failing on request, and turning a failure into a code.

use std::collections::BTreeMap;
use std::ffi::c_char;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use device_sim::ledger::{self, Live};
use device_sim::{Device, Kind};
use parking_lot::Mutex;

macro_rules! codes {
    ($($name:ident = $code:literal,)*) => {
        $(pub(crate) const $name: u32 = $code;)*
        const NAMES: &[(u32, &str)] = &[$(($code, concat!("CUDA_ERROR_", stringify!($name), "\0"))),*];
    };
}

codes! {
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NO_DEVICE = 100,
    INVALID_CONTEXT = 201,
    INVALID_PTX = 218,
    INVALID_HANDLE = 400,
    NOT_FOUND = 500,
    NOT_READY = 600,
    PEER_ACCESS_ALREADY_ENABLED = 704,
    HOST_MEMORY_ALREADY_REGISTERED = 712,
    LAUNCH_FAILED = 719,
    UNKNOWN = 999,
}

/// A code, and the rule that was broken if one was.
pub(crate) struct Failure(u32, Option<String>);

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

pub(crate) fn fail<T>(code: u32) -> Result<T> {
    Err(Failure(code, None))
}

pub(crate) fn mistake(code: u32, rule: impl Display) -> Failure {
    Failure(code, Some(rule.to_string()))
}

pub(crate) fn require(is_kept: bool, rule: &str) -> Result {
    if is_kept { Ok(()) } else { Err(mistake(INVALID_VALUE, rule)) }
}

impl From<device_sim::Error> for Failure {
    fn from(error: device_sim::Error) -> Self {
        let code = match error.kind {
            Kind::OutOfMemory => OUT_OF_MEMORY,
            Kind::Gone => INVALID_HANDLE,
            Kind::CopyFault | Kind::KernelFault => LAUNCH_FAILED,
            _ => INVALID_VALUE,
        };
        Self(code, error.is_mistake.then_some(error.message))
    }
}

/// Exports functions. A `fallible` one is counted, and can be made to fail before it does anything.
/// A `certain` one gives something back or waits, which in a driver only a fault can prevent.
macro_rules! export {
    ($($mode:ident fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unsafe_op_in_unsafe_fn, reason = "the driver's manual has each contract")]
        unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            $crate::call::$mode(stringify!($name), || {
                $body;
                Ok(())
            })
        }
    )*};
}

pub(crate) fn fallible(name: &'static str, body: impl FnOnce() -> Result) -> u32 {
    certain(name, || if ledger::count_call(name) { fail(UNKNOWN) } else { body() })
}

pub(crate) fn certain(name: &'static str, body: impl FnOnce() -> Result) -> u32 {
    crate::start();
    let allowed = require(!crate::stream::in_host_function(), "a host function called the driver");
    let Err(Failure(code, rule)) = allowed.and_then(|()| body()) else { return 0 };
    if let Some(rule) = rule {
        ledger::record_violation(name, rule);
    }
    code
}

export! {
    certain fn cuGetErrorName(code: u32, text: *mut *const c_char) {
        let Some((_, name)) = NAMES.iter().find(|(known, _)| *known == code) else {
            return fail(INVALID_VALUE);
        };
        *text = name.as_ptr().cast();
    }

    certain fn cuGetErrorString(_code: u32, text: *mut *const c_char) {
        *text = c"the stand-in refused".as_ptr();
    }
}

/// Objects of one kind, each in one device's context. No handle is ever given twice.
pub(crate) struct Table<T>(&'static str, Mutex<BTreeMap<usize, Entry<T>>>);

type Entry<T> = (Device, Arc<T>, Live);

impl<T> Table<T> {
    pub(crate) const fn new(kind: &'static str) -> Self {
        Self(kind, Mutex::new(BTreeMap::new()))
    }

    pub(crate) fn insert(&self, device: Device, value: T) -> usize {
        static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
        let handle = NEXT.fetch_add(16, Ordering::Relaxed);
        self.1.lock().insert(handle, (device, Arc::new(value), Live::new(self.0)));
        handle
    }

    pub(crate) fn get(&self, device: Device, handle: usize) -> Result<Arc<T>> {
        let found = self.1.lock().get(&handle).filter(|it| it.0 == device).map(|it| it.1.clone());
        found.ok_or_else(|| {
            mistake(INVALID_HANDLE, format_args!("{handle:#x} is no {} of this context", self.0))
        })
    }

    pub(crate) fn remove(&self, device: Device, handle: usize) -> Result<Arc<T>> {
        self.get(device, handle).inspect(|_| drop(self.1.lock().remove(&handle)))
    }

    pub(crate) fn all_on(&self, device: Device) -> Vec<Arc<T>> {
        self.1.lock().values().filter(|it| it.0 == device).map(|it| it.1.clone()).collect()
    }
}

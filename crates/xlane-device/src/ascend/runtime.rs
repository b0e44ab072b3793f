//! Loading and initialising the runtime, and explaining what is missing when that fails.

use std::sync::OnceLock;
use std::{env, ptr};

use acl_sys::*;
use parking_lot::Mutex;
use xlane_core::{Error, ErrorKind, Result};

use super::error::{call, log, unless};
use super::exit;

const DRIVER_LIBRARY: &str = "libascend_hal.so";
const DRIVER_CURE: &str = "install the Ascend driver (in a container, mount it and the \
                           /dev/davinci* devices), and check that `npu-smi info` works";
const VISIBLE_DEVICES: &str = "ASCEND_RT_VISIBLE_DEVICES";

/// Keeps one thread from initialising the runtime while another is finalising it.
static COUNTING: Mutex<()> = Mutex::new(());

/// One count on the runtime's initialisation, which others in the process may also hold.
pub(super) struct Runtime {
    pub(super) acl: &'static Acl,
}

impl Runtime {
    pub(super) fn start() -> Result<Self> {
        let acl = library()?;
        let _counting = COUNTING.lock();
        // SAFETY: null asks for the default configuration.
        let started = unsafe { call!(acl, aclInit(ptr::null())) };
        // Being the second is reported as an error, but is counted.
        unless(&[ACL_ERROR_REPEAT_INITIALIZE], started).map_err(not_started)?;
        exit::watch();
        Ok(Self { acl })
    }

    /// How many devices there are. None is an error.
    pub(super) fn count(&self) -> Result<u32> {
        let mut count = 0;
        // SAFETY: `count` outlives the call.
        let counted = unsafe { call!(self.acl, aclrtGetDeviceCount(&mut count)) };
        unless(&[ACL_ERROR_RT_NO_DEVICE], counted).map_err(not_started)?;
        if count == 0 {
            return Err(absent("the Ascend driver shows no device"));
        }
        Ok(count)
    }

    pub(super) fn check_present(&self, ordinal: u32) -> Result<()> {
        match self.count()? {
            count if ordinal < count => Ok(()),
            count => Err(absent(&format!("the last Ascend device is ascend:{}", count - 1))),
        }
    }

    /// The number by which every process knows device `ordinal`.
    pub(super) fn location(&self, ordinal: u32) -> Result<u64> {
        let mut physical = 0;
        // SAFETY: `physical` outlives the call.
        unsafe { call!(self.acl, aclrtGetPhyDevIdByLogicDevId(ordinal as i32, &mut physical)) }?;
        Ok(physical as u64)
    }

    /// The version of the interface, which is not that of CANN, and the library that has it.
    pub(super) fn version(&self) -> String {
        let (mut major, mut minor, mut patch, path) = (0, 0, 0, self.acl.path().display());
        // SAFETY: the numbers outlive the call.
        match unsafe { self.acl.aclrtGetVersion(&mut major, &mut minor, &mut patch) } {
            Some(ACL_SUCCESS) => format!("ACL {major}.{minor}.{patch} ({path})"),
            _ => format!("ACL ({path})"),
        }
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        let (_counting, mut left) = (COUNTING.lock(), 0);
        // SAFETY: `left` outlives the call, which undoes our own count and nobody else's.
        log(unsafe { call!(self.acl, aclFinalizeReference(&mut left)) });
    }
}

/// A miss is not remembered, so that a long-lived process sees a later installation.
fn library() -> Result<&'static Acl> {
    static LOADED: OnceLock<Acl> = OnceLock::new();
    if let Some(acl) = LOADED.get() {
        return Ok(acl);
    }
    // `acl-sys` reads its variable by itself, and would miss one that is mistyped.
    xlane_core::settings::report_strays();
    let acl = Acl::load().map_err(load_failure)?;
    Ok(LOADED.get_or_init(|| acl))
}

pub(super) fn load_failure(error: LoadError) -> Error {
    let lacks_driver = |it: &&Attempt| it.reason.to_string().contains(DRIVER_LIBRARY);
    let message = match error.attempts().iter().find(lacks_driver) {
        Some(attempt) => format!("the Ascend driver is missing: {DRIVER_CURE} ({attempt})"),
        None => error.to_string().replacen("\n  ", " ", 1).replace("\n  ", "; "),
    };
    Error::new(ErrorKind::Unsupported, message)
}

/// With no driver installed CANN puts a stub in its place, so the library loads and then fails.
/// So does one that was opened by its path, and cannot find the parts that it loads by name.
fn not_started(cause: Error) -> Error {
    let Some(code) = cause.driver_code() else { return cause };
    let message = format_args!(
        "the Ascend driver is missing or broken: {DRIVER_CURE}; if it does, source CANN's \
         set_env.sh ({cause})"
    );
    Error::new(ErrorKind::Unsupported, message).with_driver_code(code)
}

fn absent(fact: &str) -> Error {
    let cure = match env::var_os(VISIBLE_DEVICES) {
        Some(list) => format!(
            "{VISIBLE_DEVICES} is {list:?}, and must list ids in rising order with no spaces; \
             they are then numbered from 0"
        ),
        None => "`npu-smi info` lists the devices, and a container needs each /dev/davinciN".into(),
    };
    Error::new(ErrorKind::NotFound, format_args!("{fact}; {cure}"))
}

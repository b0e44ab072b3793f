//! Opening UCX, once, without letting it take over the process's signals or its standard output.

use std::cell::RefCell;
use std::env;
use std::error::Error as _;
use std::ffi::{CStr, c_char, c_int, c_uint};
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use libloading::os::unix::{Library, RTLD_LAZY, RTLD_NOW};
use xlane_core::{Error, ErrorKind, Result, settings};

use super::sys::*;

/// Major and minor.
pub(super) type Version = (c_uint, c_uint);

/// Names the one file to open.
pub(super) const LIBRARY_VARIABLE: &str = settings::UCX_LIBRARY.name;
const FILE: &str = "libucp.so.0";
/// The oldest version, whose interface the bindings follow.
pub(super) const OLDEST: Version = (1, 13);
const RTLD_NOLOAD: c_int = 4;

thread_local! {
    /// What UCX last logged as an error on this thread, which says far more than a status does.
    static COMPLAINT: RefCell<String> = const { RefCell::new(String::new()) };
}

pub(super) fn load() -> Result<&'static Api> {
    static API: OnceLock<Result<Api>> = OnceLock::new();
    API.get_or_init(search).as_ref().map_err(Clone::clone)
}

fn candidates() -> Result<Vec<PathBuf>> {
    if let Some(named) = settings::UCX_LIBRARY.get()? {
        return Ok(vec![named]);
    }
    let conda = env::var_os("CONDA_PREFIX").map(|prefix| Path::new(&prefix).join("lib").join(FILE));
    Ok([FILE.into()].into_iter().chain(conda).collect())
}

fn search() -> Result<Api> {
    let mut misses = Vec::new();
    for candidate in candidates()? {
        match open(&candidate) {
            Ok(api) => return Ok(api),
            Err(why) => misses.push(format!("{} ({why})", candidate.display())),
        }
    }
    let ((major, minor), misses) = (OLDEST, misses.join(", "));
    let message = format_args!(
        "cannot open UCX; install {major}.{minor} or later, or set {LIBRARY_VARIABLE}. Tried {misses}"
    );
    Err(Error::new(ErrorKind::Unsupported, message))
}

fn open(path: &Path) -> Result<Api, String> {
    let explain = |why: libloading::Error| why.source().map_or(why.to_string(), <_>::to_string);
    // SAFETY: this loads nothing, and so runs nothing.
    let is_first = unsafe { Library::open(Some("libucs.so.0"), RTLD_LAZY | RTLD_NOLOAD) }.is_err();
    // SAFETY: the user has asked for UCX, and so for its initialisers to run.
    let library =
        ManuallyDrop::new(unsafe { Library::open(Some(path), RTLD_NOW) }.map_err(explain)?);
    if is_first {
        give_signals_back(&library);
    }
    // SAFETY: a library with these names is UCX, and it is never closed.
    let api = unsafe { Api::find_in(&library) }.map_err(explain)?;

    let ((major, minor), mut build) = (api.version(), ucp_lib_attr_t::default());
    build.field_mask = UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL;
    // SAFETY: the pointer is to a local.
    unsafe { (api.ucp_lib_query)(&mut build) };
    if (major, minor) < OLDEST {
        return Err(format!("it is version {major}.{minor}"));
    }
    if build.max_thread_level < UCS_THREAD_MODE_MULTI {
        return Err("it was built without --enable-mt".into());
    }
    if is_first && !any_is_set(["UCX_LOG_LEVEL", "UCX_LOG_FILE"]) {
        // SAFETY: nothing else in the process uses UCX yet, so no thread is logging.
        unsafe { (api.ucs_log_push_handler)(log) };
    }
    tracing::debug!("opened UCX {major}.{minor} as {}", path.display());
    Ok(api)
}

pub(super) fn any_is_set(variables: impl IntoIterator<Item: AsRef<str>>) -> bool {
    variables.into_iter().any(|name| env::var_os(name.as_ref()).is_some())
}

/// On loading, UCX takes `SIGHUP` and the signals of a crash. It keeps them only if told to.
fn give_signals_back(library: &Library) {
    if any_is_set(["UCX_HANDLE_ERRORS", "UCX_ERROR_SIGNALS", "UCX_DEBUG_SIGNO"]) {
        return;
    }
    // SAFETY: it takes nothing and returns nothing. It is in no installed header, so may be absent.
    unsafe {
        if let Ok(restore) = library.get::<unsafe extern "C" fn()>("ucs_debug_disable_signals") {
            restore();
        }
    }
}

/// UCX would write to standard output. Closing an endpoint by force makes it warn, and its errors
/// come back as ours, so its words are only for debugging.
unsafe extern "C" fn log(
    _file: *const c_char,
    _line: c_uint,
    _function: *const c_char,
    level: c_uint,
    _component: *const ucs_log_component_config,
    format: *const c_char,
    arguments: *mut va_list,
) -> c_uint {
    let mut line = [0u8; 1024];
    // SAFETY: UCX gives a format with its arguments, and no more than `line` holds is written.
    unsafe { vsnprintf(line.as_mut_ptr().cast(), line.len(), format, arguments) };
    let line = CStr::from_bytes_until_nul(&line).unwrap_or_default().to_string_lossy();
    // UCX also logs as the process exits, when this thread's storage has gone.
    let _ = COMPLAINT.try_with(|complaint| {
        tracing::debug!("UCX: {}", xlane_core::Escaped(&line));
        if level <= UCS_LOG_LEVEL_ERROR {
            complaint.replace(line.replace('\n', " "));
        }
    });
    UCS_LOG_FUNC_RC_STOP
}

impl Api {
    pub(super) fn version(&self) -> Version {
        let [mut major, mut minor, mut patch] = [0; 3];
        // SAFETY: each pointer is to a local.
        unsafe { (self.ucp_get_version)(&mut major, &mut minor, &mut patch) };
        (major, minor)
    }

    /// Turns the status of an attempt to do `what` into a result.
    #[inline]
    pub(super) fn check(&self, what: &str, status: ucs_status_t) -> Result<()> {
        if status == UCS_OK { Ok(()) } else { Err(self.error(what, status)) }
    }

    #[cold]
    fn error(&self, what: &str, status: ucs_status_t) -> Error {
        // SAFETY: it gives a static string, whatever the status.
        let name = unsafe { CStr::from_ptr((self.ucs_status_string)(status)) }.to_string_lossy();
        let kind = match status {
            UCS_ERR_NO_MEMORY => ErrorKind::OutOfMemory,
            UCS_ERR_UNREACHABLE => ErrorKind::Unreachable,
            _ => ErrorKind::Io,
        };
        let complaint = COMPLAINT.try_with(RefCell::take).unwrap_or_default();
        let detail = if complaint.is_empty() { complaint } else { format!(" ({complaint})") };
        Error::new(kind, format_args!("UCX cannot {what}: {name}{detail}"))
    }
}

//! Checks the bindings by compiling what they assume against UCX's own headers.

use std::env;
use std::ffi::c_void;
use std::io::{Write, stderr};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::library::LIBRARY_VARIABLE;
use super::sys;

pub(super) trait Spelled {
    fn in_c() -> String;
}

macro_rules! spelled {
    ($($type:ty => $spelling:expr),*) => {$(
        impl $crate::fabric::ucx::headers::Spelled for $type {
            fn in_c() -> String {
                $spelling.into()
            }
        }
    )*};
}

pub(super) use spelled;

spelled! {
    () => "void", c_void => "void", i8 => "int8_t", i32 => "int", u32 => "unsigned",
    u64 => "uint64_t", usize => "size_t", u8 => "uint8_t", sys::FILE => "FILE"
}

impl<T: Spelled> Spelled for *mut T {
    fn in_c() -> String {
        format!("{} *", T::in_c())
    }
}

impl<T: Spelled> Spelled for *const T {
    /// Rust has no type of its own for `char`, and only text is passed as bytes.
    fn in_c() -> String {
        let pointee = T::in_c();
        format!("{} const *", if pointee.ends_with("int8_t") { "char" } else { &pointee })
    }
}

impl Spelled for sys::ucs_log_func_t {
    fn in_c() -> String {
        "ucs_log_func_t".into()
    }
}

pub(super) fn whole<T: Spelled>() -> String {
    let (name, size) = (T::in_c(), size_of::<T>());
    format!("UCP_API_MINOR > 13 ? sizeof({name}) >= {size} : sizeof({name}) == {size}")
}

pub(super) fn field<T: Spelled, F>(field: &str, offset: usize) -> String {
    let (name, size) = (T::in_c(), size_of::<F>());
    format!("offsetof({name}, {field}) == {offset} && sizeof((({name} *)0)->{field}) == {size}")
}

pub(super) fn signature<R: Spelled>(function: &str, parameters: &[String]) -> String {
    let (result, parameters) = (R::in_c(), parameters.join(", "));
    format!("__builtin_types_compatible_p(__typeof__({function}), {result}({parameters}))")
}

/// The system's, and those beside the library that is named.
fn include_directories() -> Vec<PathBuf> {
    let named = env::var_os(LIBRARY_VARIABLE).map(PathBuf::from);
    let beside = named.and_then(|library| Some(library.parent()?.with_file_name("include")));
    let all = beside.into_iter().chain(["/usr/include".into()]);
    all.filter(|directory| directory.join("ucp/api/ucp.h").exists()).collect()
}

/// The compiler's complaints.
fn check(directory: &Path, claims: &[String]) -> Result<(), String> {
    let mut source = "#include <ucp/api/ucp.h>\n#include <ucs/debug/log_def.h>\n".to_owned();
    source.extend(claims.iter().map(|claim| format!("_Static_assert({claim}, {claim:?});\n")));
    let mut compiler = Command::new("cc");
    compiler.args(["-fsyntax-only", "-xc", "-", "-I"]).arg(directory);
    let mut compiler = compiler.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let output = compiler.wait_with_output().unwrap();
    output.status.success().then_some(()).ok_or(String::from_utf8_lossy(&output.stderr).into())
}

#[test]
fn the_bindings_agree_with_the_headers() {
    let directories = include_directories();
    if directories.is_empty() {
        let line = "\nSKIPPED the_bindings_agree_with_the_headers: no ucp.h; install libucx-dev\n";
        return stderr().write_all(line.as_bytes()).unwrap();
    }
    let text = <*const u8>::in_c;
    let component = <*const sys::ucs_log_component_config>::in_c();
    let log = [text(), u32::in_c(), text(), u32::in_c(), component, text(), "va_list".into()];
    let failure = [<*mut c_void>::in_c(), <*mut sys::ucp_ep>::in_c(), i8::in_c()];
    let (any, len, more) =
        (<*mut c_void>::in_c, usize::in_c, <*const sys::ucp_am_recv_param_t>::in_c);
    let message = [any(), <*const c_void>::in_c(), len(), any(), len(), more()];
    let op = |name| format!("*((ucp_generic_dt_ops_t *)0)->{name}");
    let callbacks = vec![
        signature::<*mut c_void>(&op("start_pack"), &[any(), <*const c_void>::in_c(), len()]),
        signature::<usize>(&op("packed_size"), &[any()]),
        signature::<usize>(&op("pack"), &[any(), len(), any(), len()]),
        signature::<()>(&op("finish"), &[any()]),
        signature::<i8>("*(ucp_am_recv_callback_t)0", &message),
        signature::<u32>("*(ucs_log_func_t)0", &log),
        signature::<()>("*(ucp_err_handler_cb_t)0", &failure),
    ];
    let claims = [sys::constants(), sys::layouts(), sys::signatures(), callbacks].concat();
    let mistakes = [
        field::<sys::ucp_params_t, u64>("features", 16),
        signature::<i32>("ucp_worker_arm", &[<*mut sys::ucp_worker>::in_c()]),
    ];
    for directory in directories {
        check(&directory, &claims).unwrap_or_else(|why| panic!("in {directory:?}:\n{why}"));
        let complaints = check(&directory, &mistakes).unwrap_err();
        assert_eq!(complaints.matches("error: static").count(), mistakes.len(), "{complaints}");
    }
}

//! Compiling host kernels.

use std::path::Path;
use std::process::Command;
use std::{env, fs, path};

use xlane_core::{Error, Result};

use super::Object;
use crate::invalid;

const INTERFACE_SOURCE: &str = include_str!("../host.rs");

impl Object {
    /// Compiles the [host kernels](crate::host) in a file of Rust, with the compiler that `RUSTC`
    /// names, or else `rustc`. The file may use `std`, `aiv_launch::host` and `export_kernel!`.
    ///
    /// One compiler makes the same bytes of the same file, wherever that is. For kernels that need
    /// other crates, build a `cdylib` that depends on this one, and [parse](Self::parse) it.
    pub fn compile_rust(source: impl AsRef<Path>) -> Result<Self> {
        let source = source.as_ref();
        compile(source).map_err(|error| error.context(source.display()))
    }
}

fn compile(source: &Path) -> Result<Object> {
    let unreadable = |cause| Error::io("cannot read it", cause);
    let source = fs::metadata(source).and_then(|_| path::absolute(source)).map_err(unreadable)?;
    let unwritable = |cause| Error::io("cannot write the compiler's input", cause);
    let scratch = tempfile::tempdir().map_err(unwritable)?;
    let (root, output) = (scratch.path().join("lib.rs"), scratch.path().join("kernels.so"));
    let modules = format!(
        "extern crate self as aiv_launch;\n\
         #[allow(dead_code)] pub mod host;\n\
         #[path = {source:?}] mod kernels;\n"
    );
    fs::write(&root, modules).map_err(unwritable)?;
    fs::write(scratch.path().join("host.rs"), INTERFACE_SOURCE).map_err(unwritable)?;

    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
    rustc.args(["--edition=2024", "--crate-type=cdylib", "--crate-name=kernels"]);
    rustc.args(["-Copt-level=3", "-Ccodegen-units=1", "-Cstrip=symbols", "--error-format=short"]);
    for folder in [scratch.path(), source.parent().unwrap_or(&source)] {
        rustc.arg(format!("--remap-path-prefix={}=", folder.display()));
    }
    let ran = rustc.arg(&root).arg("-o").arg(&output).output();
    let ran =
        ran.map_err(|cause| Error::io("cannot run rustc; install Rust, or set RUSTC", cause))?;
    if !ran.status.success() {
        let complaints = String::from_utf8_lossy(&ran.stderr);
        let first = complaints.lines().find(|line| line.contains("error")).unwrap_or(&complaints);
        return Err(invalid(format_args!("rustc failed: {}", first.trim())));
    }
    Object::parse(&fs::read(&output).map_err(|cause| Error::io("rustc left no object", cause))?)
}

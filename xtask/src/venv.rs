//! Python virtual environments that hold pinned packages.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::prerequisite::PYTHON;

/// The drivers run on, and are type-checked against, this one version.
pub(crate) const NUMPY: &str = "numpy==2.4.6";

/// Makes sure that `dir` holds what `pip install` makes of `pip_args`; returns its interpreter.
pub(crate) fn ensure(sh: &Shell, dir: &Path, pip_args: &[&str]) -> Result<PathBuf> {
    let python = dir.join("bin/python");
    let stamp = dir.join("pip-args");
    let wanted = pip_args.join(" ");
    if python.exists() && sh.read_file(&stamp).is_ok_and(|installed| installed == wanted) {
        return Ok(python);
    }

    PYTHON.check(sh)?;
    cmd!(sh, "python3 -m venv {dir}").run()?;
    cmd!(sh, "{python} -m pip install --quiet {pip_args...}")
        .run()
        .context("cannot install the Python packages; check that pip reaches a package index")?;
    sh.write_file(stamp, wanted)?;
    Ok(python)
}

/// A folder for large downloads, where `cargo clean` leaves them alone.
pub(crate) fn cache_dir(sh: &Shell, name: &str) -> Result<PathBuf> {
    let dir = |variable| sh.var_os(variable).filter(|dir| !dir.is_empty()).map(PathBuf::from);
    let cache = dir("XDG_CACHE_HOME").or_else(|| Some(dir("HOME")?.join(".cache")));
    let cache = cache.context("there is nowhere to install packages; set XDG_CACHE_HOME")?;
    Ok(sh.current_dir().join(cache).join("xlane").join(name))
}

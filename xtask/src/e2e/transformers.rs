use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::workspace::Workspace;
use crate::{python, suites, venv};

const PACKAGES: [&str; 3] = ["transformers==5.27.1", python::PYTEST, python::PROMETHEUS];

pub(super) fn run(workspace: &Workspace) -> Result<()> {
    let (sh, python) = (&workspace.sh, environment(&workspace.sh)?);
    // The tests that `cargo xtask ci` skips for want of torch.
    python::pytest(workspace, &python, &["-k".into(), "torch".into()])?;
    let package = python::stage(workspace, &suites::build(workspace)?, "debug")?;
    let example = format!("{}/examples/disaggregated.py", python::PACKAGE);
    for script in ["tests/e2e/transformers_check.py", &example] {
        cmd!(sh, "{python} -B {script}").env("PYTHONPATH", &package).run()?;
    }
    Ok(())
}

/// conda-forge's torch is built for the CPU alone, and so is a tenth of the size of PyPI's.
pub(super) fn environment(sh: &Shell) -> Result<PathBuf> {
    if cmd!(sh, "micromamba --version").output().is_err() {
        let dir = venv::cache_dir(sh, "transformers-pypi")?;
        return venv::ensure(sh, &dir, &[&PACKAGES[..], &["torch"]].concat());
    }
    let dir = venv::cache_dir(sh, "transformers")?;
    let python = dir.join("bin/python");
    if cmd!(sh, "{python} -c 'import torch'").output().is_err() {
        cmd!(sh, "micromamba create --quiet --yes --prefix {dir} --override-channels --channel conda-forge")
            .args(["python=3.11", "pytorch-cpu", "pip"])
            .run()
            .context("cannot install torch from conda-forge")?;
    }
    cmd!(sh, "{python} -m pip install --quiet {PACKAGES...}").run()?;
    Ok(python)
}

//! Checks the Python code, and makes the package importable.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cargo_metadata::Artifact;
use xshell::cmd;

use crate::workspace::Workspace;
use crate::{suites, venv};

pub(crate) const PYTEST: &str = "pytest==9.2.0";
/// The tests read the metrics with its parser.
pub(crate) const PROMETHEUS: &str = "prometheus-client==0.27.0";
const TOOLS: [&str; 5] = ["ruff==0.17.8", "mypy==2.5.0", PYTEST, PROMETHEUS, venv::NUMPY];
pub(crate) const PACKAGE: &str = "crates/xlane-py";

fn dir(workspace: &Workspace) -> PathBuf {
    workspace.metadata.target_directory.as_std_path().join("python")
}

fn tools(workspace: &Workspace) -> Result<PathBuf> {
    venv::ensure(&workspace.sh, &dir(workspace).join("venv"), &TOOLS)
}

pub(crate) fn lint(workspace: &Workspace) -> Result<()> {
    let (sh, python, dir) = (&workspace.sh, tools(workspace)?, dir(workspace));
    cmd!(sh, "{python} -m ruff format --check --no-cache").run()?;
    cmd!(sh, "{python} -m ruff check --no-cache").run()?;
    Ok(cmd!(sh, "{python} -m mypy --cache-dir {dir}/mypy").run()?)
}

pub(crate) fn test(workspace: &Workspace) -> Result<()> {
    test_with(workspace, &[])
}

pub(crate) fn test_with(workspace: &Workspace, pytest_args: &[String]) -> Result<()> {
    pytest(workspace, &tools(workspace)?, pytest_args)
}

/// Runs the package's tests on `python`, with the workspace's own build of the extension module.
pub(crate) fn pytest(workspace: &Workspace, python: &Path, args: &[String]) -> Result<()> {
    let (sh, built) = (&workspace.sh, suites::build(workspace)?);
    let pytest =
        cmd!(sh, "{python} -B -m pytest -p no:cacheprovider -q -rs {PACKAGE}/tests {args...}");
    let pytest = pytest.env("PYTHONPATH", stage(workspace, &built, "debug")?);
    let stand_in = library(&built, "acl_stand_in")?;
    Ok(pytest.env("XLANE_ACL_LIBRARY", &stand_in).env("XLANE_HIXL_LIBRARY", &stand_in).run()?)
}

/// A folder for `PYTHONPATH` that has the package, with the extension module that was `built`.
/// It spares a second build, with other features, through maturin.
pub(crate) fn stage(workspace: &Workspace, built: &[Artifact], profile: &str) -> Result<PathBuf> {
    let (sh, root) = (&workspace.sh, dir(workspace).join(profile));
    sh.remove_path(&root)?;
    sh.create_dir(&root)?;
    cmd!(sh, "cp -rL {PACKAGE}/python/xlane {root}").quiet().run()?;
    sh.copy_file(library(built, "xlane_py")?, root.join("xlane/_native.abi3.so"))?;
    Ok(root)
}

fn library(built: &[Artifact], name: &str) -> Result<PathBuf> {
    let files =
        built.iter().filter(|built| built.target.name == name).flat_map(|built| &built.filenames);
    let mut libraries = files.filter(|file| file.extension() == Some("so"));
    Ok(libraries.next().with_context(|| format!("the build made no lib{name}.so"))?.into())
}

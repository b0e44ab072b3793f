//! Runs the tests and examples out of one build.
//!
//! Every command names `--workspace` and then picks targets. Picking packages instead would change
//! which features Cargo unifies, and so build the dependencies again.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use cargo_metadata::{Artifact, Target};
use xshell::cmd;

use crate::workspace::Workspace;

const INTEGRATION_PACKAGE: &str = "xlane-tests";
/// The module of the tests that move gigabytes, or millions of pieces.
pub(crate) const LARGEST_TRANSFERS: &str = "limits_are_named::scale::";

pub(crate) fn build(workspace: &Workspace) -> Result<Vec<Artifact>> {
    workspace.build(&["--workspace", "--lib", "--bins", "--tests", "--examples"])
}

/// Every test but the multi-process ones.
pub(crate) fn unit(workspace: &Workspace) -> Result<()> {
    let tests =
        select(workspace, |package, target| target.is_test() && package != INTEGRATION_PACKAGE)?;
    Ok(cmd!(workspace.sh, "cargo test --workspace --lib --bins {tests...}").run()?)
}

pub(crate) fn doc(workspace: &Workspace) -> Result<()> {
    Ok(cmd!(workspace.sh, "cargo test --workspace --doc").run()?)
}

pub(crate) fn integration(
    workspace: &Workspace,
    filters: &[String],
    skipped: Option<&str>,
) -> Result<()> {
    let sh = &workspace.sh;
    let tests =
        &select(workspace, |package, target| target.is_test() && package == INTEGRATION_PACKAGE)?;
    let cargo_test = || cmd!(sh, "cargo test --workspace --no-fail-fast {tests...}");
    ensure!(!tests.is_empty(), "the workspace has no test target in `{INTEGRATION_PACKAGE}`");
    if !filters.is_empty() {
        let listed = cargo_test().args(["--quiet", "--", "--list"]).args(filters).read()?;
        ensure!(listed.contains(": test"), "no test's name contains `{}`", filters.join("` or `"));
    }
    // Each test starts processes of its own and keeps to deadlines.
    Ok(cargo_test()
        .args(["--", "--test-threads=2"])
        .args(skipped.map(|it| format!("--skip={it}")))
        .args(filters)
        .run()?)
}

/// Under `cargo test`, criterion runs each benchmark once and measures nothing. Building them takes
/// minutes, so `cargo xtask ci` only lints them.
pub(crate) fn benches(workspace: &Workspace) -> Result<()> {
    Ok(cmd!(workspace.sh, "cargo test --workspace --bench *").run()?)
}

/// Runs the executables directly, because `cargo run` has no `--workspace`.
pub(crate) fn examples(workspace: &Workspace) -> Result<()> {
    let artifacts = build(workspace)?;
    let mut examples = BTreeMap::new();
    for artifact in artifacts.iter().filter(|built| built.target.is_example()) {
        if let Some(executable) = &artifact.executable
            && !artifact.profile.test
            && examples.insert(&artifact.target.name, executable).is_some()
        {
            bail!("two examples named `{}` overwrite each other; rename one", artifact.target.name);
        }
    }
    ensure!(!examples.is_empty(), "the workspace has no example");
    examples.values().try_for_each(|example| Ok(workspace.sh.cmd(example).run()?))
}

/// Builds everything, so that tests find the `xlane` command, and names the wanted targets.
fn select(
    workspace: &Workspace,
    wanted: impl Fn(&str, &Target) -> bool,
) -> Result<BTreeSet<String>> {
    Ok(build(workspace)?
        .iter()
        .filter(|artifact| wanted(workspace.package_of(artifact), &artifact.target))
        .map(|artifact| format!("--test={}", artifact.target.name))
        .collect())
}

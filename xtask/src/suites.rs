//! Runs the tests and examples out of one build.
//!
//! Every command names `--workspace` and then picks targets. Picking packages instead would change
//! which features Cargo unifies, and so build the dependencies again.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use cargo_metadata::Artifact;
use xshell::cmd;

use crate::workspace::Workspace;

const INTEGRATION_PACKAGE: &str = "xlane-tests";
pub(crate) const CONFORMANCE: &str = "conformance";
/// The module of its tests that move gigabytes, or millions of pieces.
pub(crate) const LARGEST_TRANSFERS: &str = "limits_are_named::scale::";
const SOAK: &str = "soak::nothing_grows_and_no_byte_is_wrong";
/// Most of these tests' time is spent waiting for their processes.
const INTEGRATION_THREADS: &str = "--test-threads=4";

/// Cargo is asked only once, so later steps do not wait for whatever else holds its lock.
pub(crate) fn build(workspace: &Workspace) -> Result<Vec<Artifact>> {
    if let Some(built) = workspace.built.get() {
        return Ok(built.clone());
    }
    let built = workspace.build(&["--workspace", "--lib", "--bins", "--tests", "--examples"])?;
    Ok(workspace.built.get_or_init(|| built).clone())
}

/// The command for each test program among `built` whose target is `wanted`, run as Cargo would.
pub(crate) fn programs(built: &[Artifact], wanted: impl Fn(&str) -> bool) -> Vec<Command> {
    let command = |test: &Artifact| {
        let mut command = Command::new(test.executable.as_ref()?);
        command.current_dir(test.manifest_path.parent()?);
        Some(command)
    };
    built
        .iter()
        .filter(|it| it.profile.test && wanted(&it.target.name))
        .filter_map(command)
        .collect()
}

pub(crate) fn program(built: &[Artifact], name: &str) -> Result<Command> {
    programs(built, |it| it == name)
        .pop()
        .with_context(|| format!("the build made no test `{name}`"))
}

pub(crate) fn pass(test: &mut Command) -> Result<()> {
    eprintln!("$ {test:?}");
    let status = test.status().with_context(|| format!("cannot run {test:?}"))?;
    ensure!(status.success(), "{test:?} failed: {status}");
    Ok(())
}

/// All of the suite but its largest transfers.
pub(crate) fn conformance(workspace: &Workspace) -> Result<()> {
    let mut suite = program(&build(workspace)?, CONFORMANCE)?;
    pass(suite.args([INTEGRATION_THREADS, "--skip", LARGEST_TRANSFERS]))
}

pub(crate) fn doc(workspace: &Workspace) -> Result<()> {
    Ok(cmd!(workspace.sh, "cargo test --workspace --doc").run()?)
}

pub(crate) fn integration(workspace: &Workspace, filters: &[String]) -> Result<()> {
    // Everything is built, so that tests find the `xlane` command.
    let (sh, built) = (&workspace.sh, build(workspace)?);
    let own =
        |it: &&Artifact| it.target.is_test() && workspace.package_of(it) == INTEGRATION_PACKAGE;
    let tests = built.iter().filter(own).map(|it| format!("--test={}", it.target.name));
    let tests = &BTreeSet::from_iter(tests);
    let cargo_test = || cmd!(sh, "cargo test --workspace --no-fail-fast {tests...}");
    ensure!(!tests.is_empty(), "the workspace has no test target in `{INTEGRATION_PACKAGE}`");
    if !filters.is_empty() {
        let listed = cargo_test().args(["--quiet", "--", "--list"]).args(filters).read()?;
        ensure!(listed.contains(": test"), "no test's name contains `{}`", filters.join("` or `"));
    }
    Ok(cargo_test().args(["--", INTEGRATION_THREADS]).args(filters).run()?)
}

/// Runs for `time` the test that otherwise takes a few seconds.
pub(crate) fn soak(workspace: &Workspace, time: Duration, seed: Option<u64>) -> Result<()> {
    let built = workspace.build(&["--workspace", "--test", CONFORMANCE])?;
    let mut test = program(&built, CONFORMANCE)?;
    test.env("XLANE_TEST_SOAK_SECONDS", time.as_secs_f64().to_string());
    test.envs(seed.map(|seed| ("XLANE_TEST_SOAK_SEED", seed.to_string())));
    let listed = workspace.sh.cmd(test.get_program()).args(["--list", "--exact", SOAK]).read()?;
    ensure!(listed.contains(SOAK), "the transfer suite has no test `{SOAK}`");
    pass(test.args(["--exact", SOAK, "--nocapture", "--quiet"]))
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

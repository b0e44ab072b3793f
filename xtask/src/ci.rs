//! `cargo xtask ci`: every check in turn, timed.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use xshell::cmd;

use crate::prerequisite::{CLIPPY, PYTHON, RUSTFMT};
use crate::workspace::Workspace;
use crate::{backends, codegen, layering, python, shmem, suites};

type Step = fn(&Workspace) -> Result<()>;

const STEPS: [(&str, Step); 15] = [
    ("rustfmt", rustfmt),
    ("layering", layering::check),
    ("codegen", codegen::check),
    ("python lint", python::lint),
    ("clippy", clippy),
    ("rustdoc", rustdoc),
    ("build", |workspace| suites::build(workspace).map(drop)),
    ("unit tests", suites::unit),
    ("doc tests", suites::doc),
    ("integration", backends::record),
    ("openshmem", shmem::test),
    ("pytest", python::test),
    ("benches", suites::benches),
    ("examples", suites::examples),
    ("back ends", backends::report),
];

pub(crate) fn run(workspace: &Workspace) -> Result<()> {
    for prerequisite in [RUSTFMT, CLIPPY, PYTHON] {
        prerequisite.check(&workspace.sh)?;
    }
    let mut timings = Vec::new();
    let outcome = STEPS.iter().try_for_each(|&(name, step)| {
        eprintln!("\n==> {name}");
        let start = Instant::now();
        let outcome = step(workspace);
        let timing = Timing { name, elapsed: start.elapsed(), passed: outcome.is_ok() };
        eprintln!("<== {timing}");
        timings.push(timing);
        outcome.with_context(|| format!("step `{name}` failed"))
    });

    let elapsed = timings.iter().map(|timing| timing.elapsed).sum();
    timings.push(Timing { name: "total", elapsed, passed: outcome.is_ok() });
    eprintln!("\nSummary");
    for timing in timings {
        eprintln!("    {timing}");
    }
    outcome
}

struct Timing {
    name: &'static str,
    elapsed: Duration,
    passed: bool,
}

impl std::fmt::Display for Timing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let verdict = if self.passed { "ok" } else { "FAILED" };
        write!(f, "{:<12}{:>7.1} s  {verdict}", self.name, self.elapsed.as_secs_f64())
    }
}

fn rustfmt(Workspace { sh, .. }: &Workspace) -> Result<()> {
    Ok(cmd!(sh, "cargo fmt --all --check").run()?)
}

fn clippy(Workspace { sh, .. }: &Workspace) -> Result<()> {
    cmd!(sh, "cargo clippy --workspace --all-targets --all-features -- --deny warnings").run()?;
    // The command turns their optional parts on, so only this sees the crates without them.
    let bare = ["--package=xlane-device", "--package=xqueue-preempt", "--no-default-features"];
    Ok(cmd!(sh, "cargo clippy {bare...} -- --deny warnings").run()?)
}

fn rustdoc(Workspace { sh, .. }: &Workspace) -> Result<()> {
    Ok(cmd!(sh, "cargo doc --workspace --no-deps").env("RUSTDOCFLAGS", "--deny warnings").run()?)
}

//! `cargo xtask ci`: every check, timed.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use xshell::cmd;

use crate::background::Background;
use crate::prerequisite::{CLIPPY, PYTHON, RUSTFMT};
use crate::workspace::Workspace;
use crate::{backends, codegen, layering, python, shmem, suites};

type Step = (&'static str, fn(&Workspace) -> Result<()>);

const BUILD: [Step; 5] = [
    ("rustfmt", rustfmt),
    ("layering", layering::check),
    ("codegen", codegen::check),
    ("python lint", python::lint),
    ("build", |workspace| suites::build(workspace).map(drop)),
];
const SMALL_TESTS: [Step; 5] = [
    ("unit tests", suites::unit),
    ("doc tests", suites::doc),
    ("openshmem", shmem::test),
    ("pytest", python::test),
    ("examples", suites::examples),
];
/// These keep to deadlines, so no other test runs beside them.
const INTEGRATION: [Step; 2] = [("integration", backends::record), ("back ends", backends::report)];

pub(crate) fn run(workspace: &Workspace) -> Result<()> {
    for prerequisite in [RUSTFMT, CLIPPY, PYTHON] {
        prerequisite.check(&workspace.sh)?;
    }
    let mut run = Run { workspace, timings: Vec::new() };
    let outcome = run.everything();

    let Run { mut timings, .. } = run;
    let elapsed = timings.iter().map(|timing| timing.elapsed).sum();
    timings.push(Timing { name: "total", elapsed, passed: outcome.is_ok() });
    eprintln!("\nSummary");
    for timing in timings {
        eprintln!("    {timing}");
    }
    outcome
}

struct Run<'a> {
    workspace: &'a Workspace,
    timings: Vec<Timing>,
}

impl Run<'_> {
    fn everything(&mut self) -> Result<()> {
        self.steps(&BUILD)?;
        let lints = Background::lints(self.workspace);
        let largest = Background::largest_transfers(self.workspace);
        // What is in the background is awaited after a failure too, so that it does not outlive this.
        let tests = self.steps(&SMALL_TESTS).and(self.timed("large tests", || largest.finish()));
        let tests = tests.and_then(|()| self.steps(&INTEGRATION));
        tests.and(self.timed("lints", || lints.finish()))
    }

    fn steps(&mut self, steps: &[Step]) -> Result<()> {
        let workspace = self.workspace;
        steps.iter().try_for_each(|&(name, step)| self.timed(name, || step(workspace)))
    }

    fn timed(&mut self, name: &'static str, step: impl FnOnce() -> Result<()>) -> Result<()> {
        eprintln!("\n==> {name}");
        let start = Instant::now();
        let outcome = step();
        let timing = Timing { name, elapsed: start.elapsed(), passed: outcome.is_ok() };
        eprintln!("<== {timing}");
        self.timings.push(timing);
        outcome.with_context(|| format!("step `{name}` failed"))
    }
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

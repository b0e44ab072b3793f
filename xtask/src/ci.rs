//! `cargo xtask ci`: every check, timed.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use xshell::cmd;

use crate::background::Background;
use crate::prerequisite::{CLIPPY, PYTHON, RUSTFMT};
use crate::workspace::Workspace;
use crate::{backends, codegen, e2e, layering, python, shmem, suites};

type Step = (&'static str, fn(&Workspace) -> Result<()>);

const BUILD: [Step; 4] = [
    ("rustfmt", rustfmt),
    ("layering", layering::check),
    ("codegen", codegen::check),
    ("build", |workspace| suites::build(workspace).map(drop)),
];
/// One at a time: a test whose threads yield to each other crawls if rivals hold every core. The
/// lints hold Cargo's lock meanwhile, so none of these may build.
const SMALL_TESTS: [Step; 5] = [
    ("python lint", python::lint),
    ("rust tests", backends::record),
    ("openshmem", shmem::test),
    ("pytest", python::test),
    ("examples", suites::examples),
];
/// The suite keeps to deadlines, so no other test runs beside it.
const LAST: [Step; 2] = [("conformance", suites::conformance), ("back ends", backends::report)];

pub(crate) fn run(workspace: &Workspace, with_transformers: bool) -> Result<()> {
    for prerequisite in [RUSTFMT, CLIPPY, PYTHON] {
        prerequisite.check(&workspace.sh)?;
    }
    let mut run = Run { workspace, timings: Vec::new() };
    let outcome = run.everything(with_transformers);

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
    /// What is in the background is awaited after a failure too, so that it does not outlive this.
    fn everything(&mut self, with_transformers: bool) -> Result<()> {
        let workspace = self.workspace;
        let download = with_transformers.then(Background::transformers).transpose()?;
        let built = self.steps(&BUILD);
        built.and(download.map_or(Ok(()), |it| self.timed("download", || it.finish())))?;

        let largest = Background::largest_transfers(workspace)?;
        let mut tests = self.steps(&[("doc tests", suites::doc)]);
        let lints = Background::lints(workspace);
        tests = tests.and_then(|()| self.steps(&SMALL_TESTS));
        if with_transformers {
            let transformers =
                || e2e::run(workspace, e2e::Framework::Transformers { prepare: false });
            tests = tests.and_then(|()| self.timed("transformers", transformers));
        }
        tests = tests.and(self.timed("large tests", || largest.finish()));
        tests.and_then(|()| self.steps(&LAST)).and(self.timed("lints", || lints.finish()))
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

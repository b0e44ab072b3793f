//! `cargo xtask ci`: every check, timed.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use xshell::cmd;

use crate::lints::Lints;
use crate::prerequisite::{CLIPPY, PYTHON, RUSTFMT};
use crate::workspace::Workspace;
use crate::{backends, codegen, layering, python, shmem, suites};

type Step = fn(&Workspace) -> Result<()>;

const STEPS: [(&str, Step); 12] = [
    ("rustfmt", rustfmt),
    ("layering", layering::check),
    ("codegen", codegen::check),
    ("python lint", python::lint),
    ("build", |workspace| suites::build(workspace).map(drop)),
    ("unit tests", suites::unit),
    ("doc tests", suites::doc),
    ("integration", backends::record),
    ("openshmem", shmem::test),
    ("pytest", python::test),
    ("examples", suites::examples),
    ("back ends", backends::report),
];

pub(crate) fn run(workspace: &Workspace) -> Result<()> {
    for prerequisite in [RUSTFMT, CLIPPY, PYTHON] {
        prerequisite.check(&workspace.sh)?;
    }
    let (mut lints, mut timings) = (Lints::start(workspace), Vec::new());
    let mut timed = |name, step: &mut dyn FnMut() -> Result<()>| {
        eprintln!("\n==> {name}");
        let start = Instant::now();
        let outcome = step();
        let timing = Timing { name, elapsed: start.elapsed(), passed: outcome.is_ok() };
        eprintln!("<== {timing}");
        timings.push(timing);
        outcome.with_context(|| format!("step `{name}` failed"))
    };
    let steps = STEPS.iter().try_for_each(|&(name, step)| timed(name, &mut || step(workspace)));
    // Awaited after a failure too, so that no compiler outlives this.
    let outcome = steps.and(timed("lints", &mut || lints.finish()));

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

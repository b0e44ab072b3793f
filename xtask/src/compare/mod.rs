//! `cargo xtask compare`: xlane, its peers and the host's limits, measured back to back.

mod chart;
mod drivers;
mod faults;
mod heap;
mod host;
pub(crate) mod latency_chart;
mod markdown;
mod matrix;
mod plan;
mod report;
mod results;
mod sandbox;
mod statistics;
mod targets;
mod transfers;
mod ucx;

#[cfg(test)]
mod fixture;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use self::drivers::Drivers;
use self::host::Host;
use self::matrix::Suite;
use self::plan::Selection;
use self::results::{Recorder, Results};
use crate::workspace::Workspace;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    selection: Selection,
    /// Where to write report.md, chart.svg and results.jsonl [default: target/compare]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Measure nothing: write the report and the chart from earlier results.jsonl files
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with = "Selection")]
    replay: Vec<PathBuf>,
}

pub(crate) fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    let default_out = || workspace.metadata.target_directory.as_std_path().join("compare");
    let out = options.out.clone().unwrap_or_else(default_out);
    fs::create_dir_all(&out).with_context(|| format!("cannot create {}", out.display()))?;

    let results = match &options.replay[..] {
        [] => measure(workspace, &options.selection, &out.join("results.jsonl"))?,
        [first, rest @ ..] => {
            rest.iter().try_fold(Results::load(first)?, |all, it| all.join(it))?
        }
    };

    let report = report::render(&results);
    print!("{report}");
    write(&out.join("report.md"), &report)?;
    if results.has(Suite::Transfers) {
        write(&out.join("chart.svg"), &chart::render(&results)?)?;
    }

    let failed = results.failures().any(|row| row.job.is_xlane());
    ensure!(!failed, "xlane failed in some runs; the report lists them");
    Ok(())
}

fn measure(workspace: &Workspace, selection: &Selection, raw: &Path) -> Result<Results> {
    let plan = selection.plan();
    ensure!(!plan.is_empty(), "`--rounds 0` leaves nothing to run without `--faults`");
    let needs = |suite| plan.iter().any(|(_, job)| job.suite() == suite);
    let drivers = Drivers::prepare(workspace, needs, selection.alone)?;
    let mut recorder = Recorder::create(raw, &Host::detect()?)?;
    let start = Instant::now();
    for (index, &(round, job)) in plan.iter().enumerate() {
        let elapsed = start.elapsed().as_secs();
        let (minutes, seconds) = (elapsed / 60, elapsed % 60);
        eprint!("[{}/{} {minutes}:{seconds:02}] round {round}, {job}: ", index + 1, plan.len());
        let rows = results::interpret(round, job, drivers.run(job));
        eprintln!("{}", results::digest(&rows));
        recorder.append(&rows)?;
    }
    Results::load(raw)
}

fn write(path: &Path, contents: &str) -> Result<()> {
    fs::write(path, contents).with_context(|| format!("cannot write {}", path.display()))?;
    eprintln!("wrote {}", path.display());
    Ok(())
}

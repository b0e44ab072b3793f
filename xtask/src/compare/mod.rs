//! `cargo xtask compare`: xlane, its peers and the host's limits, measured back to back.

mod chart;
mod drivers;
mod host;
mod markdown;
mod matrix;
mod plan;
mod report;
mod results;
mod sandbox;
mod statistics;
mod targets;

#[cfg(test)]
mod fixture;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use self::drivers::Drivers;
use self::host::Host;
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
    /// Measure nothing: write the report and the chart from an earlier results.jsonl
    #[arg(long, value_name = "FILE", conflicts_with = "Selection")]
    replay: Option<PathBuf>,
}

pub(crate) fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    let default_out = || workspace.metadata.target_directory.as_std_path().join("compare");
    let out = options.out.clone().unwrap_or_else(default_out);
    fs::create_dir_all(&out).with_context(|| format!("cannot create {}", out.display()))?;

    let raw = options.replay.clone().unwrap_or_else(|| out.join("results.jsonl"));
    if options.replay.is_none() {
        measure(workspace, &options.selection, &raw)?;
    }
    let results = Results::load(&raw)?;

    let report = report::render(&results);
    print!("{report}");
    write(&out.join("report.md"), &report)?;
    write(&out.join("chart.svg"), &chart::render(&results)?)?;

    let failures = results.failures().filter(|row| row.job.is_xlane()).count();
    ensure!(failures == 0, "{failures} of xlane's runs failed; the report lists them");
    Ok(())
}

fn measure(workspace: &Workspace, selection: &Selection, raw: &Path) -> Result<()> {
    let drivers = Drivers::prepare(workspace)?;
    let mut recorder = Recorder::create(raw, &Host::detect()?)?;
    let plan = selection.plan();
    let start = Instant::now();
    for (index, &(round, job)) in plan.iter().enumerate() {
        let elapsed = start.elapsed().as_secs();
        let (minutes, seconds) = (elapsed / 60, elapsed % 60);
        eprint!("[{}/{} {minutes}:{seconds:02}] round {round}, {job}: ", index + 1, plan.len());
        let rows = results::interpret(round, job, drivers.run(job));
        eprintln!("{}", results::digest(&rows));
        recorder.append(&rows)?;
    }
    Ok(())
}

fn write(path: &Path, contents: &str) -> Result<()> {
    fs::write(path, contents).with_context(|| format!("cannot write {}", path.display()))?;
    eprintln!("wrote {}", path.display());
    Ok(())
}

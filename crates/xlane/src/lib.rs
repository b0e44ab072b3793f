//! The `xlane` command: moves KV caches between processes and hosts, and measures how fast.
//!
//! This is a library only so that the Python wheel can install the command too.

mod bench;
mod blocks;
mod cache;
mod child;
mod content;
mod demo;
mod doctor;
mod flags;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzz;
mod kernels;
mod meeting;
mod model;
mod offer;
mod output;
mod pair;
mod paths;
mod pull;
mod run;
mod sched;
mod serve;
mod settings;
mod stats;
mod storage;
mod system;

use std::ffi::OsString;
use std::{io, iter};

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{Parser, Subcommand};
use tracing_subscriber::prelude::*;

use crate::child::Role;

const FAILURE: u8 = 1;
const USAGE_FAILURE: u8 = 2;

/// Move KV caches between processes and hosts, and measure how fast.
#[derive(Parser)]
#[command(version, after_help = "Start with `xlane demo`.")]
enum Command {
    Demo(demo::Demo),
    Serve(serve::Serve),
    Pull(pull::Pull),
    #[command(subcommand)]
    Bench(bench::Bench),
    Run(run::Run),
    #[command(subcommand)]
    Kernels(kernels::Kernels),
    #[command(subcommand)]
    Sched(sched::Sched),
    Doctor(doctor::Doctor),
    #[command(subcommand, hide = true, name = child::SUBCOMMAND)]
    Child(ChildRole),
}

#[derive(Subcommand)]
enum ChildRole {
    #[command(name = demo::Prefill::NAME)]
    Prefill,
    #[command(name = demo::PrefillRank::NAME)]
    PrefillRank,
    #[command(name = pair::Side::NAME)]
    Side,
    #[command(name = bench::RankProcess::NAME)]
    Rank,
}

impl Command {
    fn run(self) -> Result<()> {
        settings::check()?;
        start_tracing()?;
        system::raise_descriptor_limit();
        match self {
            Self::Demo(demo) => demo.run(),
            Self::Serve(serve) => serve.run(),
            Self::Pull(pull) => pull.run(),
            Self::Bench(bench) => bench.run(),
            Self::Run(run) => run.run(),
            Self::Kernels(kernels) => kernels.run(),
            Self::Sched(sched) => sched.run(),
            Self::Doctor(doctor) => doctor.run(),
            Self::Child(ChildRole::Prefill) => child::play::<demo::Prefill>(),
            Self::Child(ChildRole::PrefillRank) => child::play::<demo::PrefillRank>(),
            Self::Child(ChildRole::Side) => child::play::<pair::Side>(),
            Self::Child(ChildRole::Rank) => child::play::<bench::RankProcess>(),
        }
    }
}

/// Runs the command, and gives its exit status. `program` starts the command again, for its child
/// processes; if it is empty, this executable does.
#[doc(hidden)]
pub fn run(program: Vec<OsString>, arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let arguments = Vec::from_iter(arguments);
    child::start_with(program, arguments.clone());
    let arguments = iter::once("xlane".into()).chain(arguments);
    match Command::try_parse_from(arguments).map(Command::run) {
        Ok(Ok(())) => 0,
        Ok(Err(failure)) => report(&failure),
        Err(usage) => explain(&usage),
    }
}

/// Prints a failure on one line. That of a rank keeps the rank's status.
fn report(failure: &anyhow::Error) -> u8 {
    let of_rank = failure.downcast_ref::<run::Failure>();
    if !of_rank.is_some_and(|failure| failure.is_closed_pipe) {
        output::note(format_args!("{failure:#}"));
    }
    of_rank.map_or(FAILURE, run::Failure::status)
}

/// Prints help as it is, and a mistake on one line.
fn explain(usage: &clap::Error) -> u8 {
    if !usage.use_stderr() || usage.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        usage.exit();
    }
    let text = usage.to_string();
    let paragraphs = text.trim_start_matches("error: ").split("\n\n");
    let causes: Vec<_> = paragraphs
        .take_while(|part| !part.starts_with("Usage:") && !part.starts_with("For more"))
        .map(|part| part.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    output::note(format_args!("{}; see --help", causes.join("; ")));
    USAGE_FAILURE
}

fn start_tracing() -> Result<()> {
    let Some(targets) = settings::log_filter()? else { return Ok(()) };
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    Ok(tracing_subscriber::registry().with(lines).with(targets).try_init()?)
}

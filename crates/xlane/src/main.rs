//! The `xlane` command: moves KV caches between processes and hosts, and measures how fast.

#![forbid(unsafe_code)]

mod bench;
mod blocks;
mod cache;
mod child;
mod content;
mod demo;
mod doctor;
mod flags;
mod model;
mod offer;
mod output;
mod pair;
mod paths;
mod pull;
mod serve;
mod stats;
mod storage;
mod system;

use std::process::ExitCode;
use std::{env, io};

use anyhow::{Context, Result};
use clap::error::ErrorKind;
use clap::{Parser, Subcommand};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::child::Role;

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
    Doctor(doctor::Doctor),
    #[command(subcommand, hide = true, name = child::SUBCOMMAND)]
    Child(ChildRole),
}

#[derive(Subcommand)]
enum ChildRole {
    #[command(name = demo::Prefill::NAME)]
    Prefill,
    #[command(name = pair::Side::NAME)]
    Side,
    #[command(name = bench::RankProcess::NAME)]
    Rank,
}

impl Command {
    fn run(self) -> Result<()> {
        start_tracing()?;
        system::raise_descriptor_limit();
        match self {
            Self::Demo(demo) => demo.run(),
            Self::Serve(serve) => serve.run(),
            Self::Pull(pull) => pull.run(),
            Self::Bench(bench) => bench.run(),
            Self::Doctor(doctor) => doctor.run(),
            Self::Child(ChildRole::Prefill) => child::play::<demo::Prefill>(),
            Self::Child(ChildRole::Side) => child::play::<pair::Side>(),
            Self::Child(ChildRole::Rank) => child::play::<bench::RankProcess>(),
        }
    }
}

fn main() -> ExitCode {
    match Command::try_parse().map(Command::run) {
        Ok(Ok(())) => ExitCode::SUCCESS,
        Ok(Err(failure)) => {
            output::note(format_args!("{failure:#}"));
            ExitCode::FAILURE
        }
        Err(usage) => explain(&usage),
    }
}

/// Prints help as it is, and a mistake on one line.
fn explain(usage: &clap::Error) -> ExitCode {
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
    ExitCode::from(USAGE_FAILURE)
}

fn start_tracing() -> Result<()> {
    let Some(filter) = env::var_os("XLANE_LOG").filter(|filter| !filter.is_empty()) else {
        return Ok(());
    };
    let targets: Targets = (filter.to_string_lossy().parse())
        .context("XLANE_LOG must be a level, such as debug, or a list of target=level")?;
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    Ok(tracing_subscriber::registry().with(lines).with(targets).try_init()?)
}

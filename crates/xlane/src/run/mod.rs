//! `xlane run`: starts the ranks of a job on this host, and sees them to their end.

mod lines;
#[expect(unsafe_code, reason = "a process is set up between fork and exec, and by raw calls")]
mod process;
mod relay;
mod supervisor;

use std::ffi::OsString;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use clap::builder::RangedI64ValueParser;
use clap::{Args, value_parser};
use xlane_core::{Rank, limits};
use xlane_net::rendezvous::{Job, UniqueId};

use self::process::Group;
use self::relay::Relay;
pub(crate) use self::supervisor::Failure;
use self::supervisor::Supervisor;
use crate::{settings, system};

/// Start the ranks of a job on this host
#[derive(Args)]
pub(crate) struct Run {
    #[command(flatten)]
    launch: Launch,
    /// The program that each rank runs, and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Run {
    pub(crate) fn run(self) -> Result<()> {
        let (program, arguments) = self.command.split_first().context("no command was given")?;
        self.launch.run(|| {
            let mut command = Command::new(program);
            command.args(arguments);
            Ok(command)
        })
    }
}

/// How a job is started.
#[derive(Args)]
pub(crate) struct Launch {
    /// How many ranks to start
    #[arg(short = 'n', long, value_name = "N", value_parser = rank_count())]
    pub(crate) ranks: u32,
    /// Pin rank i to the i-th core that this process may use, wrapping round
    #[arg(long)]
    pub(crate) bind: bool,
    /// Begin each line of output with its rank
    #[arg(long)]
    pub(crate) tag: bool,
}

impl Launch {
    /// Runs `command` as each rank. The error is a [`Failure`] if one of them fails.
    pub(crate) fn run(&self, command: impl Fn() -> Result<Command>) -> Result<()> {
        let id = UniqueId::generate()?;
        let cores = if self.bind { system::allowed_cores()? } else { Vec::new() };
        let mut cores = cores.into_iter().cycle();
        let mut supervisor = Supervisor::new()?;
        let mut relay = Relay::new(self.tag)?;

        for rank in (0..self.ranks).map(Rank) {
            let mut command = command()?;
            settings::hush(&mut command);
            command.envs(Job::new(id.clone(), rank, self.ranks)?.variables());
            command.stdin(if rank == Rank(0) { Stdio::inherit() } else { Stdio::null() });
            let group = (relay.attach(rank, &mut command))
                .and_then(|()| Group::start(&mut command, cores.next()))
                .with_context(|| {
                    format!("cannot start {} as rank {rank}", command.get_program().display())
                })?;
            supervisor.adopt(rank, group);
        }
        supervisor.watch(relay)
    }
}

pub(crate) fn rank_count() -> RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..=limits::RANKS.max() as i64)
}

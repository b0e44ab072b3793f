//! What the benchmarks of the symmetric heap share: their ranks, and how they time and verify.

use std::env;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use hixl_exec::{Secret, Transport};
use serde::Serialize;
use shmem_heap::{Heap, HeapBuilder, Job, Rank, Symmetric};
use xlane_core::settings;

use super::PEER;
use crate::output::count;
use crate::run::{Launch, rank_count};
use crate::stats::{Samples, Spread, micros};
use crate::{child, system};

/// When a benchmark began to start its own ranks, in microseconds of the monotonic clock. It is no
/// setting, and so is not named as one.
const LAUNCHED_AT: &str = "_XLANE_LAUNCHED_AT";

#[derive(Args)]
pub(super) struct Ranks {
    /// How many ranks to start [default: 2, or those of the launcher that started this]
    #[arg(long, value_name = "N", value_parser = rank_count())]
    ranks: Option<u32>,
    /// With tcp, ranks on one host use the network too
    #[arg(long, value_enum, default_value = "auto")]
    transport: Between,
}

/// What carries bytes between the ranks.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Between {
    Auto,
    Tcp,
}

/// What this process is to a benchmark.
pub(super) enum Part {
    Launcher { ranks: u32 },
    Rank { job: Job, since: Duration, transport: Between },
}

impl Ranks {
    pub(super) fn part(&self) -> Result<Part> {
        let launched_at = env::var(LAUNCHED_AT).ok().and_then(|us| us.parse().ok());
        let job = Job::from_env()?;
        if job.ranks() == 1 && launched_at.is_none() {
            return Ok(Part::Launcher { ranks: self.ranks.unwrap_or(2) });
        }
        if let Some(wanted) = self.ranks.filter(|&wanted| wanted != job.ranks()) {
            bail!("--ranks is {wanted}, but the launcher started {}; leave it out", job.ranks());
        }
        let since = launched_at.map_or(system::uptime()?, Duration::from_micros);
        Ok(Part::Rank { job, since, transport: self.transport })
    }
}

impl Part {
    pub(super) fn ranks(&self) -> u32 {
        match self {
            Self::Launcher { ranks } => *ranks,
            Self::Rank { job, .. } => job.ranks(),
        }
    }

    /// Has every rank run `bench`. Returns whether all that rank 0 was told of was right.
    pub(super) fn play(
        self,
        builder: HeapBuilder,
        bench: impl FnOnce(&Session) -> Result<()>,
    ) -> Result<bool> {
        let (job, since, transport) = match self {
            Self::Launcher { ranks } => return launch(ranks).map(|()| true),
            Self::Rank { job, since, transport } => (job, since, transport),
        };
        let (builder, network) = match (transport, settings::TRANSPORT.get()?) {
            (Between::Auto, Some("ucx")) => (builder, "ucx"),
            (Between::Auto, _) => (builder, "tcp"),
            (Between::Tcp, _) => {
                let apart = builder.host_name(job.rank().to_string());
                (apart.network(|engine| engine.transport(Transport::Tcp)), "tcp")
            }
        };
        let heap = builder.job(job).build()?;
        heap.barrier()?;
        let start_up = system::uptime()?.saturating_sub(since);
        let session = Session { wrong: heap.host().calloc(1)?, heap, start_up, network };
        bench(&session)?;
        let verified = !session.is_reporter() || session.wrong_so_far()? == 0;
        session.heap.finalize()?;
        Ok(verified)
    }
}

/// Runs this very command as each rank, on a core of its own if there are enough.
fn launch(ranks: u32) -> Result<()> {
    let bind = ranks as usize <= system::allowed_cores()?.len();
    let (secret, now) = (Secret::generate()?, system::uptime()?.as_micros().to_string());
    Launch { ranks, bind, tag: false }.run(|| {
        let mut command = child::this_command_again()?;
        command.env(child::SECRET_VARIABLE, &secret).env(LAUNCHED_AT, &now);
        Ok(command)
    })
}

/// One rank's side of a benchmark.
pub(super) struct Session {
    pub(super) heap: Heap,
    /// From the launch, or else from this rank's own start, to the end of the first barrier.
    pub(super) start_up: Duration,
    /// What carries bytes between hosts.
    network: &'static str,
    /// Rank 0's counts the wrong elements of all ranks.
    wrong: Symmetric<u64>,
}

/// How often a call is made.
#[derive(Clone, Copy)]
pub(super) struct Loops {
    pub(super) warm_up: u32,
    pub(super) calls: u32,
    pub(super) runs: u32,
}

impl Session {
    pub(super) fn is_reporter(&self) -> bool {
        self.heap.rank() == Rank(0)
    }

    pub(super) fn is_on_one_host(&self) -> bool {
        self.heap.neighbours().len() == self.heap.ranks() as usize
    }

    /// Such as "2 ranks on this host".
    pub(super) fn describe(&self) -> String {
        let (ranks, near) = (count(self.heap.ranks(), "rank"), self.heap.neighbours().len());
        match self.is_on_one_host() {
            true => format!("{ranks} on this host"),
            false => format!("{ranks}, {near} here and the rest over TCP"),
        }
    }

    /// The mean microseconds of `call` in each run. The ranks begin each run together.
    pub(super) fn time(
        &self,
        Loops { warm_up, calls, runs }: Loops,
        mut call: impl FnMut() -> shmem_heap::Result<()>,
    ) -> Result<Samples> {
        let mut run = |calls| {
            self.heap.barrier()?;
            let start = Instant::now();
            (0..calls).try_for_each(|_| call())?;
            Ok(micros(start.elapsed()) / f64::from(calls))
        };
        run(warm_up)?;
        let samples = Samples::take(runs, || run(calls))?;
        self.heap.barrier()?;
        Ok(samples)
    }

    /// The sum of every rank's `wrong`. It uses no collective that might be the culprit.
    pub(super) fn total(&self, wrong: u64) -> Result<u64> {
        let before = self.wrong_so_far()?;
        self.heap.barrier()?;
        self.heap.atomic(&self.wrong, Rank(0))?.fetch_add(wrong)?;
        self.heap.barrier()?;
        Ok(self.wrong_so_far()? - before)
    }

    fn wrong_so_far(&self) -> Result<u64> {
        Ok(self.heap.atomic(&self.wrong, Rank(0))?.load()?)
    }

    pub(super) fn row(&self, op: &'static str, bytes: u64, us: &Samples, wrong: u64) -> Row {
        Row {
            peer: PEER,
            transport: if self.is_on_one_host() { "shm" } else { self.network },
            op,
            workload: format!("{}-ranks", self.heap.ranks()),
            bytes,
            descs: 1,
            us: us.median(),
            spread: us.spread(),
            verified: wrong == 0,
        }
    }
}

/// The keys of `pgas_peers.c`.
#[derive(Serialize)]
pub(super) struct Row {
    peer: &'static str,
    transport: &'static str,
    pub(super) op: &'static str,
    workload: String,
    pub(super) bytes: u64,
    descs: u64,
    pub(super) us: f64,
    #[serde(flatten)]
    spread: Spread,
    pub(super) verified: bool,
}

impl Row {
    /// Units of 10^9 bytes a second.
    pub(super) fn gbps(&self) -> f64 {
        self.bytes as f64 / (self.us * 1e3).max(f64::MIN_POSITIVE)
    }
}

//! `xlane bench transfer`: one workload between two processes.

mod measure;

use anyhow::{Context, Result};
use bytesize::{ByteSize, KIB, MIB};
use clap::{Args, ValueEnum};
use hixl_exec::limits;
use serde::Serialize;

use self::measure::{Figures, Trial};
use super::PEER;
use crate::blocks::Blocks;
use crate::flags::{Link, Op, spelling};
use crate::output::{count, encryption, say, say_json};
use crate::pair::{Pair, Plan};
use crate::storage::Storage;

/// Time one workload between two processes
#[derive(Args)]
pub(crate) struct Transfer {
    /// What to measure
    #[arg(long, value_enum, default_value_t)]
    workload: Workload,
    #[command(flatten)]
    link: Link,
    /// Whether the timed process fetches the bytes or sends them
    #[arg(long, value_enum, default_value_t)]
    op: Op,
    #[command(flatten)]
    storage: Storage,
    /// Copy threads in each engine [default: the engine's choice]
    #[arg(long, value_name = "N", value_parser = super::thread_count())]
    threads: Option<u16>,
    /// Timed runs after the warm-up
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = super::positive())]
    runs: u32,
    /// Blocks of each size, in place of the workload's own number
    #[arg(long, value_name = "N", value_parser = super::positive())]
    blocks: Option<u32>,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(ValueEnum, Clone, Copy, Default, Serialize)]
#[serde(rename_all = "lowercase")]
enum Workload {
    /// Bandwidth: DeepSeek-R1's cache, 61 layers x (16 + 128 KiB) x 32 keys
    #[default]
    R1,
    /// Bandwidth: 65,536 x 4 KiB
    Small,
    /// Bandwidth: 65,536 x 584 B
    Tiny,
    /// Bandwidth: one block of 256 MiB
    Big,
    /// Latency of 4 KiB, back to back
    Ping,
    /// Latency of 4 KiB after idling
    Wake,
    /// Time to connect, look up a region and move a first 4 KiB
    Connect,
    /// Processor use of a connected pair that does nothing
    Idle,
    /// Latency of an urgent 4 KiB behind 2 GiB of bulk
    Urgent,
    /// How long starting 100,000 pieces holds the caller
    Submit,
    /// Time and memory for 4,000,000 pieces against a tenth of them
    Scale,
}

impl Workload {
    fn blocks(self) -> Blocks {
        match self {
            Self::R1 => Blocks::r1(),
            Self::Small => Blocks::new(65_536, &[4 * KIB]),
            Self::Tiny => Blocks::new(65_536, &[584]),
            Self::Big => Blocks::new(1, &[256 * MIB]),
            Self::Ping | Self::Wake | Self::Connect | Self::Idle => Blocks::new(1, &[4 * KIB]),
            Self::Urgent => Blocks::new(2048, &[MIB]),
            Self::Submit => Blocks::new(100_000, &[584]),
            Self::Scale => Blocks::new(4_000_000, &[64]),
        }
    }

    fn measure(self, trial: &mut Trial) -> Result<Figures> {
        match self {
            Self::R1 | Self::Small | Self::Tiny | Self::Big => trial.bandwidth(),
            Self::Ping => trial.ping(),
            Self::Wake => trial.wake(),
            Self::Connect => Ok(trial.connect()),
            Self::Idle => trial.idle(),
            Self::Urgent => trial.urgent(),
            Self::Submit => trial.submit(),
            Self::Scale => trial.scale(),
        }
    }
}

#[derive(Serialize)]
struct Row {
    peer: &'static str,
    transport: String,
    tls: bool,
    op: Op,
    workload: Workload,
    #[serde(flatten)]
    storage: Storage,
    path: String,
    bytes: u64,
    descs: u64,
    #[serde(flatten)]
    figures: Figures,
    verified: bool,
}

impl Transfer {
    /// Returns whether the payload arrived intact.
    pub(super) fn run(self) -> Result<bool> {
        let Self { workload, link, op, storage, threads, runs, .. } = self;
        let mut blocks = workload.blocks();
        blocks.per_pool = self.blocks.unwrap_or(blocks.per_pool);
        let (bytes, descs) = (blocks.bytes(), blocks.count());
        limits::PIECES.check(descs).context("too many --blocks")?;

        let pair = Pair::connect(Plan { payload: blocks, op, link, storage, threads })?;
        let (transport, tls) = (pair.peer.transport().to_string(), pair.peer.is_encrypted());
        let mut trial = Trial::warm_up(pair, runs)?;
        let figures = workload.measure(&mut trial)?;
        let (path, verified) = (trial.path.to_string(), trial.pair.arrived()?);

        let row = Row {
            peer: PEER,
            transport,
            tls,
            op,
            workload,
            storage,
            path,
            bytes,
            descs,
            figures,
            verified,
        };
        if self.json { say_json(&row) } else { row.say() }?;
        Ok(verified)
    }
}

impl Row {
    fn say(&self) -> Result<()> {
        let (workload, op) = (spelling(&self.workload), spelling(&self.op));
        let (size, pieces) = (ByteSize(self.bytes), count(self.descs, "piece"));
        let verdict = if self.verified { "verified" } else { "NOT VERIFIED" };
        let (device, path, tls) = (self.storage.device, &self.path, encryption(self.tls));
        say(format_args!(
            "{workload}: {op} of {size} in {pieces} on {device}, path {path}{tls}, {verdict}"
        ))?;
        say(&self.figures)
    }
}

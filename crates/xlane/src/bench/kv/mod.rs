//! `xlane bench kv`: rank 0 puts a model's keys into the ranks' pools, and every rank gets them.

mod placement;
mod rank;
mod ranks;

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::{Args, value_parser};
use hixl_exec::{Piece, Rank, limits};
use serde::Serialize;
use xlane_core::Escaped;
use xlane_net::rendezvous::Job;

use self::placement::Placement;
pub(crate) use self::rank::RankProcess;
use self::rank::{Request, Round, Setup};
use self::ranks::Ranks;
use super::PEER;
use crate::flags::{Link, Op};
use crate::model::Model;
use crate::output::{count, encryption, say, say_json, say_table};
use crate::stats::{Samples, Spread, gbps, micros};
use crate::storage::Storage;

/// Put a model's keys from rank 0 into every rank's pool, then get them on all ranks
#[derive(Args)]
pub(crate) struct Kv {
    /// deepseek-r1, glm5, llama3-8b, a Hugging Face config.json, or a HIXL model file
    #[arg(long, value_name = "NAME|FILE", default_value = "deepseek-r1")]
    model: PathBuf,
    /// Which model to take from a HIXL model file
    #[arg(long)]
    name: Option<String>,
    /// The numbers of keys to measure
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "16,32")]
    #[arg(value_parser = value_parser!(u32).range(1..=1 << 20))]
    keys: Vec<u32>,
    /// Processes, each with a pool [default: 2, or those of the launcher that started this]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..=256))]
    ranks: Option<u32>,
    /// Workers in each rank's executor [default: up to 8]
    #[arg(long, value_name = "N", value_parser = super::thread_count())]
    threads: Option<u16>,
    #[command(flatten)]
    link: Link,
    #[command(flatten)]
    storage: Storage,
    /// Send a rank's own keys through the transport too
    #[arg(long)]
    no_local_copies: bool,
    /// Timed rounds for each number of keys, after a warm-up
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = super::positive())]
    runs: u32,
    /// Print a line of JSON for each number of keys and operation
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row<'a> {
    peer: &'static str,
    transport: &'a str,
    tls: bool,
    op: Op,
    workload: &'static str,
    #[serde(flatten)]
    storage: Storage,
    model: &'a str,
    ranks: u32,
    keys: u32,
    tokens_per_key: u64,
    first_key_bytes: u64,
    bytes: u64,
    descs: u64,
    gbps: f64,
    #[serde(flatten)]
    spread: Spread,
    mean_us: f64,
    p99_us: f64,
    verified: bool,
}

impl Kv {
    /// Returns whether every key arrived intact on every rank.
    pub(super) fn run(self) -> Result<bool> {
        let job = Job::from_env()?;
        let (is_launched, is_reporter) = (job.ranks() > 1, job.rank() == Rank(0));
        let ranks = if is_launched { job.ranks() } else { self.ranks.unwrap_or(2) };
        let setup = self.setup(job.rank(), ranks, if is_launched { 1 } else { ranks });
        let (started, model) = match is_launched {
            true => Ranks::join(&job, setup, (&self.keys, self.runs))?,
            false => Ranks::spawn(setup?)?,
        };
        let mut cluster = Cluster::join(started, !self.no_local_copies)?;
        let (transport, tls) = (cluster.transport.clone(), cluster.tls);
        let first_key_bytes = model.bytes(1)?;
        if is_reporter && !self.json {
            let (name, tokens, ranks) =
                (Escaped(&model.name), model.tokens_per_key, count(ranks, "rank"));
            say(format_args!(
                "{name}: {tokens} tokens a key, {first_key_bytes} bytes in the first; \
                 {ranks} on {}, transport {transport}{}\n",
                self.storage.device,
                encryption(tls)
            ))?;
        }

        let mut rows = Vec::new();
        for &keys in &self.keys {
            let Outcome { puts, gets, verified } = cluster.measure(keys, self.runs)?;
            let bytes = model.bytes(keys.into())?;
            for (op, times) in [(Op::Write, puts), (Op::Read, gets)] {
                let rates = Samples::new(times.iter().map(|&time| gbps(bytes, time)))?;
                let times = Samples::new(times.into_iter().map(micros))?;
                rows.push(Row {
                    peer: PEER,
                    transport: &transport,
                    tls,
                    op,
                    workload: "kv",
                    storage: self.storage,
                    model: &model.name,
                    ranks,
                    keys,
                    tokens_per_key: model.tokens_per_key,
                    first_key_bytes,
                    bytes,
                    descs: model.blocks(keys.into())?,
                    gbps: rates.median(),
                    spread: rates.spread(),
                    mean_us: times.mean(),
                    p99_us: times.p99(),
                    verified,
                });
            }
        }
        if is_reporter {
            if self.json { rows.iter().try_for_each(say_json) } else { tabulate(&rows) }?;
        }
        Ok(rows.iter().all(|row| row.verified))
    }

    /// The set-up of one of `ranks`, of which this process starts, or is, `here`.
    fn setup(&self, Rank(rank): Rank, ranks: u32, here: u32) -> Result<Setup> {
        let Self { link, storage, threads: workers, .. } = *self;
        let wanted = self.ranks.unwrap_or(ranks);
        ensure!(
            wanted == ranks,
            "--ranks is {wanted}, but the launcher started {ranks}; leave it out"
        );
        let model = Model::find(&self.model, self.name.as_deref())?;
        let max_keys = self.keys.iter().copied().max().unwrap_or(1);
        ensure_fit(&model, max_keys, (ranks, here), storage)?;

        let (ip, local_copies) = (Ipv4Addr::LOCALHOST.into(), !self.no_local_copies);
        Ok(Setup { rank, ranks, ip, model, max_keys, link, storage, workers, local_copies })
    }
}

fn ensure_fit(model: &Model, keys: u32, (ranks, here): (u32, u32), storage: Storage) -> Result<()> {
    const CURE: &str = "take fewer keys or ranks, or a smaller model";
    let (cache, blocks) = (model.bytes(keys.into())?, model.blocks(keys.into())?);
    let most = limits::PIECES.max();
    ensure!(blocks <= most, "a batch would have {blocks} blocks, and {most} is the limit; {CURE}");
    let pool = Placement::new(model, keys, ranks).pool_len;
    // Each piece is in the placement, and again in a batch of tasks.
    let lists = 2 * blocks * size_of::<Piece>() as u64;
    let on_all = |each: u64| each.saturating_mul(here.into());
    storage.ensure_room(on_all(cache.saturating_add(pool)), on_all(lists), CURE)
}

/// Ranks that know each other.
struct Cluster {
    ranks: Ranks,
    transport: String,
    tls: bool,
    rounds: u32,
}

/// How long rank 0 took to put each batch, and each rank to get it.
struct Outcome {
    puts: Vec<Duration>,
    gets: Vec<Duration>,
    verified: bool,
}

impl Cluster {
    fn join(mut ranks: Ranks, local_copies: bool) -> Result<Self> {
        let addresses: Vec<String> = ranks.ask_all(Request::Address)?;
        let linked = addresses[usize::from(local_copies)..].to_vec();
        let (transport, tls) = ranks.ask_first(Request::TransportsTo { addresses: linked })?;
        ranks.ask_all::<()>(Request::Join { addresses })?;
        Ok(Self { ranks, transport, tls, rounds: 0 })
    }

    fn measure(&mut self, keys: u32, runs: u32) -> Result<Outcome> {
        let warm_up = self.round(keys)?;
        let mut all = Outcome { puts: Vec::new(), gets: Vec::new(), verified: warm_up.verified };
        for _ in 0..runs {
            let round = self.round(keys)?;
            all.puts.extend(round.puts);
            all.gets.extend(round.gets);
            all.verified &= round.verified;
        }
        Ok(all)
    }

    /// Each step ends on all ranks before the next begins, so verifying never slows a transfer.
    fn round(&mut self, keys: u32) -> Result<Outcome> {
        self.rounds = self.rounds.wrapping_add(1);
        let round = Round { number: self.rounds, keys };
        let puts = vec![self.ranks.ask_first(Request::Put(round))?];
        let gets = self.ranks.ask_all(Request::Get(round))?;
        let verdicts = self.ranks.ask_all(Request::Verify(round))?;
        Ok(Outcome { puts, gets, verified: !verdicts.contains(&false) })
    }
}

fn tabulate(rows: &[Row]) -> Result<()> {
    let titles =
        ["keys", "op", "size", "mean ms", "p99 ms", "GB/s a rank", "verified"].map(String::from);
    let cells = rows.iter().map(|row| {
        [
            row.keys.to_string(),
            if row.op == Op::Write { "put" } else { "get" }.to_owned(),
            ByteSize(row.bytes).to_string(),
            format!("{:.3}", row.mean_us / 1e3),
            format!("{:.3}", row.p99_us / 1e3),
            format!("{:.2}", row.gbps),
            if row.verified { "yes" } else { "NO" }.to_owned(),
        ]
    });
    say_table([titles].into_iter().chain(cells))
}

//! `xlane bench kv`: rank 0 puts a model's keys into the ranks' pools, and every rank gets them.

mod placement;
mod rank;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::{Args, value_parser};
use hixl_exec::{Piece, limits};
use serde::Serialize;

use self::placement::Placement;
pub(crate) use self::rank::RankProcess;
use self::rank::{Request, Round, Setup};
use super::PEER;
use crate::child::{Child, Family};
use crate::flags::{Link, Op};
use crate::model::Model;
use crate::output::{count, say, say_json, say_table};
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
    /// Processes, each with a pool
    #[arg(long, value_name = "N", default_value_t = 2)]
    #[arg(value_parser = value_parser!(u32).range(1..=256))]
    ranks: u32,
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
        let model = Model::find(&self.model, self.name.as_deref())?;
        let mut cluster = self.start(&model)?;
        let transport = cluster.transport.clone();
        let first_key_bytes = model.bytes(1)?;
        if !self.json {
            let (name, tokens, ranks) =
                (&model.name, model.tokens_per_key, count(self.ranks, "rank"));
            say(format_args!(
                "{name}: {tokens} tokens a key, {first_key_bytes} bytes in the first; \
                 {ranks} on {}, transport {transport}\n",
                self.storage.device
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
                    op,
                    workload: "kv",
                    storage: self.storage,
                    model: &model.name,
                    ranks: self.ranks,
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
        if self.json { rows.iter().try_for_each(say_json) } else { tabulate(&rows) }?;
        Ok(rows.iter().all(|row| row.verified))
    }

    fn start(&self, model: &Model) -> Result<Cluster> {
        let Self { ranks, link, storage, threads: workers, .. } = *self;
        let max_keys = self.keys.iter().copied().max().unwrap_or(1);
        ensure_fit(model, max_keys, ranks, storage)?;

        let (family, local_copies) = (Family::new()?, !self.no_local_copies);
        let spawn = |rank| {
            let model = model.clone();
            let setup =
                Setup { rank, ranks, model, max_keys, link, storage, workers, local_copies };
            family.spawn(&format!("rank {rank}"), &setup)
        };
        Cluster::join((0..ranks).map(spawn).collect::<Result<_>>()?, local_copies)
    }
}

fn ensure_fit(model: &Model, keys: u32, ranks: u32, storage: Storage) -> Result<()> {
    const CURE: &str = "take fewer keys or ranks, or a smaller model";
    let (cache, blocks) = (model.bytes(keys.into())?, model.blocks(keys.into())?);
    let most = limits::PIECES.max();
    ensure!(blocks <= most, "a batch would have {blocks} blocks, and {most} is the limit; {CURE}");
    let pool = Placement::new(model, keys, ranks).pool_len;
    // Each piece is in the placement, and again in a batch of tasks.
    let lists = 2 * blocks * size_of::<Piece>() as u64;
    let on_all = |each: u64| each.saturating_mul(ranks.into());
    storage.ensure_room(on_all(cache.saturating_add(pool)), on_all(lists), CURE)
}

/// The running ranks.
struct Cluster {
    ranks: Vec<Child<RankProcess>>,
    transport: String,
    rounds: u32,
}

/// How long rank 0 took to put each batch, and each rank to get it.
struct Outcome {
    puts: Vec<Duration>,
    gets: Vec<Duration>,
    verified: bool,
}

impl Cluster {
    fn join(mut ranks: Vec<Child<RankProcess>>, local_copies: bool) -> Result<Self> {
        let addresses: Vec<String> = Child::ask_all(&mut ranks, &Request::Address)?;
        let transport = match addresses.get(usize::from(local_copies)) {
            Some(address) => ranks[0].ask(&Request::TransportTo { address: address.clone() })?,
            None => "local".to_owned(),
        };
        Child::ask_all::<()>(&mut ranks, &Request::Join { addresses })?;
        Ok(Self { ranks, transport, rounds: 0 })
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
        let puts = vec![self.ranks[0].ask(&Request::Put(round))?];
        let gets = Child::ask_all(&mut self.ranks, &Request::Get(round))?;
        let verdicts = Child::ask_all(&mut self.ranks, &Request::Verify(round))?;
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

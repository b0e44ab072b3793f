//! `xlane bench preempt`: what urgent work waits for behind bulk work, and what the queues cost.

mod cases;
mod workload;

use anyhow::Result;
use cases::{CASES, Round};
use clap::Args;
use serde::Serialize;

use super::{PEER, positive};
use crate::output::{say, say_json, say_table};
use crate::stats::{Samples, rounded};

/// Time urgent kernels behind bulk ones on one execution unit, at each level of preemption
#[derive(Args)]
pub(crate) struct Preempt {
    /// Rounds, each of which runs every case; a figure is their median
    #[arg(long, default_value_t = 5, value_parser = positive())]
    rounds: u32,
    /// The foreground's requests in a round; the other parts scale with it
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    requests: u32,
    /// Only these cases, beside `alone`
    #[arg(long, value_delimiter = ',', value_parser = CASES.map(|case| case.name))]
    case: Vec<String>,
    /// Print a line of JSON for each case
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row {
    peer: &'static str,
    case: &'static str,
    p50_us: Option<f64>,
    /// Over the requests of all rounds.
    p99_us: Option<f64>,
    p50_over_alone: Option<f64>,
    /// The background's kernels a second, beside the foreground.
    background_per_s: Option<f64>,
    /// What the queue takes from the background's throughput when nothing competes.
    overhead_percent: Option<f64>,
    commands_per_s: Option<f64>,
    share_percent: Option<f64>,
    rounds: usize,
    verified: bool,
}

impl Preempt {
    pub(super) fn run(self) -> Result<bool> {
        let is_chosen = |name: &str| self.case.is_empty() || self.case.iter().any(|it| it == name);
        let chosen = CASES[..1].iter().chain(CASES[1..].iter().filter(|case| is_chosen(case.name)));
        let mut results = Vec::from_iter(chosen.map(|case| (case, Vec::new())));
        for _ in 0..self.rounds {
            for (case, rounds) in &mut results {
                rounds.push(case.run(self.requests)?);
            }
        }
        let rows = results.iter().map(|(case, rounds)| Row::new(case.name, rounds, &results[0].1));
        let rows = Vec::from_iter(rows);
        if self.json {
            rows.iter().try_for_each(say_json)?;
        } else {
            say("10 urgent kernels of 100 µs, behind a loop of 100, on one execution unit")?;
            let header = ["case", "p50 µs", "p99 µs", "over alone", "background/s", "overhead", ""];
            say_table([header.map(String::from)].into_iter().chain(rows.iter().map(Row::cells)))?;
        }
        Ok(rows.iter().all(|row| row.verified))
    }
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    Samples::new(values).ok().map(|samples| samples.median())
}

fn p50(round: &Round) -> Option<f64> {
    median(round.latencies_us.iter().copied())
}

impl Row {
    fn new(case: &'static str, rounds: &[Round], alone: &[Round]) -> Self {
        let typical = |figure: fn(&Round) -> Option<f64>| median(rounds.iter().filter_map(figure));
        let all = Samples::new(rounds.iter().flat_map(|round| round.latencies_us.iter().copied()));
        let ratios =
            rounds.iter().zip(alone).filter_map(|(it, alone)| Some(p50(it)? / p50(alone)?));
        Self {
            peer: PEER,
            case,
            p50_us: typical(p50),
            p99_us: all.ok().map(|all| all.p99()),
            p50_over_alone: median(ratios).map(rounded),
            background_per_s: typical(|round| round.background_per_s),
            overhead_percent: typical(|round| round.overhead_percent),
            commands_per_s: typical(|round| round.commands_per_s),
            share_percent: typical(|round| round.share_percent),
            rounds: rounds.len(),
            verified: rounds.iter().all(|round| round.is_verified),
        }
    }

    fn cells(&self) -> [String; 7] {
        let shown = |value: Option<f64>, decimals: usize, unit: &str| {
            value.map_or_else(String::new, |value| format!("{value:.decimals$}{unit}"))
        };
        let remark =
            shown(self.commands_per_s.map(|rate| rate / 1e6), 2, " million commands a second")
                + &shown(self.share_percent, 1, "% of the unit, for a share of 75%")
                + if self.verified { "" } else { " NOT VERIFIED" };
        [
            self.case.to_owned(),
            shown(self.p50_us, 0, ""),
            shown(self.p99_us, 0, ""),
            shown(self.p50_over_alone, 2, "x"),
            shown(self.background_per_s, 0, ""),
            shown(self.overhead_percent, 1, "%"),
            remark,
        ]
    }
}

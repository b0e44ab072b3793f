//! `xlane bench shmem`: the one-sided operations and the barrier, timed as `pgas_peers.c` does.

use std::hint::black_box;

use anyhow::Result;
use bytesize::{ByteSize, MIB};
use clap::Args;
use serde::Serialize;
use shmem_heap::{Heap, Rank};

use super::job::{Loops, Ranks, Row, Session};
use crate::output::{say, say_json, say_table};
use crate::stats::{Samples, micros, rounded};

const TARGET: Rank = Rank(1);
const SMALL: Loops = loops(20_000);
const LARGE: Loops = loops(50);
/// In place of `SMALL`, for ranks that share cores or use the network.
const SLOW: Loops = loops(500);

const fn loops(calls: u32) -> Loops {
    Loops { warm_up: calls, calls, runs: 7 }
}

/// Time the symmetric heap's start and barrier, and with 2 ranks its put, get and fetch-add
#[derive(Args)]
pub(crate) struct Shmem {
    #[command(flatten)]
    ranks: Ranks,
    /// Print a line of JSON for each figure
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    row: &'a Row,
    #[serde(skip_serializing_if = "Option::is_none")]
    gbps: Option<f64>,
}

impl<'a> From<&'a Row> for Line<'a> {
    fn from(row: &'a Row) -> Self {
        Self { row, gbps: (row.bytes >= MIB).then(|| rounded(row.gbps())) }
    }
}

impl Shmem {
    pub(super) fn run(self) -> Result<bool> {
        self.ranks.part()?.play(Heap::builder(), |session| {
            let rows = measure(session)?;
            let mut lines = rows.iter().map(Line::from);
            match (session.is_reporter(), self.json) {
                (false, _) => Ok(()),
                (true, true) => lines.try_for_each(|line| say_json(&line)),
                (true, false) => say_all(session, lines),
            }
        })
    }
}

fn measure(session: &Session) -> Result<Vec<Row>> {
    let heap = &session.heap;
    let mut rows = vec![session.row("start", 0, &Samples::new([micros(session.start_up)])?, 0)];
    if heap.ranks() == 2 {
        rows.extend(words(session)?);
        rows.push(bulk(session)?);
    }
    let us = session.time(small(session), || heap.barrier())?;
    rows.push(session.row("barrier", 0, &us, 0));
    Ok(rows)
}

fn small(session: &Session) -> Loops {
    if session.heap.ranks() <= 2 && session.is_on_one_host() { SMALL } else { SLOW }
}

/// Times what rank 0 does to the target, which meanwhile waits.
fn one_sided(
    session: &Session,
    loops: Loops,
    mut call: impl FnMut() -> shmem_heap::Result<()>,
) -> Result<Samples> {
    let is_origin = session.is_reporter();
    session.time(loops, || if is_origin { call() } else { Ok(()) })
}

fn words(session: &Session) -> Result<[Row; 3]> {
    let heap = &session.heap;
    let (word, counter) = (heap.host().calloc::<u64>(1)?, heap.host().calloc::<u64>(1)?);
    let loops = small(session);
    let calls = u64::from(loops.warm_up + loops.calls * loops.runs);
    let row = |op, us, judge: Rank, found: u64| -> Result<Row> {
        let wrong = session.total(u64::from(heap.rank() == judge && found != calls))?;
        Ok(session.row(op, 8, &us, wrong))
    };

    // The handles are hidden from the optimiser, so that every call checks and resolves its own.
    let mut made = 0;
    let us = one_sided(session, loops, || {
        made += 1;
        heap.put(black_box(&word), &[made], TARGET)?;
        heap.quiet()
    })?;
    let put = row("put+quiet", us, TARGET, heap.atomic(&word, heap.rank())?.load()?)?;

    // The puts, of which there were as many, left their number in the word.
    let mut fetched = [0];
    let us =
        one_sided(session, loops, || heap.get(black_box(&mut fetched), black_box(&word), TARGET))?;
    let get = row("get", us, Rank(0), fetched[0])?;

    let us = one_sided(session, loops, || {
        black_box(heap.atomic(black_box(&counter), TARGET)?.fetch_add(1)?);
        Ok(())
    })?;
    let add = row("fetch-add", us, TARGET, heap.atomic(&counter, heap.rank())?.load()?)?;
    Ok([put, get, add])
}

fn bulk(session: &Session) -> Result<Row> {
    let heap = &session.heap;
    let data = Vec::from_iter((0..MIB / 4).map(|index| (index % 1021 + 1024) as f32));
    let (src, dst) = (heap.host().malloc(data.len())?, heap.host().calloc(data.len())?);
    heap.put(&src, &data, heap.rank())?;
    let us = one_sided(session, LARGE, || {
        heap.put(black_box(&dst), &src, TARGET)?;
        heap.quiet()
    })?;
    let is_wrong = heap.rank() == TARGET && heap.to_vec(&dst, TARGET)? != data;
    Ok(session.row("put+quiet", MIB, &us, session.total(is_wrong.into())?))
}

fn say_all<'a>(session: &Session, lines: impl Iterator<Item = Line<'a>>) -> Result<()> {
    say(format_args!("the symmetric heap, with {}", session.describe()))?;
    let cells = |Line { row, gbps }| {
        [
            row.op.to_owned(),
            if row.bytes == 0 { String::new() } else { ByteSize(row.bytes).to_string() },
            row.us.to_string(),
            gbps.map_or_else(String::new, |gbps| format!("{gbps:.1}")),
            match (row.bytes, row.verified) {
                (0, _) => String::new(),
                (_, true) => "verified".to_owned(),
                (_, false) => "NOT VERIFIED".to_owned(),
            },
        ]
    };
    let header = ["op", "size", "µs", "GB/s", ""].map(String::from);
    say_table([header].into_iter().chain(lines.map(cells)))
}

//! `xlane demo`: one process hands a KV cache to another, layer by layer; or, with `--ranks`, the
//! whole [`pipeline`].

mod pipeline;
mod prompt;
mod trace;
mod workers;

use std::hint::black_box;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::{Args, value_parser};
use hixl_exec::{CopyRange, Piece};
use serde_json::json;
use xlane_core::MemoryKind;

use self::pipeline::Pipeline;
pub(crate) use self::pipeline::PrefillRank;
use self::trace::{Timeline, TraceFile};
pub(crate) use self::workers::Prefill;
use self::workers::{Decode, HandOver, Plan};
use crate::flags::Link;
use crate::output::{self, say, say_table};
use crate::paths;
use crate::stats::{Samples, gbps, micros, timed};
use crate::storage::{Device, Storage};

const RUNS: u32 = 5;

/// Hand a KV cache from a prefill process to a decode process, layer by layer; verified and timed
#[derive(Args)]
pub(crate) struct Demo {
    /// A cache in a safetensors file [default: 4,096 tokens shaped like DeepSeek-R1's; with --ranks,
    /// 1,024 like Llama-3-8B's]
    file: Option<PathBuf>,
    /// Run the whole pipeline: N prefill ranks compute and AllGather each layer, and stream it to a
    /// decode rank, whose urgent queue preempts a bulk one
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=256))]
    ranks: Option<u32>,
    /// With --ranks, kernels to launch in place of the built-in one, which Ascend lacks
    #[arg(long, value_name = "BUNDLE", requires = "ranks")]
    kernels: Option<PathBuf>,
    /// Write a timeline of all the processes, which Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    link: Link,
    #[command(flatten)]
    storage: Storage,
}

impl Demo {
    pub(crate) fn run(self) -> Result<()> {
        let Self { file, ranks, kernels, trace, link, storage } = self;
        let (plan, trace) = (Plan { file: file.map(Into::into), link, storage }, trace.as_deref());
        match ranks {
            Some(ranks) => Pipeline { plan, ranks, kernels: kernels.map(Into::into) }.run(trace),
            None => hand_over(&plan, trace.map(TraceFile::create).transpose()?),
        }
    }
}

fn hand_over(plan: &Plan, trace: Option<TraceFile>) -> Result<()> {
    let (storage, device) = (plan.storage, plan.storage.device);
    let prompt = plan.prompt()?;
    let (pieces, len) = (prompt.pieces(), prompt.region_len);
    let bytes = pieces.iter().map(|piece| piece.len).sum();
    storage.ensure_room(len.saturating_mul(2), 0, "move a smaller cache")?;
    let mut decode = Decode::start(plan, trace.is_some())?;
    say(format_args!("cache     {}, {} on {device}", prompt.description, ByteSize(bytes)))?;

    let first = decode.hand_over()?;
    let first_arrived = decode.arrived()?;
    decode.clear()?;
    let later = (0..RUNS).map(|_| decode.hand_over()).collect::<Result<Vec<_>>>()?;
    let arrived = first_arrived && decode.arrived()?;
    say(format_args!("path      {}: {}", first.path, paths::explain(first.path, device)))?;
    ensure!(arrived, "the cache did not arrive as it was sent; if its file changed, try again");
    say(format_args!(
        "verified  all {bytes} bytes went from the prefill process to the decode process\n"
    ))?;

    drop(decode);
    let warm = median(later.iter().map(|run| run.all_layers()))?;
    let first_layer = median(later.iter().map(|run| run.first_layer()))?;
    let (plain, how) = match device.is_host() {
        true => (plain_copy(&pieces, len)?, "memcpy on one thread"),
        false => (device_copy(device, &pieces, len)?, "the driver's own"),
    };
    let row = |name: &str, time, remark: String| {
        [name.to_owned(), output::time(time), format!("{:.2} GB/s", gbps(bytes, time)), remark]
    };
    say_table([
        row("first transfer", first.all_layers(), "on a new link".to_owned()),
        row(
            "warm transfer",
            warm,
            format!(
                "median of the next {RUNS}; layer 0 is there after {}",
                output::time(first_layer)
            ),
        ),
        row("plain copy", plain, format!("{how} in one process, median of {RUNS}")),
    ])?;
    trace.map_or(Ok(()), |file| file.write(&timeline(&first, &later)))
}

fn timeline(first: &HandOver, later: &[HandOver]) -> Timeline {
    let mut timeline = Timeline::since(first.time.start);
    let [pushes] = timeline.process("prefill", ["pushes"]);
    let [transfers, arrivals] = timeline.process("decode", ["transfers", "arrivals"]);
    let warm = later.iter().map(|run| ("warm transfer", run));
    for (name, run) in [("first transfer", first)].into_iter().chain(warm) {
        let path = json!({"path": run.path.to_string()});
        timeline.slice(pushes, "push", run.pushing.clone(), path.clone());
        timeline.slice(transfers, name, run.time.clone(), path);
        for (layer, &arrived) in run.arrivals.iter().enumerate() {
            timeline.instant(arrivals, &format!("layer {layer}"), arrived);
        }
    }
    timeline
}

/// The same pieces between two buffers that are already faulted in.
fn plain_copy(pieces: &[Piece], len: u64) -> Result<Duration> {
    let (source, mut destination) = (vec![1_u8; len as usize], vec![2_u8; len as usize]);
    let span = |start: u64, len: u64| start as usize..(start + len) as usize;
    let mut copy = || {
        for &Piece { local, remote, len } in pieces {
            destination[span(local, len)].copy_from_slice(&black_box(&source)[span(remote, len)]);
        }
        black_box(&mut destination);
        Ok(())
    };
    median_time(|| Ok(timed(&mut copy)?.1))
}

fn device_copy(device: Device, pieces: &[Piece], len: u64) -> Result<Duration> {
    let device = device.open()?;
    let allocate = || device.alloc(MemoryKind::Device, len);
    let (source, destination) = (allocate()?, allocate()?);
    let range = |&Piece { local, remote, len }| CopyRange { src: remote, dst: local, len };
    let ranges: Vec<_> = pieces.iter().map(range).collect();
    median_time(|| Ok(timed(|| Ok(device.copy(&source, &destination, &ranges)?))?.1))
}

fn median_time(mut run: impl FnMut() -> Result<Duration>) -> Result<Duration> {
    median((0..RUNS).map(|_| run()).collect::<Result<Vec<_>>>()?)
}

fn median(times: impl IntoIterator<Item = Duration>) -> Result<Duration> {
    let times = Samples::new(times.into_iter().map(micros))?;
    Ok(Duration::from_secs_f64(times.median() / 1e6))
}

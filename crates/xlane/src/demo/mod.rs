//! `xlane demo`: one process hands a KV cache to another, layer by layer.

mod prompt;
mod workers;

use std::hint::black_box;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::Args;
use hixl_exec::{CopyRange, Piece};
use xlane_core::MemoryKind;

pub(crate) use self::workers::Prefill;
use self::workers::{Decode, Plan};
use crate::flags::Link;
use crate::output::{self, say, say_table};
use crate::paths;
use crate::stats::{Samples, gbps, micros, timed};
use crate::storage::{Device, Storage};

const RUNS: u32 = 5;

/// Hand a KV cache from a prefill process to a decode process, layer by layer; verified and timed
#[derive(Args)]
pub(crate) struct Demo {
    /// A cache in a safetensors file [default: 4,096 tokens shaped like DeepSeek-R1's]
    file: Option<PathBuf>,
    #[command(flatten)]
    link: Link,
    #[command(flatten)]
    storage: Storage,
}

impl Demo {
    pub(crate) fn run(self) -> Result<()> {
        let Self { file, link, storage } = self;
        let (plan, device) = (Plan { file: file.map(Into::into), link, storage }, storage.device);
        let prompt = plan.prompt()?;
        let (pieces, len) = (prompt.pieces(), prompt.region_len);
        let bytes = pieces.iter().map(|piece| piece.len).sum();
        storage.ensure_room(len.saturating_mul(2), 0, "move a smaller cache")?;
        let mut decode = Decode::start(&plan)?;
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
        let warm = median(later.iter().map(|run| run.all_layers))?;
        let first_layer = median(later.iter().map(|run| run.first_layer))?;
        let (plain, how) = match device.is_host() {
            true => (plain_copy(&pieces, len)?, "memcpy on one thread"),
            false => (device_copy(device, &pieces, len)?, "the driver's own"),
        };
        let row = |name: &str, time, remark: String| {
            [name.to_owned(), output::time(time), format!("{:.2} GB/s", gbps(bytes, time)), remark]
        };
        say_table([
            row("first transfer", first.all_layers, "on a new link".to_owned()),
            row(
                "warm transfer",
                warm,
                format!(
                    "median of the next {RUNS}; layer 0 is there after {}",
                    output::time(first_layer)
                ),
            ),
            row("plain copy", plain, format!("{how} in one process, median of {RUNS}")),
        ])
    }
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

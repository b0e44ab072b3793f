//! `xlane demo`: one process hands a KV cache to another.

use std::hint::black_box;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::Args;
use hixl_exec::{CopyRange, Piece};
use xlane_core::MemoryKind;

use crate::blocks::Blocks;
use crate::flags::{Link, Op};
use crate::output::{self, count, say, say_table};
use crate::pair::{Pair, Payload, Plan};
use crate::stats::{Samples, gbps, micros, timed};
use crate::storage::{Device, Storage};
use crate::{cache, paths};

const RUNS: u32 = 5;

/// Hand a KV cache from a prefill process to a decode process; verified and timed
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
        let (payload, description) = self.payload()?;
        let (link, storage, device) = (self.link, self.storage, self.storage.device);
        let mut pair = Pair::connect(Plan { payload, op: Op::Read, link, storage, threads: None })?;
        let bytes = pair.bytes();
        say(format_args!("cache     {description}, {} on {device}", ByteSize(bytes)))?;

        let (receipt, first) = pair.transfer_all()?;
        let first_arrived = pair.arrived()?;
        pair.clear()?;
        let warm = median_time(|| Ok(pair.transfer_all()?.1))?;
        let arrived = first_arrived && pair.arrived()?;
        say(format_args!("path      {}: {}", receipt.path, paths::explain(receipt.path, device)))?;
        ensure!(arrived, "the cache did not arrive as it was sent; if its file changed, try again");
        say(format_args!(
            "verified  all {bytes} bytes went from the prefill process to the decode process\n"
        ))?;

        let pieces = pair.into_pieces();
        let (plain, how) = match device.is_host() {
            true => (plain_copy(&pieces, bytes)?, "memcpy on one thread"),
            false => (device_copy(device, &pieces, bytes)?, "the driver's own"),
        };
        let row = |name: &str, time, remark: String| {
            [name.to_owned(), output::time(time), format!("{:.2} GB/s", gbps(bytes, time)), remark]
        };
        say_table([
            row("first transfer", first, "on a new link".to_owned()),
            row("warm transfer", warm, format!("median of the next {RUNS}")),
            row("plain copy", plain, format!("{how} in one process, median of {RUNS}")),
        ])
    }

    fn payload(&self) -> Result<(Payload, String)> {
        let Some(path) = &self.file else {
            let blocks = Blocks::r1();
            let about =
                format!("4096 DeepSeek-R1-shaped tokens in {} scattered blocks", blocks.count());
            return Ok((Payload::Blocks(blocks), about));
        };
        let tensors = count(cache::open(path)?.1.tensor_count(), "tensor");
        Ok((Payload::Safetensors(path.into()), format!("{tensors} from {}", path.display())))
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
    let times = Samples::take(RUNS, || run().map(micros))?;
    Ok(Duration::from_secs_f64(times.median() / 1e6))
}

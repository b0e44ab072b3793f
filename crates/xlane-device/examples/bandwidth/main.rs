//! How fast a stream copies, as a ratio to one plain call of the driver on the same buffers.
//!
//! Usage: `bandwidth [DEVICE [MIB]]`, by default `host 16`. Every copy is verified.

#[expect(unsafe_code)]
mod plain;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use xlane_core::{Command, CopyRange, Deadline, Device, Memory, MemoryKind, Priority, Stream};
use xlane_device::host::HostMemory;

use crate::plain::Plain;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "usage: bandwidth [host|ascend:N|cuda:N [MIB]], with MIB from 1 to 4096";
const ROUNDS: usize = 5;
const PATIENCE: Duration = Duration::from_secs(60);

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run() -> Result<()> {
    let mut args = std::env::args_os().skip(1).map(|arg| arg.to_string_lossy().into_owned());
    let id = args.next().as_deref().unwrap_or("host").parse()?;
    let mib = args.next().map_or(Ok(16), |mib| mib.parse::<u64>());
    let (Ok(mib @ 1..=4096), None) = (mib, args.next()) else { return Err(USAGE.into()) };
    let size = mib << 20;

    let device = xlane_device::open(id)?;
    let bench = Bench::new(&*device, size)?;
    let own = ("device", device.alloc(MemoryKind::Device, size)?);
    let other = ("device", device.alloc(MemoryKind::Device, size)?);
    let pinned = ("pinned", device.alloc(MemoryKind::Pinned, size)?);
    let pageable = ("pageable", Arc::new(HostMemory::private(size)?) as Arc<dyn Memory>);

    println!("{id}: {mib} MiB a copy, the median of {ROUNDS} interleaved rounds, all verified");
    println!("from      to          ranges  stream GB/s  driver GB/s  ratio");
    for ((from, src), (to, dst), pieces) in [
        (&pinned, &own, &[size, 128 << 10, 4 << 10][..]),
        (&own, &pinned, &[size, 128 << 10, 4 << 10]),
        (&own, &other, &[size, 128 << 10, 4 << 10]),
        (&pageable, &own, &[size]),
        (&own, &pageable, &[size]),
    ] {
        device.copy(&bench.pattern_memory, src, &reversed(size, size))?;
        for &piece in pieces {
            let [stream, driver, ratio] = bench
                .measure(src, dst, &reversed(size, piece))
                .map_err(|error| format!("{from} to {to}, {piece} bytes a range: {error}"))?;
            println!(
                "{from:<10}{to:<10}{:>8}{stream:>13.2}{driver:>13.2}{ratio:>7.2}",
                size / piece
            );
        }
    }
    Ok(())
}

/// Ranges that put the pieces in reverse order, so that no two can be joined.
fn reversed(size: u64, len: u64) -> Vec<CopyRange> {
    (0..size / len).map(|n| CopyRange { src: n * len, dst: size - (n + 1) * len, len }).collect()
}

struct Bench<'a> {
    device: &'a dyn Device,
    stream: Arc<dyn Stream>,
    plain: Plain,
    /// What every source holds. No two words are alike, and none is zero.
    pattern: Vec<u8>,
    pattern_memory: Arc<dyn Memory>,
    zeros: Arc<dyn Memory>,
}

impl<'a> Bench<'a> {
    fn new(device: &'a dyn Device, size: u64) -> Result<Self> {
        let word = |n: u64| n.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes();
        let pattern: Vec<u8> = (1..=size / 8).flat_map(word).collect();
        Ok(Self {
            device,
            stream: device.create_stream(Priority::Bulk)?,
            plain: Plain::bind(device)?,
            pattern_memory: Arc::new(HostMemory::from_buffer(pattern.clone())),
            pattern,
            zeros: Arc::new(HostMemory::private(size)?),
        })
    }

    /// The stream's rate and the driver's in GB/s, and their ratio.
    fn measure(
        &self,
        src: &Arc<dyn Memory>,
        dst: &Arc<dyn Memory>,
        ranges: &[CopyRange],
    ) -> Result<[f64; 3]> {
        let whole = reversed(src.size(), src.size());
        let round = || -> Result<[f64; 3]> {
            let command = Command::copy(src.clone(), dst.clone(), ranges.to_vec())?;
            let stream = self.rate(dst, ranges, || {
                let deadline = Deadline::after(PATIENCE);
                Ok(self.stream.wait(self.stream.submit(command, deadline)?, deadline)?)
            })?;
            let driver = self.rate(dst, &whole, || self.plain.copy(&**src, &**dst))?;
            Ok([stream, driver, stream / driver])
        };
        round()?; // Warms up.
        let mut rounds = (0..ROUNDS).map(|_| round()).collect::<Result<Vec<_>>>()?;
        Ok([0, 1, 2].map(|column| {
            rounds.sort_by(|a, b| a[column].total_cmp(&b[column]));
            rounds[ROUNDS / 2][column]
        }))
    }

    /// Clears `dst`, times `copy`, and checks that it brought `ranges` of the pattern.
    fn rate(
        &self,
        dst: &Arc<dyn Memory>,
        ranges: &[CopyRange],
        copy: impl FnOnce() -> Result<()>,
    ) -> Result<f64> {
        let size = dst.size();
        let whole = reversed(size, size);
        self.device.copy(&self.zeros, dst, &whole)?;
        let start = Instant::now();
        copy()?;
        let seconds = start.elapsed().as_secs_f64();

        let arrived = Arc::new(HostMemory::private(size)?);
        self.device.copy(dst, &(arrived.clone() as Arc<dyn Memory>), &whole)?;
        let wrong = |&&CopyRange { src, dst, len }: &&CopyRange| {
            arrived.view().slice(dst, len).to_vec() != self.pattern[src as usize..][..len as usize]
        };
        match ranges.iter().find(wrong) {
            Some(range) => Err(format!("the wrong bytes arrived in {range:?}").into()),
            None => Ok(size as f64 / seconds / 1e9),
        }
    }
}

//! Timing a link, with a bound on what that costs a peer that has other work.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytesize::{ByteSize, KIB};
use hixl_exec::{Access, Engine, Path, Peer, Piece, Region, RemoteRegion, Transport, checkup};
use serde_json::json;

use super::peer::Found;
use crate::output::{self, count};
use crate::stats::{Samples, gbps, micros, timed};
use crate::storage::Device;

const MOST_PINGS: usize = 200;
const MOST_READS: usize = 8;
/// Neither measurement starts another round after this.
const BUDGET: Duration = Duration::from_millis(500);
const SHORTEST_READ: u64 = 64 * KIB;
/// Reads grow no further once one takes this long, so that a slow network is not a timeout.
const LONG_ENOUGH: Duration = Duration::from_millis(100);

pub(super) fn latency(peer: &Peer, timeout: Duration) -> Result<Found> {
    let ping = || Ok(micros(timed(|| Ok(checkup::ping(peer, timeout)?))?.1));
    let us = rounds(MOST_PINGS, ping).context("the peer has stopped answering")?;
    let (median, p99, runs) = (us.median(), us.p99(), us.values().count());
    let time = |us: f64| output::time(Duration::from_secs_f64(us / 1e6));
    let detail = format!("{} for a round trip (median of {runs}); p99 {}", time(median), time(p99));
    Ok((detail, json!({"p50_us": median, "p99_us": p99, "runs": runs})))
}

pub(super) fn bandwidth(engine: &Engine, peer: &Peer, timeout: Duration) -> Result<Found> {
    let sample = checkup::sample(peer, timeout).context("the peer lent no sample to read")?;
    let device = match peer.transport() {
        Transport::Hixl => "ascend:0".parse()?,
        _ => Device::default(),
    };
    let copy = engine.alloc_on(&device.open()?, "copy", sample.len(), Access::empty())?;
    let reader = Reader { peer, sample, copy, timeout };

    // The first read may have a fabric to connect, so its time says nothing.
    let (mut path, mut len) = (reader.read(SHORTEST_READ)?.0, SHORTEST_READ);
    while len < reader.sample.len() && reader.read(len)?.1 < LONG_ENOUGH {
        len = reader.sample.len().min(4 * len);
    }
    let rates = rounds(MOST_READS, || {
        let time;
        (path, time) = reader.read(len)?;
        Ok(gbps(len, time))
    })?;

    let (rate, runs, size) = (rates.median(), rates.values().count(), ByteSize(len));
    let mut detail = format!(
        "{rate:.3} GB/s from the peer, path {path} (median of {} of {size}); every byte verified",
        count(runs, "read")
    );
    if peer.transport() == Transport::Shm && path != Path::Pooled {
        detail += "; its pool could not be mapped, and XLANE_LOG=warn says why";
    }
    let path = path.to_string();
    Ok((detail, json!({"gbps": rate, "path": path, "bytes": len, "runs": runs, "verified": true})))
}

struct Reader<'a> {
    peer: &'a Peer,
    sample: RemoteRegion,
    copy: Region,
    timeout: Duration,
}

impl Reader<'_> {
    /// Times a read into cleared memory, and checks it.
    fn read(&self, len: u64) -> Result<(Path, Duration)> {
        let Self { peer, sample, copy, timeout } = self;
        let (pieces, mut bytes) = ([Piece { local: 0, remote: 0, len }], vec![0; len as usize]);
        copy.write_at(0, &bytes)?;
        let (receipt, time) = timed(|| Ok(peer.read(copy, sample, &pieces, *timeout)?))
            .with_context(|| format!("small messages pass, but {} do not", ByteSize(len)))?;
        copy.read_at(0, &mut bytes)?;
        ensure!(
            bytes == checkup::sample_bytes(0..len),
            "the bytes that arrived differ from those sent; suspect the memory or the network"
        );
        Ok((receipt.path, time))
    }
}

/// At least one of `measure`'s values, and at most `most`.
fn rounds(most: usize, mut measure: impl FnMut() -> Result<f64>) -> Result<Samples> {
    let start = Instant::now();
    let rounds = (0..most).take_while(|&round| round == 0 || start.elapsed() < BUDGET);
    Samples::new(rounds.map(|_| measure()).collect::<Result<Vec<_>>>()?)
}

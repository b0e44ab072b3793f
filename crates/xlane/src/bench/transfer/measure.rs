//! How each workload is measured.

use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::{Result, bail};
use bytesize::{ByteSize, KIB, MIB};
use hixl_exec::{Options, Path, Piece, Priority};
use serde::Serialize;

use crate::flags::Op;
use crate::pair::{PATIENCE, Pair};
use crate::stats::{Samples, Spread, gbps, micros, rounded, timed};

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Figures {
    Bandwidth {
        gbps: f64,
        #[serde(flatten)]
        spread: Spread,
        first_gbps: f64,
    },
    Latency {
        us: f64,
        #[serde(flatten)]
        spread: Spread,
        p99_us: f64,
    },
    Connect {
        us: f64,
    },
    Idle {
        initiator_cpu_percent: f64,
        target_cpu_percent: f64,
    },
    Urgent {
        us: f64,
        bulk_us: f64,
        percent: f64,
    },
    Submit {
        us: f64,
    },
    Scale {
        pieces: usize,
        time_ratio: f64,
        overhead_bytes: u64,
        budget_bytes: u64,
    },
}

/// A pair that has made its first transfer.
pub(super) struct Trial {
    pub(super) pair: Pair,
    pub(super) path: Path,
    first: Duration,
    runs: u32,
}

impl Trial {
    pub(super) fn warm_up(pair: Pair, runs: u32) -> Result<Self> {
        let (receipt, first) = pair.transfer_all()?;
        Ok(Self { pair, path: receipt.path, first, runs })
    }

    pub(super) fn bandwidth(&mut self) -> Result<Figures> {
        self.pair.clear()?;
        let bytes = self.pair.bytes();
        let rates = Samples::take(self.runs, || Ok(gbps(bytes, self.pair.transfer_all()?.1)))?;
        let first_gbps = rounded(gbps(bytes, self.first));
        Ok(Figures::Bandwidth { gbps: rates.median(), spread: rates.spread(), first_gbps })
    }

    pub(super) fn ping(&mut self) -> Result<Figures> {
        self.latency(2000, Duration::ZERO)
    }

    pub(super) fn wake(&mut self) -> Result<Figures> {
        // Far longer than the engine's threads spin before they sleep.
        self.latency(100, Duration::from_millis(3))
    }

    fn latency(&mut self, samples_per_run: u32, pause: Duration) -> Result<Figures> {
        self.pair.clear()?;
        let mut all = Vec::new();
        let medians = Samples::take(self.runs, || {
            let run = Samples::take(samples_per_run, || {
                thread::sleep(pause);
                Ok(micros(self.pair.transfer_all()?.1))
            })?;
            all.extend(run.values());
            Ok(run.median())
        })?;
        let p99_us = Samples::new(all)?.p99();
        Ok(Figures::Latency { us: medians.median(), spread: medians.spread(), p99_us })
    }

    pub(super) fn connect(&self) -> Figures {
        Figures::Connect { us: micros(self.pair.connect_time + self.first).round() }
    }

    pub(super) fn idle(&mut self) -> Result<Figures> {
        thread::sleep(Duration::from_millis(500));
        let (before, start) = (self.pair.usage()?, Instant::now());
        thread::sleep(Duration::from_secs(2));
        let (wall, after) = (start.elapsed(), self.pair.usage()?);
        let [initiator_cpu_percent, target_cpu_percent] = [0, 1].map(|side| {
            rounded(100.0 * (after[side].cpu_time - before[side].cpu_time).div_duration_f64(wall))
        });
        Ok(Figures::Idle { initiator_cpu_percent, target_cpu_percent })
    }

    pub(super) fn urgent(&mut self) -> Result<Figures> {
        let head_start = self.pair.transfer_all()?.1 / 4;
        self.pair.clear()?;
        // The urgent bytes are cut out of the bulk, so that verifying proves both transfers.
        let mut bulk = self.pair.pieces.clone();
        let Piece { local, remote, len } = bulk[0];
        let urgent = Piece { local, remote, len: 4 * KIB };
        bulk[0] =
            Piece { local: local + urgent.len, remote: remote + urgent.len, len: len - urgent.len };

        let races = (0..self.runs).map(|_| self.overtake(&bulk, urgent, head_start));
        let races = races.collect::<Result<Vec<_>>>()?;
        let median = |figure: fn(&(f64, f64)) -> f64| {
            Samples::new(races.iter().map(figure)).map(|all| all.median())
        };
        Ok(Figures::Urgent {
            us: median(|&(urgent, _)| urgent)?,
            bulk_us: median(|&(_, bulk)| bulk)?,
            percent: median(|&(urgent, bulk)| 100.0 * urgent / bulk)?,
        })
    }

    /// The microseconds of an urgent transfer, and of the bulk that was under way when it began.
    fn overtake(&self, bulk: &[Piece], urgent: Piece, head_start: Duration) -> Result<(f64, f64)> {
        for halvings in 0..16 {
            let start = Instant::now();
            let pending = self.pair.start(bulk)?;
            thread::sleep(head_start / (1 << halvings));
            let under_way = !pending.is_finished();
            let options = Options::new(PATIENCE).priority(Priority::Urgent);
            let (_, time) = self.pair.transfer(&[urgent], options)?;
            pending.wait()?;
            if under_way {
                return Ok((micros(time), micros(start.elapsed())));
            }
        }
        bail!("the bulk transfer always ended before the urgent one began; raise --blocks")
    }

    pub(super) fn submit(&mut self) -> Result<Figures> {
        self.pair.clear()?;
        let held = Samples::take(self.runs, || {
            let (pending, time) = timed(|| self.pair.start(&self.pair.pieces))?;
            pending.wait()?;
            Ok(micros(time))
        })?;
        Ok(Figures::Submit { us: held.median() })
    }

    pub(super) fn scale(&mut self) -> Result<Figures> {
        const FIXED_BUDGET: u64 = 64 * MIB;
        const RING_BUDGET: u64 = 4 * MIB;
        const BUDGET_PER_PIECE: u64 = 64;

        self.pair.clear()?;
        let pieces = self.pair.pieces.len();
        // The tenth is scattered over the same regions, so it gains nothing from fitting a cache.
        let tenth = &self.pair.pieces[..pieces.div_ceil(10)];
        let ratios = Samples::take(self.runs, || {
            let (_, few) = self.pair.transfer(tenth, Options::new(PATIENCE))?;
            Ok(self.pair.transfer_all()?.1.div_duration_f64(few))
        })?;
        Ok(Figures::Scale {
            pieces,
            time_ratio: ratios.median(),
            overhead_bytes: self.overhead_bytes()?,
            budget_bytes: FIXED_BUDGET + RING_BUDGET + BUDGET_PER_PIECE * pieces as u64,
        })
    }

    /// The most memory that either process has held beyond the payload and the list of its pieces.
    fn overhead_bytes(&mut self) -> Result<u64> {
        let region = if self.pair.device.is_host() { self.pair.bytes() } else { 0 };
        let mapped_pool = if self.path == Path::Pooled { region } else { 0 };
        let mapped_if = |receiving| if self.pair.op == receiving { mapped_pool } else { 0 };
        let initiator_payload =
            region + mapped_if(Op::Read) + size_of_val(&self.pair.pieces[..]) as u64;
        let target_payload = region + mapped_if(Op::Write);
        let [initiator, target] = self.pair.usage()?.map(|usage| usage.peak_resident_bytes);
        Ok(initiator.saturating_sub(initiator_payload).max(target.saturating_sub(target_payload)))
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bandwidth { gbps, spread, first_gbps } => {
                write!(f, "{gbps:.2} GB/s warm ({spread}); {first_gbps:.2} GB/s on a new link")
            }
            Self::Latency { us, spread, p99_us } => {
                write!(f, "{us:.2} µs ({spread}); p99 {p99_us:.2} µs")
            }
            Self::Connect { us } => {
                write!(f, "{us} µs from no link to the end of a first transfer")
            }
            Self::Idle { initiator_cpu_percent: initiator, target_cpu_percent: target } => {
                write!(f, "{initiator}% of a core in the initiator, {target}% in the target")
            }
            Self::Urgent { us, bulk_us, percent } => {
                write!(
                    f,
                    "{us:.1} µs for the urgent transfer: {percent}% of the bulk's {bulk_us:.0} µs"
                )
            }
            Self::Submit { us } => write!(f, "the caller is held for {us:.1} µs"),
            Self::Scale { time_ratio, overhead_bytes, budget_bytes, .. } => {
                let (overhead, budget) = (ByteSize(*overhead_bytes), ByteSize(*budget_bytes));
                write!(
                    f,
                    "{time_ratio:.1} times a tenth's time; {overhead} of overhead, {budget} allowed"
                )
            }
        }
    }
}

//! Timing, and summaries of samples.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::Serialize;

pub(crate) fn timed<T>(action: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let start = Instant::now();
    let value = action()?;
    Ok((value, start.elapsed()))
}

pub(crate) fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

/// Units of 10^9 bytes a second.
pub(crate) fn gbps(bytes: u64, time: Duration) -> f64 {
    bytes as f64 / time.as_nanos().max(1) as f64
}

/// Three decimals, which is more than any run repeats; five for a value that they would blur.
pub(crate) fn rounded(value: f64) -> f64 {
    let scale = if value < 0.1 { 1e5 } else { 1e3 };
    (value * scale).round() / scale
}

/// At least one sample, in ascending order.
pub(crate) struct Samples(Vec<f64>);

#[derive(Serialize)]
pub(crate) struct Spread {
    min: f64,
    max: f64,
    runs: usize,
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "median of {}, from {:.2} to {:.2}", self.runs, self.min, self.max)
    }
}

impl Samples {
    pub(crate) fn new(values: impl IntoIterator<Item = f64>) -> Result<Self> {
        let mut values: Vec<_> = values.into_iter().collect();
        ensure!(!values.is_empty(), "nothing was measured");
        values.sort_by(f64::total_cmp);
        Ok(Self(values))
    }

    pub(crate) fn take(count: u32, mut sample: impl FnMut() -> Result<f64>) -> Result<Self> {
        Self::new((0..count).map(|_| sample()).collect::<Result<Vec<_>>>()?)
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = f64> {
        self.0.iter().copied()
    }

    pub(crate) fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    pub(crate) fn p99(&self) -> f64 {
        self.quantile(0.99)
    }

    pub(crate) fn mean(&self) -> f64 {
        rounded(self.values().sum::<f64>() / self.0.len() as f64)
    }

    pub(crate) fn spread(&self) -> Spread {
        Spread { min: self.quantile(0.0), max: self.quantile(1.0), runs: self.0.len() }
    }

    /// Interpolates between neighbours, as NumPy does for the other engines' figures.
    fn quantile(&self, fraction: f64) -> f64 {
        let rank = fraction * (self.0.len() - 1) as f64;
        let (below, above) = (self.0[rank.floor() as usize], self.0[rank.ceil() as usize]);
        rounded(below + (above - below) * rank.fract())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn summaries_interpolate() {
        let samples = Samples::new([10.0, 1.0, 3.0, 2.0]).unwrap();
        assert_eq!((samples.median(), samples.mean(), samples.p99()), (2.5, 4.0, 9.79));
        assert_eq!((samples.spread().min, samples.spread().max), (1.0, 10.0));
        assert_eq!(gbps(3_000_000, Duration::from_millis(2)), 1.5);
    }
}

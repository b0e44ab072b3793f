//! Counts that any thread adds to, with no lock and no allocation.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::ErrorKind;

/// The upper bound of each bucket but the last, in microseconds.
pub(super) const BOUNDS: [u64; 20] = [
    10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000,
    500_000, 1_000_000, 2_500_000, 5_000_000, 10_000_000, 25_000_000,
];

/// The label of each [`ErrorKind`], in its order.
const KINDS: [&str; 22] = [
    "invalid_argument",
    "out_of_bounds",
    "permission_denied",
    "not_found",
    "already_exists",
    "revoked",
    "stale",
    "timeout",
    "cancelled",
    "unconfirmed",
    "disconnected",
    "unreachable",
    "unauthenticated",
    "version_mismatch",
    "protocol",
    "limit_exceeded",
    "out_of_memory",
    "unsupported",
    "stuck",
    "device",
    "io",
    "mismatch",
];

/// How long something took, each time.
#[derive(Debug, Default)]
pub struct Histogram {
    buckets: [AtomicU64; BOUNDS.len() + 1],
    nanos: AtomicU64,
}

impl Histogram {
    /// Counts one more time.
    pub fn observe(&self, took: Duration) {
        let nanos = took.as_nanos() as u64;
        self.buckets[BOUNDS.partition_point(|&micros| micros * 1000 < nanos)].fetch_add(1, Relaxed);
        self.nanos.fetch_add(nanos, Relaxed);
    }

    /// The sum in nanoseconds, and then each bucket's own count.
    pub(super) fn read(&self) -> Vec<u64> {
        [&self.nanos].into_iter().chain(&self.buckets).map(|it| it.load(Relaxed)).collect()
    }
}

/// A count for each [`ErrorKind`].
#[derive(Debug, Default)]
pub struct Errors([AtomicU64; KINDS.len()]);

impl Errors {
    /// Counts one more error.
    pub fn count(&self, kind: ErrorKind) {
        self.0[kind as usize].fetch_add(1, Relaxed);
    }

    pub(super) fn read(&self) -> impl Iterator<Item = (&'static str, u64)> {
        KINDS.into_iter().zip(self.0.iter().map(|count| count.load(Relaxed)))
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde::de::value::{Error, U32Deserializer};

    use super::*;

    #[test]
    fn every_kind_has_its_own_name() {
        let kind = |index| ErrorKind::deserialize(U32Deserializer::<Error>::new(index)).ok();
        let kinds =
            Vec::from_iter((0..).map_while(kind).map(|it| format!("{it:?}").to_lowercase()));
        assert_eq!(kinds, KINDS.map(|name| name.replace('_', "")));
    }
}

//! What a resident holds at rest, and whether that is more than it was.

use std::{fmt, fs, thread};

use crate::support::*;

/// Each figure's name, and by how much it may pass the first sample's. Buffers and tables keep the
/// size of their busiest moment, and the C library maps and frees as it likes.
const FIGURES: [(&str, u64); 7] = [
    ("heap KiB", 2048),
    ("private KiB", 8192),
    ("descriptors", 0),
    ("mappings", Footprint::SPARE_MAPPINGS as u64),
    ("shared maps", 0),
    ("threads", 0),
    ("/dev/shm", 0),
];

pub(super) struct Sample([u64; FIGURES.len()]);

impl Sample {
    pub(super) fn heading() -> String {
        FIGURES.map(|(name, _)| format!("{name:>13}")).concat()
    }

    pub(super) fn of(node: &Node) -> Self {
        let footprint = Footprint::at_rest(node);
        let status = fs::read_to_string(format!("/proc/{}/status", node.pid())).unwrap();
        let private = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        Self([
            node.heap_bytes() / KIB,
            private.trim_end_matches("kB").trim().parse().unwrap(),
            footprint.descriptors.len() as u64,
            footprint.mappings.len() as u64,
            footprint.shared_mappings() as u64,
            footprint.threads as u64,
            footprint.file_in_dev_shm().is_some().into(),
        ])
    }

    /// A sample of `node` that has not grown from this one, or else that at the `timeout`. A link
    /// is taken apart a little after it is lost.
    pub(super) fn regained_by(&self, node: &Node, timeout: Duration) -> Self {
        let started = Instant::now();
        loop {
            let sample = Self::of(node);
            if sample.growth_since(self).is_empty() || started.elapsed() >= timeout {
                return sample;
            }
            thread::sleep(Duration::from_millis(5));
        }
    }

    pub(super) fn growth_since(&self, first: &Self) -> Vec<String> {
        let growth = |(index, (name, slack)): (usize, (&str, u64))| {
            // No file may be there even at first.
            let (then, now) = (if name == "/dev/shm" { 0 } else { first.0[index] }, self.0[index]);
            (now > then + slack).then(|| format!("{name} grew from {then} to {now}"))
        };
        FIGURES.into_iter().enumerate().filter_map(growth).collect()
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|figure| write!(f, "{figure:>13}"))
    }
}

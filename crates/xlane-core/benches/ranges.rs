//! What it costs to check a block list against a lease, beside a plain bounds check.

use std::hint::black_box;

use criterion::{Criterion, Throughput};
use xlane_core::{RangeSet, span};

const BLOCKS: u64 = 65_536;
const BLOCK: u64 = 4096;

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let offsets: Vec<u64> = (0..BLOCKS).map(|n| n * 40_503 % BLOCKS * 2 * BLOCK).collect();
    let lease: RangeSet = offsets.iter().map(|&at| at..at + BLOCK).collect();

    let mut group = criterion.benchmark_group("check");
    group.throughput(Throughput::Elements(BLOCKS));
    group.bench_function("span", |b| {
        let fits = |&at: &u64| span(at, BLOCK, 2 * BLOCKS * BLOCK).is_ok();
        b.iter(|| assert!(black_box(&offsets).iter().all(fits)));
    });
    group.bench_function("range-set", |b| {
        let leased = |&at: &u64| lease.contains(&(at..at + BLOCK));
        b.iter(|| assert!(black_box(&offsets).iter().all(leased)));
    });
    group.finish();
    criterion.final_summary();
}

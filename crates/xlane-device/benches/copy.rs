//! Scattered copies on one thread: streaming stores beside ordinary ones.

use criterion::{BenchmarkId, Criterion, Throughput};
use xlane_core::CopyRange;
use xlane_device::host::{HostMemory, Stores, copy_ranges};

const BYTES: u64 = 128 << 20;

fn main() {
    let mut criterion = Criterion::default().sample_size(20).configure_from_args();
    let pattern: Vec<u8> = (0..BYTES).map(|n| (n % 251) as u8).collect();
    let src = HostMemory::shared(BYTES).expect("memory for the source");
    src.view_mut().expect("ours to write").copy_from(pattern[..].into());

    let mut group = criterion.benchmark_group("copy");
    for len in [584, 4096, 128 << 10] {
        let count = BYTES / len;
        // A prime stride visits every block once, in an order that defeats the prefetcher.
        let shuffled = |n: u64, stride: u64| n * stride % count * len;
        let block = |n| CopyRange { src: shuffled(n, 7919), dst: shuffled(n, 104_729), len };
        let ranges: Vec<CopyRange> = (0..count).map(block).collect();
        group.throughput(Throughput::Bytes(count * len));
        for stores in [Stores::Cached, Stores::Streaming] {
            group.bench_function(BenchmarkId::new(format!("{stores:?}"), len), |b| {
                let dst = HostMemory::shared(BYTES).expect("memory for the destination");
                let to = dst.view_mut().expect("ours to write");
                b.iter(|| copy_ranges(src.view(), to, ranges.iter().copied(), stores));
                for at in &ranges {
                    let expected = &pattern[at.src as usize..][..len as usize];
                    assert_eq!(dst.view().slice(at.dst, len).to_vec(), expected);
                }
            });
        }
    }
    group.finish();
    criterion.final_summary();
}

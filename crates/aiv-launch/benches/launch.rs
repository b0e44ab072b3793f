//! The cost of an empty launch on the host: made, submitted, run and let go of.

#![expect(unsafe_code)]

use std::time::{Duration, Instant};

use aiv_launch::{LaunchConfig, Registry};
use criterion::{BenchmarkId, Criterion};
use xlane_device::host::Host;
use xlane_device::{Deadline, Device, Priority, Sequence};

fn main() {
    let mut criterion = Criterion::default().sample_size(30).configure_from_args();
    let noop = Registry::new().built_in(&Host::new(), "noop").expect("a built-in kernel");
    let stream = Host::new().create_stream(Priority::Bulk).expect("a stream");
    let deadline = Deadline::after(Duration::from_secs(3600));
    let submit = |config: &LaunchConfig| {
        // SAFETY: the kernel takes nothing and touches nothing.
        let launch = unsafe { noop.launch(config, &[], Vec::new()) }.expect("a launch");
        stream.submit(launch, deadline).expect("room in the stream")
    };

    let mut group = criterion.benchmark_group("empty launch");
    for blocks in [1, 8] {
        let config = LaunchConfig::new(blocks);
        group.bench_function(BenchmarkId::new("amortised, blocks", blocks), |b| {
            b.iter_custom(|launches| {
                let (before, start) = (stream.completed(), Instant::now());
                let last = (0..launches).fold(before, |_, _| submit(&config));
                stream.wait(last, deadline).expect("the launches to succeed");
                assert_eq!(stream.completed(), Sequence(before.0 + launches));
                start.elapsed()
            });
        });
        group.bench_function(BenchmarkId::new("awaited singly, blocks", blocks), |b| {
            b.iter(|| stream.wait(submit(&config), deadline).expect("the launch to succeed"));
        });
    }
    group.finish();
    criterion.final_summary();
}

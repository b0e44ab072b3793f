//! What a queue adds to an empty command, and what a suspension and a decision cost.

use std::sync::Arc;
use std::time::{Duration, Instant};

use criterion::{Criterion, criterion_group, criterion_main};
use xlane_core::{Device, Priority};
use xlane_device::host::Host;
use xqueue_preempt::{Builtin, Command, Deadline, Hints, Scheduler, Sequence, Stream, XQueue};

fn stream() -> Arc<dyn Stream> {
    Host::new().create_stream(Priority::Bulk).unwrap()
}

fn costs(c: &mut Criterion) {
    let never = Deadline::after(Duration::MAX);
    let queue = Arc::new(XQueue::builder().wrap(stream()).unwrap());
    for (name, stream) in [("bare stream", stream()), ("queue", queue.clone())] {
        c.bench_function(&format!("empty command, {name}"), |b| {
            b.iter_custom(|count| {
                let start = Instant::now();
                let submit = |_, _| stream.submit(Command::host_function(|| ()), never).unwrap();
                stream.wait((0..count).fold(Sequence(0), submit), never).unwrap();
                start.elapsed()
            });
        });
    }
    c.bench_function("suspend and resume", |b| {
        b.iter(|| queue.suspend(never).map(|()| queue.resume()))
    });

    let scheduler = Scheduler::new(Builtin::HighestPriority).unwrap();
    let queues = [(); 16].map(|()| XQueue::builder().scheduler(&scheduler).wrap(stream()).unwrap());
    c.bench_function("a decision among 16 queues", |b| {
        b.iter(|| queues[0].set_hints(Hints::new().priority(queues[0].hints().priority ^ 1)));
    });
}

criterion_group!(benches, costs);
criterion_main!(benches);

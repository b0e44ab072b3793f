//! What the heap itself costs, with one rank and so no cache line changing hands.
//! `xlane bench shmem`, `allgather` and `allreduce` measure between processes.

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use shmem_heap::{Heap, Job, Op, Rank, Secret, UniqueId, bf16};

fn alone() -> Heap {
    let job = Job::new(UniqueId::generate().unwrap(), Rank(0), 1).unwrap();
    Heap::builder().job(job).secret(Secret::new("bench").unwrap()).build().unwrap()
}

fn operations(c: &mut Criterion) {
    let heap = alone();
    let word = heap.host().calloc::<u64>(1).unwrap();
    let rank = || black_box(Rank(0));
    c.bench_function("put and quiet", |b| {
        b.iter(|| heap.put(&word, &[black_box(0)], rank()).and_then(|()| heap.quiet()).unwrap());
    });
    c.bench_function("lock and unlock", |b| {
        b.iter(|| heap.lock(&word).and_then(|()| heap.unlock(&word)).unwrap());
    });
    c.bench_function("fetch_add", |b| {
        b.iter(|| heap.atomic(&word, rank()).unwrap().fetch_add(1).unwrap())
    });
    c.bench_function("barrier", |b| b.iter(|| heap.barrier().unwrap()));
    c.bench_function("malloc and free", |b| {
        b.iter(|| heap.free(heap.host().malloc::<u8>(4096).unwrap()).unwrap());
    });
}

fn collectives(c: &mut Criterion) {
    let heap = alone();
    let (src, mut dst) = (vec![bf16::ONE; 1 << 15], vec![bf16::ZERO; 1 << 15]);
    c.bench_function("all_gather of 8 bytes", |b| {
        b.iter(|| heap.world().all_gather(&src[..4], &mut dst[..4]).unwrap());
    });
    let mut group = c.benchmark_group("all_reduce");
    group.throughput(Throughput::Bytes(1 << 16)).bench_function("64 KiB of bf16", |b| {
        b.iter(|| heap.world().all_reduce(&src, &mut dst, Op::Sum).unwrap());
    });
}

criterion_group!(benches, operations, collectives);
criterion_main!(benches);

//! The fixed costs: of a request, of a lease, and of setting a cache up.

use std::time::Duration;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use fsm_comm::{
    Access, CacheId, CacheSpec, Cluster, ClusterId, DType, Engine, Key, Remote, Role, Tensor, View,
};
use hixl_exec::Secret;

const TIMEOUT: Duration = Duration::from_secs(60);
const KV: CacheId = CacheId(0);

fn cluster(id: u64) -> Cluster {
    let engine = Engine::builder().secret(Secret::new("bench").unwrap()).build().unwrap();
    Cluster::new(&engine, ClusterId(id), Role::Mix).unwrap()
}

fn one_block(criterion: &mut Criterion) {
    let (prefill, decode) = (cluster(1), cluster(2));
    let spec = CacheSpec::paged(1, [Tensor::new(DType::BF16, 1, 128)], 2, 16);
    let [source, destination] =
        [&prefill, &decode].map(|cluster| cluster.alloc(KV, spec.clone()).unwrap());
    source.write_block(0, 0, 0, &[7; 4096]).unwrap();
    source.allow(Access::READ);
    destination.allow(Access::WRITE);
    let peer = decode.link(prefill.address(), TIMEOUT).unwrap();

    let pull = || {
        decode.pull_blocks(Remote::blocks(peer, KV, [0]), destination.blocks([0]), TIMEOUT).unwrap()
    };
    let push = || {
        prefill
            .push_blocks(source.blocks([0]), Remote::blocks(decode.id(), KV, [1]), TIMEOUT)
            .unwrap()
    };
    assert_eq!([pull().bytes, push().bytes], [4096; 2]);
    assert!([0, 1].iter().all(|&block| destination.read_block(0, 0, block).unwrap() == [7; 4096]));
    criterion.bench_function("pull 4 KiB", |bencher| bencher.iter(pull));
    criterion.bench_function("push 4 KiB", |bencher| bencher.iter(push));
    criterion.bench_function("offer and withdraw", |bencher| {
        bencher.iter(|| {
            prefill.offer(Key::request("r"), source.blocks([0]), TIMEOUT).unwrap().withdraw()
        });
    });
}

fn register(criterion: &mut Criterion) {
    const LAYERS: u32 = 61;
    let cluster = cluster(1);
    let mut group = criterion.benchmark_group("register and close, by blocks");
    for blocks in [1 << 10, 1 << 16, 1 << 22] {
        let spec = CacheSpec::paged(LAYERS, [Tensor::latent(DType::U8, 1)], blocks, 1);
        let memory = hixl_exec::HostMemory::private(u64::from(LAYERS * blocks)).unwrap();
        let region = cluster.engine().register_memory("kv", memory, Access::empty()).unwrap();
        let views = || {
            (0..LAYERS).map(|layer| View::new(&region, layer.into()).block_stride(LAYERS.into()))
        };
        group.bench_function(BenchmarkId::from_parameter(blocks), |bencher| {
            bencher.iter(|| cluster.register(KV, spec.clone(), views()).unwrap());
        });
    }
}

criterion_group!(benches, one_block, register);
criterion_main!(benches);

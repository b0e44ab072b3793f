//! Caches in the caller's memory.

use std::collections::HashSet;

use fastrand::Rng;
use fsm_comm::{
    Access, CacheSpec, DType, ErrorKind, Fault, Order, Remote, Role, Strides, Tensor, View, limits,
};

use crate::support::*;

#[test]
fn views_must_be_whole_apart_and_inside() {
    let cluster = cluster(PREFILL, Role::Mix);
    let region = cluster.engine().alloc("kv", 1024, Access::empty()).unwrap();
    let at = |offset| View::new(&region, offset);
    let register = |views: &[View<'_>]| {
        cluster.register(KV, CacheSpec::paged(1, [HEADS; 2], 8, 4), views.to_vec())
    };

    assert_fault(register(&[at(0)]), Fault::TensorCount, "1 tensors are not 1 layers of 2");
    assert_fault(
        register(&[at(0), at(513)]),
        Fault::Overflow,
        "ends at byte 1025 of a region of 1024",
    );
    assert_fault(
        register(&[at(0), at(u64::MAX).block_stride(u64::MAX)]),
        Fault::Overflow,
        "tensor 1 of layer 0",
    );
    assert_fault(
        register(&[at(0), at(511)]),
        Fault::Duplicate,
        "tensor 0 of layer 0 and tensor 1 of layer 0",
    );
    assert_fault(register(&[at(0).block_stride(63), at(512)]), Fault::Duplicate, "overlaps itself");
    assert!(register(&[at(0), at(512)]).is_ok());
    // Keys and values take turns by block, by token, and by head.
    assert!(register(&[0, 64].map(|offset| at(offset).block_stride(128))).is_ok());
    assert!(register(&[0, 16].map(|offset| at(offset).strides(Strides::new(128, 32, 8)))).is_ok());
    assert!(register(&[0, 8].map(|offset| at(offset).strides(Strides::new(128, 32, 16)))).is_ok());
}

#[test]
fn no_views_that_share_a_byte_are_accepted() {
    let cluster = cluster(PREFILL, Role::Mix);
    let region = cluster.engine().alloc("kv", 4096, Access::empty()).unwrap();
    let (mut rng, mut interleaved) = (Rng::with_seed(4), 0);
    for _ in 0..20_000 {
        let tensors = [(); 2].map(|()| Tensor::new(DType::U8, rng.u32(1..3), rng.u32(1..3)));
        let mut strides = || Strides::new(rng.u64(..40), rng.u64(..12), rng.u64(..8));
        let (first, other) = (strides(), strides());
        let places =
            [(rng.u64(..30), first), (rng.u64(..30), if rng.bool() { first } else { other })];
        let views = places.map(|(offset, strides)| View::new(&region, offset).strides(strides));
        if cluster.register(KV, CacheSpec::paged(1, tensors, 3, 2), views).is_err() {
            continue;
        }
        let mut used = HashSet::new();
        for (tensor, (offset, strides)) in tensors.into_iter().zip(places) {
            for index in 0..6 * u64::from(tensor.heads) {
                let row = offset
                    + index % 3 * strides.block
                    + index / 3 % 2 * strides.token
                    + index / 6 * strides.head;
                assert!(
                    (0..tensor.head_dim.into()).all(|byte| used.insert(row + byte)),
                    "{tensors:?} {places:?}"
                );
            }
        }
        interleaved += u32::from(places[0].0.abs_diff(places[1].0) < 2 * first.block);
    }
    assert!(interleaved > 100, "only {interleaved} cases tested anything");
}

#[test]
fn a_block_is_read_and_written_through_its_strides() {
    let cluster = cluster(PREFILL, Role::Mix);
    let region = cluster.engine().alloc("kv", 32, Access::empty()).unwrap();
    let spec = CacheSpec::paged(1, [Tensor::new(DType::U8, 2, 2)], 2, 2);
    for (order, strides, expected) in [
        (Order::TokenMajor, Strides::new(16, 4, 2), [1, 2, 3, 4, 5, 6, 7, 8, 0, 0, 0, 0]),
        (Order::TokenMajor, Strides::new(16, 6, 2), [1, 2, 3, 4, 0, 0, 5, 6, 7, 8, 0, 0]),
        (Order::HeadMajor, Strides::new(16, 6, 3), [1, 2, 0, 5, 6, 0, 3, 4, 0, 7, 8, 0]),
    ] {
        region.write_at(0, &[0; 32]).unwrap();
        let cache = cluster
            .register(KV, spec.clone().order(order), [View::new(&region, 0).strides(strides)])
            .unwrap();
        cache.write_block(0, 0, 1, &[1, 2, 3, 4, 5, 6, 7, 8]).unwrap();
        let mut found = [0; 12];
        region.read_at(16, &mut found).unwrap();
        assert_eq!(found, expected);
        assert_eq!(cache.read_block(0, 0, 1).unwrap(), [1, 2, 3, 4, 5, 6, 7, 8]);
        assert_fault(
            cache.write_block(0, 0, 1, &[0; 7]),
            Fault::Size,
            "7 bytes were given for a block of 8",
        );
        assert_fault(cache.read_block(0, 0, 2), Fault::Block, "block 2");
        assert_fault(cache.read_block(1, 0, 0), Fault::Layer, "layer 1");
        assert_fault(cache.read_block(0, 1, 0), Fault::TensorCount, "tensor 1");
    }
}

#[test]
fn a_cache_of_the_most_blocks_is_never_walked() {
    let pair = Pair::new();
    let blocks = limits::CACHE_BLOCKS.max() as u32;
    let memory = hixl_exec::HostMemory::private(2 * u64::from(blocks)).unwrap();
    let region = pair.prefill.engine().register_memory("kv", memory, Access::empty()).unwrap();
    let spec = CacheSpec::paged(2, [Tensor::latent(DType::U8, 1)], blocks, 1);
    let views = [0, 1].map(|offset| View::new(&region, offset).block_stride(2));
    let before = page_faults();
    let cache = pair.prefill.register(fsm_comm::CacheId(1), spec, views).unwrap();
    drop(pair.prefill.offer(key(), cache.blocks([blocks - 1]), LONG).unwrap());
    // Its ledger has 128 huge pages, or 65,536 small ones.
    assert!(page_faults() - before < 100);
}

fn page_faults() -> u64 {
    let stat = std::fs::read_to_string("/proc/thread-self/stat").unwrap();
    stat.rsplit(") ").next().unwrap().split(' ').nth(7).unwrap().parse().unwrap()
}

#[test]
fn closing_the_callers_region_fails_its_transfers_and_returns_its_buffer() {
    let one = CacheSpec::paged(1, [HEADS], 8, 4);
    let Pair { source, destination, prefill, decode } = Pair::of(one.clone(), one.clone());
    drop(destination);
    let region = decode.engine().register("kv", vec![0; 512], Access::empty()).unwrap();
    let cache = decode.register(KV, one, [View::new(&region, 0)]).unwrap();
    source.write_block(0, 0, 5, &[9; 64]).unwrap();
    let pull =
        || decode.pull_blocks(Remote::blocks(prefill.id(), KV, [5]), cache.blocks([7]), LONG);
    pull().unwrap();
    assert_eq!(region.close().unwrap()[448..], [9; 64]);
    assert_eq!(pull().unwrap_err().kind(), ErrorKind::Revoked);
}

//! Each check has its own error, is made before a byte moves, and leaves the link usable.

use fsm_comm::{
    Access, CacheId, CacheSpec, ClusterId, DType, ErrorKind, Fault, Key, LinkState, Order, Phase,
    RegionRange, Remote, Result, Role, Tensor, limits,
};

use crate::support::*;

/// Also shows that the peer answered, that nothing was written, and that the link still serves.
#[track_caller]
fn refused(pair: &Pair, result: Result<u64>, fault: Fault, words: &str) {
    assert_fault(result, fault, words);
    assert!(pair.destination.read_block(0, 0, 0).unwrap().iter().all(|&byte| byte == 0));
    assert_eq!(pair.decode.check(PREFILL, LONG), Ok(()));
    assert_eq!(pair.decode.link_info(PREFILL).unwrap().state, LinkState::Idle);
}

fn filled(pair: Pair) -> Pair {
    let bytes = vec![7; pair.source.spec().block_bytes(0) as usize];
    (0..pair.source.spec().blocks())
        .for_each(|block| pair.source.write_block(0, 0, block, &bytes).unwrap());
    pair
}

#[test]
fn a_pull_of_what_is_not_there() {
    let pair = filled(Pair::new());
    let first = || Remote::blocks(PREFILL, KV, [0]);
    let cases = [
        (Remote::blocks(PREFILL, CacheId(9), [0]), Fault::UnknownCache, "there is no cache 9"),
        (Remote::key(PREFILL, key()), Fault::UnknownKey, "no lease on request \"r\""),
        (Remote::blocks(PREFILL, KV, [8]), Fault::Block, "block 8 is not among the cache's 8"),
        (first().layers(2..4), Fault::Layer, "layers 2..4 are not within layers 0..3"),
        (first().layers(1..1), Fault::Layer, "layers 1..1 are no layers"),
        (first().tokens(0..5), Fault::Size, "tokens 0..5 are not within tokens 0..4"),
        (
            Remote::blocks(PREFILL, KV, [0, 1]),
            Fault::Size,
            "8 at the source and 4 at the destination",
        ),
        (Remote::blocks(PREFILL, KV, []), Fault::Size, "0 at the source and 4 at the destination"),
        (
            Remote::slot(PREFILL, KV, 0),
            Fault::Layout,
            "batch slots in the request and paged blocks in",
        ),
    ];
    let count = cases.len() as u64;
    for (remote, fault, words) in cases {
        refused(&pair, pair.pull(remote, pair.destination.blocks([0])), fault, words);
    }
    assert_eq!(pair.prefill.stats(DECODE).unwrap().phase(Phase::Answer).errors, count);
    assert_eq!(pair.pull(first(), pair.destination.blocks([0])), Ok(3 * 2 * 64));
}

#[test]
fn the_callers_own_end() {
    let pair = filled(Pair::new());
    let (remote, cache) = (|| Remote::blocks(PREFILL, KV, [0, 1]), &pair.destination);
    for (part, fault, words) in [
        (cache.blocks([0, 0]), Fault::Duplicate, "destination block 0 is named twice"),
        (cache.blocks([0, 8]), Fault::Block, "block 8"),
        (cache.blocks([0, 1]).layers(3..4), Fault::Layer, "3..4"),
        (cache.blocks([0, 1]).tokens(1..9), Fault::Size, "1..9"),
    ] {
        refused(&pair, pair.pull(remote(), part), fault, words);
    }
    let unequal = pair.pull(remote().layers(0..1), cache.blocks([0, 1]).layers(0..2));
    refused(&pair, unequal, Fault::Layer, "0..1 at the source and 0..2 at the destination");
    let unequal = pair.pull(remote().tokens(0..5), cache.blocks([0, 1]).tokens(0..6));
    refused(&pair, unequal, Fault::Size, "5 at the source and 6 at the destination");

    let kind = |result: Result<u64>| result.unwrap_err().kind();
    assert_eq!(
        kind(pair.pull(remote(), cache.blocks(std::iter::repeat(0)))),
        ErrorKind::LimitExceeded
    );
    assert_eq!(kind(pair.pull(remote(), pair.source.blocks([0, 1]))), ErrorKind::InvalidArgument);
    assert_eq!(
        kind(pair.pull(Remote::key(ClusterId(9), key()), cache.blocks([0]))),
        ErrorKind::NotFound
    );
    let long = Remote::key(PREFILL, Key::request("k".repeat(1025)));
    assert_eq!(kind(pair.pull(long, cache.blocks([0]))), ErrorKind::LimitExceeded);
}

#[test]
fn a_push_with_a_block_twice() {
    let pair = filled(Pair::new());
    let twice = pair.push(pair.source.blocks([0, 1]), Remote::blocks(DECODE, KV, [0, 0]));
    refused(
        &pair,
        twice,
        Fault::Duplicate,
        "cluster 2 refused: destination block 0 is named twice",
    );
    assert!(pair.push(pair.source.blocks([1, 1]), Remote::blocks(DECODE, KV, [0, 1])).is_ok());
}

#[test]
fn a_slot_and_its_size() {
    let slots = |tokens| CacheSpec::slots(3, [HEADS; 2], 4, tokens);
    let pair = filled(Pair::of(slots(16), slots(8)));
    let to = |index| Remote::slot(DECODE, KV, index);
    refused(
        &pair,
        pair.push(pair.source.slot(0).tokens(0..8), to(4)),
        Fault::BatchIndex,
        "batch index 4",
    );
    // Nine tokens would fit in the tensor, but not in what is left of it after the last slot's
    // offset; nor may they run from any other slot into its neighbour.
    for index in [3, 0] {
        let long = pair.push(pair.source.slot(0).tokens(0..9), to(index));
        refused(&pair, long, Fault::Size, "9 at the source and 8 at the destination");
    }
    let late = pair.push(pair.source.slot(0), to(3).tokens(4..12));
    refused(&pair, late, Fault::Size, "not within tokens 0..8 of slot 3");
}

#[test]
fn a_mismatch_names_the_field_and_both_values() {
    let paged = |tensor| CacheSpec::paged(3, [HEADS, tensor], 8, 4);
    for (destination, fault, words) in [
        (
            paged(Tensor::new(DType::F8E4M3, 2, 4)),
            Fault::DType,
            "dtype of tensor 1: F16 at the source and F8E4M3 at",
        ),
        (paged(Tensor::new(DType::BF16, 2, 4)), Fault::DType, "F16 at the source and BF16 at"),
        (
            paged(Tensor::new(DType::F16, 4, 2)),
            Fault::Shape,
            "heads of tensor 1: 2 at the source and 4 at",
        ),
        (
            paged(Tensor::new(DType::F16, 2, 8)),
            Fault::Shape,
            "head_dim of tensor 1: 4 at the source and 8 at",
        ),
        (
            CacheSpec::paged(3, [HEADS], 8, 4),
            Fault::Shape,
            "tensors per layer: 2 at the source and 1 at",
        ),
        (
            CacheSpec::paged(2, [HEADS; 2], 8, 4),
            Fault::Layer,
            "layers: 0..3 at the source and 0..2 at",
        ),
        (
            CacheSpec::paged(3, [HEADS; 2], 8, 8),
            Fault::Layout,
            "block_tokens: 4 at the source and 8 at",
        ),
        (
            spec().order(Order::HeadMajor),
            Fault::Layout,
            "order: TokenMajor at the source and HeadMajor at",
        ),
        (spec().shard(1, 2), Fault::Layout, "heads: 0..2 at the source and 1..2 at"),
    ] {
        let pair = filled(Pair::of(spec(), destination));
        refused(
            &pair,
            pair.pull(Remote::blocks(PREFILL, KV, [0]), pair.destination.blocks([0])),
            fault,
            words,
        );
        refused(
            &pair,
            pair.push(pair.source.blocks([0]), Remote::blocks(DECODE, KV, [0])),
            fault,
            words,
        );
    }
}

#[test]
fn ranks_with_no_head_in_common() {
    let pair = Pair::of(spec().shard(0, 2), spec().shard(1, 2));
    let options = fsm_comm::Options::new(LONG).reshard();
    let pulled = pair.decode.pull_blocks(
        Remote::blocks(PREFILL, KV, [0]),
        pair.destination.blocks([0]),
        options,
    );
    assert_fault(pulled, Fault::Layout, "no head in common");
}

#[test]
fn ranges() {
    let pair = filled(Pair::new());
    let alloc = |name| pair.decode.engine().alloc(name, 1024, Access::empty()).unwrap();
    let (open, read_only, _hidden) = (alloc("open"), alloc("read-only"), alloc("hidden"));
    let _open = pair.decode.expose(&open, Access::WRITE).unwrap();
    let _read_only = pair.decode.expose(&read_only, Access::READ).unwrap();
    let range = RegionRange::new;
    let push =
        |ranges| pair.push(pair.source.blocks([0]).layers(0..1), Remote::ranges(DECODE, ranges));
    let first = || range("open", 0, 64);
    for (ranges, fault, words) in [
        (vec![], Fault::NoTensors, "0 ranges"),
        (vec![first(); 3], Fault::TensorCount, "3 ranges do not divide into layers of 2"),
        (vec![first(), range("hidden", 0, 64)], Fault::Unregistered, "\"hidden\" is not exposed"),
        (vec![first(), range("read-only", 0, 64)], Fault::Direction, "cannot be written"),
        (vec![first(), range("open", 961, 64)], Fault::Overflow, "64 bytes at offset 961"),
        (vec![first(), range("open", u64::MAX, 64)], Fault::Overflow, "of 1024 bytes"),
        (
            vec![first(), range("open", 64, 63)],
            Fault::Size,
            "has 63 bytes, and its tensor needs 64",
        ),
        (vec![first(), range("open", 63, 64)], Fault::Duplicate, "overlap"),
    ] {
        refused(&pair, push(ranges), fault, words);
    }
    let mut bytes = [1; 1024];
    open.read_at(0, &mut bytes).unwrap();
    assert_eq!(bytes, [0; 1024]);
    assert_eq!(push(vec![first(), range("open", 960, 64)]), Ok(128));
}

#[test]
fn roles_and_access_decide_the_direction() {
    let pair = filled(Pair::new());
    let pull = || pair.pull(Remote::blocks(PREFILL, KV, [0]), pair.destination.blocks([0]));
    pair.source.allow(Access::WRITE);
    refused(&pair, pull(), Fault::Direction, "cache 0 cannot be read by its id");
    pair.source.allow(Access::READ_WRITE);

    let back = || {
        pair.decode.push_blocks(
            pair.destination.blocks([1]),
            Remote::blocks(PREFILL, KV, [1]),
            LONG,
        )
    };
    assert_fault(back(), Fault::Direction, "Decoder role does not send");
    pair.decode.set_role(Role::Mix);
    assert_fault(back(), Fault::Direction, "cluster 1 refused: a cluster in the Prompt role");
    pair.prefill.set_role(Role::Decoder);
    assert!(back().is_ok());
    assert_eq!(pair.decode.link_info(PREFILL).unwrap().role, Some(Role::Decoder));
    refused(&pair, pull(), Fault::Direction, "Decoder role does not send");
}

#[test]
fn specs_that_make_no_sense() {
    let cluster = cluster(PREFILL, Role::Mix);
    let allocate = |spec| cluster.alloc(KV, spec);
    assert_fault(allocate(CacheSpec::paged(3, [], 8, 4)), Fault::NoTensors, "0 tensors");
    assert_fault(allocate(CacheSpec::paged(0, [HEADS], 8, 4)), Fault::Layer, "0 layers");
    assert_fault(allocate(CacheSpec::slots(1, [HEADS], 8, 0)), Fault::Shape, "0 tokens");
    assert_fault(
        allocate(CacheSpec::paged(1, [Tensor::new(DType::U8, 0, 4)], 8, 4)),
        Fault::Shape,
        "0 heads",
    );
    assert_fault(allocate(spec().shard(0, 0)), Fault::Layout, "rank 0 is not one of 0");
    assert_fault(
        allocate(spec().shard(0, 3)),
        Fault::Layout,
        "2 heads cannot be split evenly among 3",
    );
    assert_fault(spec().sources(0), Fault::Layout, "0 ranks");
    let blocks = limits::CACHE_BLOCKS.max() as u32;
    let widest = Tensor::new(DType::F64, 1024, u32::MAX);
    for huge in [
        CacheSpec::paged(u32::MAX, [HEADS], 1, 1),
        CacheSpec::paged(1, [HEADS], blocks + 1, 1),
        CacheSpec::paged(1, [widest], blocks, u32::MAX),
    ] {
        assert_eq!(allocate(huge).unwrap_err().kind(), ErrorKind::LimitExceeded);
    }
    let _first = allocate(spec()).unwrap();
    assert_eq!(allocate(spec()).unwrap_err().kind(), ErrorKind::AlreadyExists);
}

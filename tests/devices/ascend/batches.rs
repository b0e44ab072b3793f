//! How many calls a copy costs. The stand-in itself refuses a batch that breaks a limit.

use super::*;

const LEN: u64 = 8;

/// The calls made for `ranges`: single ones, and batches.
fn cost(rig: &Rig, kinds: [MemoryKind; 2], ranges: &[CopyRange], at_once: bool) -> [u64; 2] {
    let size = ranges.len() as u64 * LEN;
    let (sent, mut expected) = (noise(1, size), noise(2, size));
    let (src, dst) = (rig.holding(kinds[0], &sent), rig.holding(kinds[1], &expected));
    let cost = if at_once {
        calls(["aclrtMemcpy", "aclrtMemcpyBatch"], || rig.copy(&src, &dst, ranges).unwrap())
    } else {
        let command = Command::copy(src, dst.clone(), ranges.into()).unwrap();
        calls(["aclrtMemcpyAsync", "aclrtMemcpyBatchAsync"], || rig.stream().run(command).unwrap())
    };
    plain_copy(&sent, &mut expected, ranges);
    assert!(rig.read(&dst) == expected);
    cost
}

#[apply(on_the_stand_in!)]
fn pieces_go_to_and_from_the_host_4096_at_a_time() {
    use MemoryKind::{Device, Pinned};
    let rig = Rig::open(npu(1));
    let table = [(1, [1, 0]), (2, [0, 1]), (4096, [0, 1]), (4097, [1, 1]), (8194, [0, 3])];
    for (count, expected) in table {
        for kinds in [[Pinned, Device], [Device, Pinned]] {
            for at_once in [true, false] {
                let cost = cost(&rig, kinds, &reversed(count, LEN), at_once);
                assert_eq!(cost, expected, "{count} pieces, {kinds:?}, at once: {at_once}");
            }
        }
    }
}

#[apply(on_the_stand_in!)]
fn no_batch_goes_from_device_to_device() {
    let rig = Rig::open(npu(0));
    assert!(!rig.has(Capabilities::BATCHED_DEVICE_COPIES));
    for at_once in [true, false] {
        assert_eq!(cost(&rig, [MemoryKind::Device; 2], &reversed(100, LEN), at_once), [100, 0]);
    }
}

#[apply(on_the_stand_in!)]
fn pieces_that_touch_cost_one_call() {
    let touching =
        Vec::from_iter((0..5000).map(|n| CopyRange { src: n * LEN, dst: n * LEN, len: LEN }));
    assert_eq!(cost(&Rig::open(npu(0)), [MemoryKind::Device; 2], &touching, false), [1, 0]);
}

#[apply(on_the_stand_in!)]
fn a_pageable_copy_waits_for_its_turn_no_longer_than_its_deadline() {
    let rig = Rig::open(npu(0));
    let (memory, out, stream) = (rig.upload(&[0; 64]), pageable(&[0; 64]), rig.stream());
    set(Control::Stall(Stall::Abortable));
    stream.push(fill(&memory, 1));
    fails(stream.submit(copy(&memory, &out), briefly()), ErrorKind::Timeout, "unpinned");
    set(Control::Stall(Stall::Off));
    stream.run(copy(&memory, &out)).unwrap();
    assert_eq!(host_bytes(&out), [1; 64]);
}

//! Copies between the regions of one engine.

use super::*;

const SOURCE: &str = "source";
const ON_ONE_DEVICE: [Backing; 5] =
    [Backing::Pool, Backing::Buffer, Backing::Pinned, Backing::PinnedLater, FIRST];

/// Gives `node` a full [`SOURCE`] and a blank [`KV`], for as long as `body` runs.
fn with_regions(node: &Node, [from, to]: [Backing; 2], body: impl FnOnce()) {
    println!("from {from:?} to {to:?}");
    node.provide(SOURCE, from, SIZE, Access::empty()).unwrap();
    node.turn_to(SOURCE);
    node.fill(Sent);
    node.provide(KV, to, SIZE, Access::empty()).unwrap();
    node.turn_to(KV);
    body();
    node.close(SOURCE);
    node.close(KV);
}

fn check_layouts(node: &Node) {
    for runs in [vec![], layout::small(), layout::large(), layout::scattered(3000, 61, 400)] {
        node.fill(Blank);
        let receipt = node.copy(SOURCE, KV, runs.clone(), PATIENCE).unwrap();
        assert_eq!(
            (receipt.bytes, receipt.path),
            (runs.iter().map(|it| it.len).sum(), Path::Local)
        );
        node.assert_has(Sent, &runs);
        node.assert_has(Blank, &layout::gaps(&runs, SIZE));
    }
}

#[test]
fn every_kind_of_memory_is_copied_to_every_other() {
    let node = free_node(Route::Pooled);
    for from in ON_ONE_DEVICE {
        for to in ON_ONE_DEVICE {
            with_regions(&node, [from, to], || check_layouts(&node));
        }
    }
}

#[test]
fn a_second_device_is_copied_to_and_from() {
    let node = free_node(Route::Pooled);
    if has_second_device(&node) {
        for other in [FIRST, Backing::Pinned, Backing::Buffer] {
            with_regions(&node, [other, SECOND], || check_layouts(&node));
            with_regions(&node, [SECOND, other], || check_layouts(&node));
        }
    }
}

/// Staging takes a call for each buffer's worth.
#[test]
fn pinned_memory_is_copied_with_no_staging() {
    if !has_stand_in() {
        return;
    }
    let node = free_node(Route::Pooled);
    let staged = SIZE / MIB;
    for (other, expected) in
        [(Backing::Pinned, 1), (Backing::PinnedLater, 1), (FIRST, 1), (Backing::Buffer, staged)]
    {
        for ends in [[other, FIRST], [FIRST, other]] {
            with_regions(&node, ends, || {
                let before = copy_calls(&node);
                node.copy(SOURCE, KV, layout::whole(), PATIENCE).unwrap();
                assert_eq!(copy_calls(&node) - before, expected);
                node.assert_has(Sent, &layout::whole());
            });
        }
    }
}

#[test]
fn a_copy_within_a_region_may_not_overlap_itself() {
    let node = node(Route::DeviceIpc);
    node.fill_range(Sent, 0..MIB);
    let shifted = |to| vec![Run { from: 0, to, len: MIB }];
    node.copy(KV, KV, shifted(MIB - 1), PATIENCE).fails_with(ErrorKind::InvalidArgument);
    node.copy(KV, KV, shifted(MIB), PATIENCE).unwrap();
    node.assert_has(Sent, &shifted(MIB));
}

#[test]
fn a_copy_that_times_out_on_a_stalled_device_lands_nothing_more() {
    if !has_stand_in() {
        return;
    }
    let node = free_node(Route::Pooled);
    for ends in [[FIRST, FIRST], [FIRST, Backing::Pinned], [Backing::Buffer, FIRST]] {
        with_regions(&node, ends, || {
            node.steer(Control::Stall(Stall::Abortable));
            node.copy(SOURCE, KV, layout::whole(), BRIEF).fails_with(ErrorKind::Timeout);
            node.steer(Control::Stall(Stall::Off));
            linger();
            assert!(!node.contains(Sent));
        });
    }
}

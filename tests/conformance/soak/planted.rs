//! Each of the soak's checks, given the fault that it is there to find.

use super::*;

#[test]
fn a_leak_of_each_kind_is_named() {
    let node = bare_node(&settings(Route::Pooled));
    for (leak, times, figure) in [
        (Leak::Heap(1 << 20), 3, "heap KiB"),
        (Leak::Pages(4 << 20), 3, "private KiB"),
        (Leak::Descriptor, 1, "descriptors"),
        (Leak::Mapping, 1, "shared maps"),
        (Leak::Mapping, Footprint::CYCLES, "mappings"),
        (Leak::Thread, 1, "threads"),
        (Leak::SharedFile, 1, "/dev/shm"),
    ] {
        let first = Sample::of(&node);
        assert_eq!(first.regained_by(&node, PATIENCE).growth_since(&first), [""; 0]);
        (0..times).for_each(|_| node.leak(leak));
        let growth = first.regained_by(&node, Duration::ZERO).growth_since(&first);
        assert!(growth.iter().any(|it| it.starts_with(figure)), "{leak:?} gave {growth:?}");
    }
}

/// Makes a plain read, and once it has arrived lets `spoil` at its slot in the destination.
fn read_with(door: Door, spoil: impl FnOnce(&Node, u64)) {
    let Soak { mut crowd, mut tally, .. } = Soak::new(0);
    let read = Move::plain(Op::Read, door, 0, 1);
    let (runs, start) = (read.runs(0, read.destination.start), read.destination.start);
    let flight = Flight::launch(read, &mut crowd);
    eventually("it arrives", || crowd.node(1).mismatch(Sent, runs.clone()).is_none());
    spoil(crowd.node(1), start);
    flight.finish(&mut crowd, &mut tally);
}

#[test]
#[should_panic(expected = "a wrong byte was reported done")]
fn one_wrong_byte_is_found() {
    read_with(Door::Lease, |node, slot| node.fill_range(Later, slot + 40_000..slot + 40_001));
}

#[test]
#[should_panic(expected = "a byte landed between the pieces")]
fn one_stray_byte_is_found() {
    read_with(Door::Grant, |node, slot| node.fill_range(Sent, slot + 70_000..slot + 70_001));
}

#[test]
#[should_panic(expected = "a late byte has landed")]
fn one_late_byte_is_found() {
    let mut soak = Soak::new(0);
    let write = Move::plain(Op::Write, Door::View, 0, 1);
    let slot = write.destination.start;
    soak.play(vec![write], None);
    soak.crowd.node(1).fill_range(Sent, slot..slot + 1);
    soak.come_to_rest();
}

#[test]
fn what_has_not_happened_is_missing() {
    let mut tally = Tally::new(true);
    tally.count(Accident::Freeze(0).name());
    assert!(tally.missing().contains(&Accident::Kill(0).name()));
    assert!(!tally.missing().contains(&Accident::Freeze(0).name()));
}

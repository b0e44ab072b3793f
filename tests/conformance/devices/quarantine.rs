//! Memory that its owner has closed and a peer has imported.

use super::*;

/// A pair whose source has closed its region under a frozen importer's transfer.
fn quarantined(op: Op) -> (Pair, PendingId) {
    let pair = Pair::new(Route::DeviceIpc, op);
    let pending = pair.launch(pair.announced(&layout::endless()));
    pair.destination.freeze();
    assert_eq!(pair.source.quarantined(), (0, 0));
    pair.source.close(KV);
    assert_held(&pair.source);
    (pair, pending)
}

#[track_caller]
fn assert_held(owner: &Node) {
    linger();
    assert_eq!(owner.quarantined(), (1, SIZE));
    assert_frees(owner, 0);
}

#[track_caller]
fn assert_freed(owner: &Node) {
    eventually("the quarantine is empty", || owner.quarantined() == (0, 0));
    assert_frees(owner, 1);
}

/// Only the stand-in shows that the counts tell the truth.
#[track_caller]
fn assert_frees(owner: &Node, expected: u64) {
    if TestDevice::chosen() == TestDevice::StandIn {
        assert_eq!(calls(owner, &["aclrtFree"]), expected);
    }
}

#[test]
fn closing_revokes_at_once_and_frees_when_the_importer_has_closed() {
    for op in [Op::Read, Op::Write] {
        let (mut pair, pending) = quarantined(op);
        // The name is free, though the memory is not.
        pair.source.provide(KV, FIRST, SIZE, Access::READ_WRITE).unwrap();
        pair.destination.resume();
        let kinds = [ErrorKind::Revoked, pair.unanswered(ErrorKind::Revoked)];
        pair.wait(pending).fails_with_any(&kinds);
        assert_freed(&pair.source);

        pair.target().assert_not_notified();
        pair.remote = pair.look_up(KV);
        pair.assert_works();
    }
}

#[test]
fn the_memory_is_freed_when_its_importer_dies() {
    for op in [Op::Read, Op::Write] {
        let (mut pair, _) = quarantined(op);
        pair.destination.kill();
        assert_freed(&pair.source);
    }
}

#[test]
fn the_memory_is_held_when_the_owner_disconnects_until_the_importer_has_heard() {
    let (pair, _) = quarantined(Op::Write);
    pair.source.disconnect(pair.peer, BRIEF).fails_with(ErrorKind::Timeout);
    assert_held(&pair.source);
    pair.source.close_engine();
    assert_held(&pair.source);
    pair.destination.resume();
    assert_freed(&pair.source);
}

#[test]
fn the_memory_is_freed_when_its_importer_disconnects() {
    let pair = Pair::new(Route::DeviceIpc, Op::Read);
    pair.assert_works();
    pair.destination.disconnect(pair.peer, PATIENCE).unwrap();
    pair.source.close(KV);
    assert_freed(&pair.source);
}

#[test]
fn the_memory_waits_for_the_last_of_its_importers() {
    let mut pair = Pair::new(Route::DeviceIpc, Op::Read);
    pair.assert_works();
    let slow = std::mem::replace(&mut pair.destination, node(Route::DeviceIpc));
    pair.relink();
    pair.assert_works();

    slow.freeze();
    pair.source.close(KV);
    pair.settle();
    assert_held(&pair.source);
    slow.resume();
    assert_freed(&pair.source);
}

#[test]
fn the_memory_is_held_while_an_importers_device_is_still_copying_it() {
    if !has_stand_in() {
        return;
    }
    let pair = Pair::new(Route::DeviceIpc, Op::Read);
    let read =
        start_into_stall(&pair, Side::Destination, Stall::Hung, pair.transfer(&layout::small()));
    pair.source.close(KV);
    pair.settle();
    assert_held(&pair.source);

    pair.destination.steer(Control::Stall(Stall::Off));
    pair.wait(read).fails_with(ErrorKind::Revoked);
    assert_freed(&pair.source);
}

#[test]
fn staged_memory_is_freed_at_once() {
    let pair = Pair::new(Route::DeviceRing, Op::Read);
    pair.launch(pair.transfer(&layout::endless()));
    pair.destination.freeze();
    pair.source.close(KV);
    assert_eq!(pair.source.quarantined(), (0, 0));
    assert_frees(&pair.source, 1);
}

/// The stand-in keeps a dead owner's bytes readable, so the copy itself succeeds.
#[test]
fn what_is_copied_from_an_owner_that_was_killed_is_not_delivered() {
    if !has_stand_in() {
        return;
    }
    for mut pair in Pair::both_ways(Route::DeviceIpc) {
        let quiet = pair.transfer(&layout::small());
        let transfer = if pair.op == Op::Read { quiet } else { pair.announced(&layout::small()) };
        let pending = start_into_stall(&pair, Side::Destination, Stall::Abortable, transfer);
        pair.source.kill();
        pair.destination.steer(Control::Stall(Stall::Off));
        if pair.op == Op::Read {
            pair.wait(pending).fails_with(ErrorKind::Disconnected);
        }
        eventually("the link is down", || pair.destination.peers().is_empty());
        pair.destination.assert_not_notified();
    }
}

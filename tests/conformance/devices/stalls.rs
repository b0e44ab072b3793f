//! Transfers that end while a device has a copy of theirs, and is not getting on with it.

use super::*;

const HOST: &str = "host";
/// Long enough for most transfers to have reached the device first. Those that need it check.
const SHORT: Duration = Duration::from_millis(300);

/// The initiators whose own devices have work to do on `route`.
fn working_initiators(route: Route) -> impl Iterator<Item = Pair> {
    let ops = if route == Route::DeviceIpc { &[Op::Read][..] } else { &[Op::Read, Op::Write] };
    ops.iter().map(move |&op| Pair::new(route, op))
}

fn release(node: &Node) {
    node.steer(Control::Stall(Stall::Off));
    linger();
}

fn is_aborting(node: &Node) -> bool {
    calls(node, &["aclrtStreamAbort"]) > 0
}

/// Asserts that the region of `node` is closed, and that its memory is kept until the device has
/// let go. Then the node gets a new region.
pub(super) fn assert_out_of_use(node: &Node) {
    eventually("the region is closed", || node.quarantined() == (1, SIZE));
    node.copy(KV, KV, vec![], PATIENCE).fails_with(ErrorKind::Revoked);
    node.try_close(KV).fails_with(ErrorKind::Stuck);
    assert_eq!((node.quarantined(), calls(node, &["aclrtFree"])), ((1, SIZE), 0));

    release(node);
    eventually("the memory is freed", || node.quarantined() == (0, 0));
    node.provide(KV, FIRST, SIZE, Access::READ_WRITE).unwrap();
}

#[apply(on_every_device_path)]
fn a_cancelled_transfer_takes_its_copies_out_of_a_stalled_stream(route: Route) {
    if !has_stand_in() {
        return;
    }
    for pair in working_initiators(route) {
        let (side, transfer) = (pair.initiating_side(), pair.announced(&layout::large()));
        let pending = start_into_stall(&pair, side, Stall::Abortable, transfer);
        pair.initiator().cancel(pending);
        release(pair.initiator());
        let kinds = [ErrorKind::Cancelled, pair.unanswered(ErrorKind::Cancelled)];
        pair.wait(pending).fails_with_any(&kinds);

        pair.settle();
        assert!(!pair.destination.contains(Sent));
        pair.target().assert_not_notified();
        pair.assert_works();
    }
}

#[apply(on_every_device_path)]
fn closing_a_destination_takes_its_copies_out_of_a_stalled_stream(route: Route) {
    if !has_stand_in() {
        return;
    }
    let pair = Pair::new(route, Op::Write);
    let transfer = Transfer { remote: pair.grant_all(), ..pair.announced(&layout::large()) };
    let write = start_into_stall(&pair, Side::Destination, Stall::Abortable, transfer);
    pair.destination.revoke();
    release(&pair.destination);
    pair.wait(write).fails_with(ErrorKind::Revoked);
    assert!(!pair.destination.contains(Sent));
    pair.assert_works();
}

/// The device hangs for less time than it takes to be given up.
#[apply(on_every_device_path)]
fn a_transfer_ends_only_once_its_stream_has_let_go_and_holds_up_nobody(route: Route) {
    if !has_stand_in() {
        return;
    }
    retry_until("the host's transfers overtook the one that was ending", |attempt| {
        let pair = Pair::new(route, Op::Read);
        let (reader, other) = (&pair.destination, node(Route::Pooled));
        reader.provide(HOST, Backing::Pool, SIZE, Access::READ_WRITE).unwrap();
        other.fill(Later);
        let peer = other.connect(reader.address(), PATIENCE).unwrap();
        let remote = other.look_up(peer, HOST, PATIENCE).unwrap();

        reader.steer(Control::Stall(Stall::Hung));
        let timeout = SHORT * (1 + attempt);
        let read = pair.start(Transfer { timeout, ..pair.transfer(&layout::large()) });
        eventually("it times out", || is_aborting(reader) || reader.is_finished(read));
        other
            .run(Transfer { op: Op::Write, peer, remote, ..pair.transfer(&layout::whole()) })
            .unwrap();
        let was_still_ending = !reader.is_finished(read);
        release(reader);
        reader.turn_to(HOST);
        reader.assert_has(Later, &layout::whole());
        reader.turn_to(KV);

        let error = pair.wait(read).fails_with_any(&[ErrorKind::Timeout, ErrorKind::Stuck]);
        if error.kind() == ErrorKind::Timeout {
            reader.fill(Reused);
            linger();
            reader.assert_has(Reused, &layout::whole());
            pair.assert_works();
        }
        was_still_ending && error.kind() == ErrorKind::Timeout
    });
}

#[apply(on_every_device_path)]
fn a_transfer_that_is_cancelled_on_a_hung_device_is_stuck(route: Route) {
    if !has_stand_in() {
        return;
    }
    for mut pair in working_initiators(route) {
        let (side, transfer) = (pair.initiating_side(), pair.announced(&layout::large()));
        let pending = start_into_stall(&pair, side, Stall::Hung, transfer);
        pair.initiator().cancel(pending);
        pair.wait(pending).fails_with(ErrorKind::Stuck);

        // The link still carries the host's memory.
        pair.initiator().provide(HOST, Backing::Buffer, SIZE, Access::empty()).unwrap();
        pair.run(Transfer { local: HOST.into(), ..pair.transfer(&layout::large()) }).unwrap();
        assert_out_of_use(pair.initiator());
        pair.target().assert_not_notified();
        pair.relink();
        pair.assert_works();
    }
}

#[apply(on_every_device_path)]
fn a_write_that_is_given_up_puts_a_hung_targets_region_out_of_use(route: Route) {
    if !has_stand_in() {
        return;
    }
    let mut pair = Pair::new(route, Op::Write);
    let write =
        start_into_stall(&pair, Side::Destination, Stall::Hung, pair.announced(&layout::large()));
    pair.source.cancel(write);
    let later = pair.start(pair.announced(&layout::small()));
    pair.wait(write).fails_with_any(&[ErrorKind::Unconfirmed, ErrorKind::Stuck]);
    pair.wait(later).fails_with(ErrorKind::Revoked);

    assert_out_of_use(&pair.destination);
    pair.destination.assert_not_notified();
    pair.remote = pair.look_up(KV);
    pair.assert_works();
}

/// Only by waiting for the hung device can the disconnect have found it stuck.
#[test]
fn a_disconnect_waits_for_the_device_even_when_the_link_is_already_lost() {
    if !has_stand_in() {
        return;
    }
    let pair = Pair::new(Route::DeviceTcp, Op::Write);
    start_into_stall(&pair, Side::Destination, Stall::Hung, pair.transfer(&layout::large()));
    let (target, writer) = (&pair.destination, pair.destination.peers()[0]);
    pair.source.disconnect(pair.peer, PATIENCE).unwrap();
    eventually("the link is down", || target.check(writer).is_err());

    target.disconnect(writer, PATIENCE).unwrap();
    release(target);
    target.try_close(KV).fails_with(ErrorKind::Stuck);
}

/// A device may run its streams in any order, so the later write must not reach it yet.
#[apply(on_every_device_path)]
fn a_later_write_waits_for_the_device_to_let_go_of_a_failed_one(route: Route) {
    if !has_stand_in() {
        return;
    }
    retry_until("the device let go in time", |_| {
        let (pair, runs) = (Pair::new(route, Op::Write), [Run::over(0..MIB)]);
        let failed = start_into_stall(&pair, Side::Destination, Stall::Hung, pair.transfer(&runs));
        pair.source.cancel(failed);
        pair.source.fill(Later);
        let before = copy_calls(&pair.destination);
        let later = pair.start(pair.transfer(&runs));
        pair.settle();
        assert_eq!(copy_calls(&pair.destination), before);

        release(&pair.destination);
        let result = pair.wait(later);
        let is_condemned = result.as_ref().is_err_and(|why| why.kind() == ErrorKind::Revoked);
        if !is_condemned {
            pair.assert_done(result, Later, &runs);
        }
        !is_condemned
    });
}

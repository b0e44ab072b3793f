//! A full queue slows its sender and drops nothing.

use std::{iter, thread};

use hixl_exec::Result;

use crate::support::*;

const PAYLOAD: u64 = 64 * KIB;
const FITTING: u64 = limits::UNREAD_BYTES.max() / (PAYLOAD + 64);

fn payload(number: u64) -> Vec<u8> {
    number.to_le_bytes().repeat(PAYLOAD as usize / 8)
}

/// Fills a queue that nobody reads, and then sends it thrice as much while it is read.
fn check_queue(
    send: impl Fn(&[u8], Duration) -> Result<()> + Sync,
    receive: impl Fn() -> Vec<ByteBuf>,
) {
    let send_all = |numbers: std::ops::Range<u64>| {
        numbers.for_each(|number| send(&payload(number), PATIENCE).unwrap());
    };
    send_all(0..FITTING);
    let no_room = send(&payload(u64::MAX), BRIEF).fails_with(ErrorKind::Timeout);
    no_room.naming(limits::UNREAD_BYTES.max());

    thread::scope(|scope| {
        let sender = scope.spawn(|| send_all(FITTING..4 * FITTING));
        linger();
        assert!(!sender.is_finished());
        let batches = iter::repeat_with(receive).inspect(|batch| assert!(!batch.is_empty()));
        for (number, received) in (0..4 * FITTING).zip(batches.flatten()) {
            assert!(received == payload(number), "message {number} is missing");
        }
    });
}

#[apply(on_every_path)]
fn unread_notifications_slow_their_sender(route: Route) {
    for pair in Pair::both_ways(route) {
        let send = |payload: &[u8], timeout| {
            let notification = Some(payload.into());
            pair.run(Transfer { notification, timeout, ..pair.transfer(&layout::small()) })
        };
        check_queue(
            |it, timeout| send(it, timeout).map(drop),
            || pair.target().notifications(PATIENCE),
        );
        pair.target().assert_not_notified();
    }
}

#[apply(on_every_path_and_tls)]
fn unread_messages_slow_their_sender(route: Route) {
    let pair = Pair::new(route, Op::Write);
    check_queue(
        |payload, timeout| pair.source.send(pair.peer, payload, timeout),
        || pair.destination.receive(PATIENCE).into_iter().collect(),
    );
    assert_eq!(pair.destination.receive(Duration::ZERO), None);
}

#[apply(on_every_path)]
fn a_full_queue_holds_up_no_other_traffic(route: Route) {
    let pair = Pair::new(route, Op::Write);
    for number in 0..FITTING {
        pair.source.notify(pair.peer, &payload(number), PATIENCE).unwrap();
    }
    pair.source.notify(pair.peer, &payload(FITTING), BRIEF).fails_with(ErrorKind::Timeout);

    pair.assert_works();
    pair.source.send(pair.peer, b"message", PATIENCE).unwrap();
    assert_eq!(pair.destination.receive(PATIENCE).unwrap(), b"message");
}

/// Each transfer waits for a stream, which makes this slow, so one path stands for the three.
#[test]
fn pending_transfers_of_device_memory_slow_their_initiator() {
    pending_transfers_slow_their_initiator(Route::DeviceTcp);
}

#[apply(on_every_host_path)]
fn pending_transfers_slow_their_initiator(route: Route) {
    let (pair, most) = (Pair::new(route, Op::Write), limits::PENDING_TRANSFERS.max());
    if route.is_on_device() && TestDevice::chosen() == TestDevice::StandIn {
        // Its streams would otherwise dawdle over each of them, and be polled meanwhile.
        for side in Side::BOTH {
            pair.node(side).steer(Control::MaxDelay(Duration::ZERO));
        }
    }
    let runs = [Run::over(0..64)];
    // A busy host can take minutes over them all, so only their progress has a tight deadline.
    let write = || Transfer { timeout: 10 * PATIENCE, ..pair.transfer(&runs) };
    pair.destination.freeze();
    pair.source.start_detached(write(), most).unwrap();
    let one_more = pair.source.start(Transfer { timeout: BRIEF, ..write() });
    one_more.fails_with(ErrorKind::Timeout).naming(most);

    pair.destination.resume();
    let last = pair.start(write());
    for done in (1..=most + 1).step_by(4096) {
        eventually("more writes are done", || pair.source.writes_done() >= done);
    }
    pair.assert_done(pair.wait(last), Sent, &runs);
    assert_eq!(pair.source.writes_done(), most + 1);
}

//! Drops, failures, aborts and limits.

use std::sync::Arc;
use std::time::Duration;

use xlane_core::{Device, limits};
use xlane_device::host::{Host, HostMemory};
use xqueue_preempt::{
    Command, Deadline, Error, ErrorKind, Flags, Hints, Level, Sequence, Status, Stream, XQueue,
};

use crate::puppet::Puppet;
use crate::support::*;

fn statuses(queue: &XQueue, count: u64) -> Vec<Status> {
    (1..=count).map(|number| queue.status(Sequence(number)).unwrap()).collect()
}

#[test]
fn a_dropped_command_is_never_reported_as_completed() {
    use Status::{Completed, Dropped};
    for (level, launched_ones) in
        [(Level::One, Completed), (Level::Two, Dropped), (Level::Three, Dropped)]
    {
        let (queue, trace) = (queue_over(host_stream(), level, 2), Trace::default());
        let (event, memory) =
            (Host::new().create_event().unwrap(), Arc::new(HostMemory::private(8).unwrap()));
        let (spinner, _) = Spinner::start(&queue);
        submit(&queue, trace.mark(2));
        submit(&queue, Command::fill(memory.clone(), 0..8, 1).unwrap());
        let record = submit(&queue, Command::record(event.clone()));

        queue.resume_and_drop(patiently()).unwrap();
        assert_eq!(Arc::strong_count(&memory), 1);
        assert_error(event.wait(patiently()), ErrorKind::Cancelled, "dropped");
        assert_error(queue.wait(record, briefly()), ErrorKind::Timeout, "still pending");
        submit(&queue, trace.mark(5));
        spinner.release();
        queue.wait_all(patiently()).unwrap();
        assert_error(queue.wait(record, patiently()), ErrorKind::Cancelled, "dropped");
        assert_eq!(statuses(&queue, 5), [Completed, launched_ones, Dropped, Dropped, Completed]);
        assert_eq!(queue.completed().0, if level == Level::One { 2 } else { 1 });
        assert_eq!(trace.marks(), if level == Level::One { &[2, 5][..] } else { &[5] });
    }
}

#[test]
fn a_failed_launch_fails_its_command_in_its_turn_and_not_the_process() {
    let (puppet, trace) = (Puppet::new(), Trace::default());
    let queue = queue_over(puppet.clone(), Level::One, 1);
    (1..=3).for_each(|mark| _ = submit(&queue, trace.mark(mark)));
    puppet.state().refusal = Some(ErrorKind::Unsupported);
    puppet.run(1);
    assert_error(queue.wait_all(patiently()), ErrorKind::Unsupported, "the puppet refuses");
    assert_eq!(statuses(&queue, 3), [Status::Completed, Status::Failed, Status::Dropped]);
    assert_eq!((queue.wait(Sequence(1), patiently()), queue.completed()), (Ok(()), Sequence(1)));
    assert_error(queue.submit(trace.mark(4), patiently()), ErrorKind::Unsupported, "refuses");
}

#[test]
fn a_stream_with_no_room_only_delays_a_launch() {
    let (puppet, trace) = (Puppet::new(), Trace::default());
    puppet.state().refusal = Some(ErrorKind::Timeout);
    let queue = queue_over(puppet.clone(), Level::One, 4);
    (1..=2).for_each(|mark| _ = submit(&queue, trace.mark(mark)));
    dawdle();
    puppet.state().refusal = None;
    puppet.run(2);
    assert_eq!((queue.wait_all(patiently()), trace.marks()), (Ok(()), vec![1, 2]));
}

#[test]
fn a_command_that_fails_ends_the_queue_and_fails_later_events() {
    type Failing = fn(&XQueue) -> Sequence;
    let ways: [(Failing, &str); 3] = [
        (
            |it| {
                submit(
                    it,
                    Command::try_host_function(|_| {
                        Err(Error::new(ErrorKind::Timeout, "on purpose"))
                    }),
                )
            },
            "on purpose",
        ),
        (
            |it| {
                it.submit_callback(Flags::all(), patiently(), |_| {
                    Err(Error::new(ErrorKind::Device, "on purpose"))
                })
                .unwrap()
            },
            "on purpose",
        ),
        (
            |it| it.submit_callback(Flags::all(), patiently(), |_| panic!("on purpose")).unwrap(),
            "callback panicked",
        ),
    ];
    for (fail, text) in ways {
        let (queue, trace) = (queue_over(host_stream(), Level::Three, 3), Trace::default());
        let event = Host::new().create_event().unwrap();
        queue.suspend(patiently()).unwrap();
        submit(&queue, trace.mark(1));
        let failed = fail(&queue);
        (3..=6).for_each(|mark| _ = submit(&queue, trace.mark(mark)));
        submit(&queue, Command::record(event.clone()));
        queue.resume();
        assert_error(event.wait(patiently()), ErrorKind::Device, text);
        assert_error(queue.wait(failed, patiently()), ErrorKind::Device, text);
        assert_error(queue.wait_all(patiently()), ErrorKind::Device, text);
        assert_eq!(statuses(&queue, 3), [Status::Completed, Status::Failed, Status::Dropped]);
        assert_eq!(trace.marks(), [1]);
    }
}

#[test]
fn an_abort_stops_a_suspended_queue_too() {
    for level in LEVELS {
        let (queue, trace) = (queue_over(host_stream(), level, 2), Trace::default());
        let (_spinner, running) = Spinner::start(&queue);
        let last = [2, 3, 4].map(|mark| submit(&queue, trace.mark(mark)))[2];
        queue.suspend(patiently()).and_then(|()| queue.abort(patiently())).unwrap();
        assert_error(queue.wait(running, briefly()), ErrorKind::Cancelled, "aborted");
        assert_eq!((queue.status(last), trace.marks()), (Ok(Status::Dropped), vec![]));
        assert_error(queue.submit(trace.mark(5), patiently()), ErrorKind::Cancelled, "aborted");
    }
    let puppet = Puppet::new();
    let queue = queue_over(puppet.clone(), Level::One, 1);
    submit(&queue, Trace::default().mark(1));
    assert_error(queue.abort(briefly()), ErrorKind::Stuck, "never stops");
    puppet.run(1);
}

#[test]
fn a_full_queue_slows_its_sender_and_drops_nothing() {
    let (queue, trace) = (XQueue::builder().wrap(host_stream()).unwrap(), Trace::default());
    let depth = limits::STREAM_DEPTH.max();
    queue.suspend(patiently()).unwrap();
    (0..depth).for_each(|mark| _ = submit(&queue, trace.mark(mark)));
    let refused = queue.submit(trace.mark(depth), Deadline::after(Duration::ZERO)).unwrap_err();
    assert_error(Err::<(), _>(refused.error), ErrorKind::Timeout, "still holds 4096 commands");
    queue.resume();
    submit(&queue, refused.value);
    (depth + 1..3 * depth).for_each(|mark| _ = submit(&queue, trace.mark(mark)));
    queue.close(patiently()).unwrap();
    assert!(trace.marks().into_iter().eq(0..3 * depth));
}

#[test]
fn destroying_or_dropping_a_suspended_queue_drains_it() {
    for waits in [true, false] {
        let (queue, trace) = (queue_over(host_stream(), Level::Three, 2), Trace::default());
        queue.suspend(patiently()).unwrap();
        (0..9).for_each(|mark| _ = submit(&queue, trace.mark(mark)));
        if waits {
            queue.close(patiently()).unwrap();
        } else {
            drop(queue);
            eventually(|| trace.marks().len() == 9);
        }
        assert!(trace.marks().into_iter().eq(0..9));
    }
}

#[test]
fn a_level_that_the_stream_lacks_and_other_bad_settings_are_refused() {
    let plain = || Arc::new(XQueue::builder().wrap(host_stream()).unwrap());
    let refused = XQueue::builder().level(Level::Two).wrap(plain());
    assert_error(refused, ErrorKind::Unsupported, "has preemption level 1, not 2");
    assert_eq!(XQueue::builder().wrap(plain()).unwrap().preemption_level(), Level::One);
    assert_eq!(plain().preemption_level(), Level::Three);

    let invalid = ErrorKind::InvalidArgument;
    assert_error(plain().set_hints(Hints::new().share(0)), invalid, "at least 1");
    assert_error(
        XQueue::builder().device(Arc::new(Host::new())).wrap(Puppet::new()),
        invalid,
        "puppet:0",
    );
    let long = XQueue::builder().name("n".repeat(1025)).wrap(host_stream());
    assert_error(long, ErrorKind::LimitExceeded, "bytes in a name");
}

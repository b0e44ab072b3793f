//! The seven rules of the launch worker, in the manual's order.

use std::sync::{Arc, mpsc};
use std::thread;

use xqueue_preempt::{Command, ErrorKind, Flags, Level, Sequence, Status, Stream, XQueue};

use crate::puppet::Puppet;
use crate::support::*;

#[test]
fn launches_keep_their_order_and_their_window() {
    let (puppet, trace) = (Puppet::new(), Trace::default());
    let queue = XQueue::builder().window(fixed(6, 3)).wrap(puppet.clone()).unwrap();
    queue.suspend(patiently()).unwrap();
    (1..=30).for_each(|mark| _ = submit(&queue, trace.mark(mark)));
    queue.resume();
    for batch in 1..=9 {
        eventually(|| puppet.in_flight() == 6 && puppet.state().awaited.contains(&(3 * batch)));
        puppet.run(3);
    }
    puppet.run(3);
    queue.close(patiently()).unwrap();
    assert_eq!((trace.marks(), puppet.state().most_in_flight), ((1..=30).collect(), 6));
    assert_error(
        XQueue::builder().window(fixed(2, 3)).wrap(puppet),
        ErrorKind::InvalidArgument,
        "batch of 3",
    );
}

#[test]
fn nothing_is_launched_after_suspend_even_if_the_window_was_full() {
    let (puppet, trace) = (Puppet::new(), Trace::default());
    let queue = queue_over(puppet.clone(), Level::One, 2);
    (1..=5).for_each(|mark| _ = submit(&queue, trace.mark(mark)));
    eventually(|| !puppet.state().awaited.is_empty());
    queue.suspend(patiently()).unwrap();
    puppet.run(2);
    queue.wait(Sequence(2), patiently()).unwrap();
    submit(&queue, trace.mark(6));
    dawdle();
    assert_eq!((puppet.state().launches, queue.status(Sequence(3))), (2, Ok(Status::Pending)));
    queue.resume();
    puppet.run(4);
    assert_eq!(trace.marks(), [1, 2, 3, 4, 5, 6]);
}

#[test]
fn suspend_waits_for_a_launch_that_is_under_way() {
    let (queue, trace) = (queue_over(host_stream(), Level::One, 4), Trace::default());
    let ((entered, has_entered), (leave, may_leave)) = (mpsc::channel(), mpsc::channel());
    let slow = move |_: &dyn Stream| entered.send(()).map(|()| may_leave.recv().unwrap()).unwrap();
    queue.submit_callback(Flags::default(), patiently(), slow).unwrap();
    submit(&queue, trace.mark(2));
    has_entered.recv().unwrap();
    assert_error(queue.suspend(briefly()), ErrorKind::Timeout, "still under way");
    leave.send(Ok(())).unwrap();
    queue.suspend(patiently()).unwrap();
    assert_error(queue.wait_all(briefly()), ErrorKind::Timeout, "command 2 is still pending");
    assert_eq!(trace.marks(), []);
}

#[test]
fn a_synchronisation_across_a_suspension_proves_nothing() {
    let (puppet, trace) = (Puppet::new(), Trace::default());
    let queue = queue_over(puppet.clone(), Level::Two, 4);
    let last = [1, 2].map(|mark| submit(&queue, trace.mark(mark)))[1];
    thread::scope(|scope| {
        let waiter = scope.spawn(|| queue.wait(last, patiently()).map(|()| trace.marks()));
        eventually(|| puppet.state().awaited.contains(&2));
        queue.suspend(patiently()).unwrap();
        dawdle();
        assert_eq!((queue.status(last), queue.completed()), (Ok(Status::InFlight), Sequence(0)));
        queue.resume();
        puppet.run(2);
        assert_eq!(waiter.join().unwrap(), Ok(vec![1, 2]));
    });
}

#[test]
fn a_completion_completes_all_before_it_and_no_running_command() {
    let (puppet, trace) = (Puppet::new(), Trace::default());
    let queue = queue_over(puppet.clone(), Level::One, 64);
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| (0..20).for_each(|mark| _ = submit(&queue, trace.mark(mark))));
        }
    });
    for done in (0..40).step_by(5) {
        puppet.begin();
        let statuses = (1..=40).map(|number| queue.status(Sequence(number)).unwrap());
        assert!(
            statuses
                .zip(1..)
                .all(|(status, number)| (status == Status::Completed) == (number <= done))
        );
        assert_eq!(queue.completed(), Sequence(done));
        puppet.run(5);
    }
    assert_error(queue.status(Sequence(41)), ErrorKind::InvalidArgument, "not been submitted");
}

#[test]
fn from_level_2_a_command_that_cannot_be_held_waits_for_those_that_can() {
    for (level, flags, is_launched_early) in [
        (Level::One, Flags::empty(), true),
        (Level::Two, Flags::IDEMPOTENT, true),
        (Level::Two, Flags::empty(), false),
        (Level::Three, Flags::empty(), false),
    ] {
        let (puppet, trace) = (Puppet::new(), Trace::default());
        let queue = queue_over(puppet.clone(), level, 8);
        submit(&queue, trace.mark(1));
        queue.submit_with(trace.mark(2), flags, patiently()).unwrap();
        dawdle();
        assert_eq!(puppet.in_flight() == 2, is_launched_early, "{level:?}, {flags:?}");
        puppet.run(2);
    }
}

#[test]
fn a_command_that_cannot_be_held_is_never_recalled() {
    let (puppet, trace) = (Puppet::new(), Trace::default());
    let queue = queue_over(puppet.clone(), Level::Three, 8);
    queue.submit_with(trace.mark(1), Flags::empty(), patiently()).unwrap();
    submit(&queue, trace.mark(2));
    queue.suspend(patiently()).unwrap();
    assert_eq!(puppet.in_flight(), 1);
    queue.resume();
    puppet.run(2);
    assert_eq!(trace.marks(), [1, 2]);
}

#[test]
fn what_was_in_flight_is_replayed_but_only_the_idempotent_begin_twice() {
    for (level, flags, beginnings) in [
        (Level::Three, Flags::all(), 4),
        (Level::Three, Flags::DEACTIVATABLE, 3),
        (Level::Two, Flags::all(), 3),
    ] {
        let (puppet, trace) = (Puppet::new(), Trace::default());
        let queue = queue_over(puppet.clone(), level, 8);
        (1..=3)
            .for_each(|mark| _ = queue.submit_with(trace.mark(mark), flags, patiently()).unwrap());
        puppet.begin();
        queue.suspend(patiently()).unwrap();
        assert_eq!(puppet.in_flight() as u64, 4 - beginnings);
        queue.resume();
        puppet.run(3);
        queue.wait_all(patiently()).unwrap();
        assert_eq!((trace.marks(), puppet.state().beginnings), (vec![1, 2, 3], beginnings));
    }
}

#[test]
fn a_host_function_comes_after_the_rest_and_may_use_its_own_queue() {
    for level in LEVELS {
        let (queue, trace) = (Arc::new(queue_over(host_stream(), level, 4)), Trace::default());
        (1..=20).for_each(|mark| _ = submit(&*queue, trace.mark(mark)));
        let (own, its_trace) = (queue.clone(), trace.clone());
        let reentrant = Command::host_function(move || {
            assert_eq!((its_trace.marks().len(), own.completed()), (20, Sequence(20)));
            own.suspend(patiently()).unwrap();
            submit(&*own, its_trace.mark(21));
            own.resume();
        });
        queue.wait(submit(&*queue, reentrant), patiently()).unwrap();
        queue.wait_all(patiently()).unwrap();
        assert_eq!(trace.marks(), Vec::from_iter(1..=21));
    }
}

#[test]
fn a_callback_runs_once_on_the_worker_and_ends_with_what_it_launched() {
    let (puppet, trace) = (Puppet::new(), Trace::default());
    let (queue, its_trace) = (queue_over(puppet.clone(), Level::Two, 8), trace.clone());
    let launch = move |stream: &dyn Stream| {
        assert_eq!(thread::current().name(), Some("xlane-launch"));
        (1..=2).for_each(|mark| _ = submit(stream, its_trace.mark(mark)));
        Ok(())
    };
    let callback = queue.submit_callback(Flags::default(), patiently(), launch).unwrap();
    submit(&queue, trace.mark(3));
    puppet.run(1);
    queue.suspend(patiently()).unwrap();
    assert_eq!((puppet.in_flight(), queue.status(callback)), (0, Ok(Status::InFlight)));
    queue.resume();
    puppet.run(1);
    queue.wait(callback, patiently()).unwrap();
    puppet.run(1);
    assert_eq!(trace.marks(), [1, 2, 3]);
}

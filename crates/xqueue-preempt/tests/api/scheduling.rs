//! Queues under a scheduler in this process, sharing one execution unit.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use xlane_core::Device;
use xlane_device::host::{Host, Unit};
use xqueue_preempt::{
    Builtin, Command, Decision, Hints, Level, Policy, QueueState, Scheduler, Stream, XQueue,
};

use crate::support::*;

struct Rig(Unit, Scheduler);

impl Rig {
    fn new(policy: impl Policy) -> Self {
        Self(Unit::new(), Scheduler::new(policy).unwrap())
    }

    fn queue(&self, priority: i32, level: Level) -> XQueue {
        let builder = XQueue::builder().scheduler(&self.1).hints(Hints::new().priority(priority));
        builder.level(level).window(fixed(3, 1)).wrap(self.0.create_stream().unwrap()).unwrap()
    }
}

#[test]
fn a_unit_runs_its_streams_commands_one_at_a_time_in_the_order_of_submission() {
    // The order holds once every stream's thread is awake, which only a busy machine delays.
    eventually(|| {
        let (unit, trace) = (Unit::new(), Trace::default());
        let streams = [(); 3].map(|()| unit.create_stream().unwrap());
        let (spinner, _) = Spinner::start(&*streams[0]);
        (0..30)
            .for_each(|mark| _ = submit(&*streams[mark * mark % 7 % 3], trace.mark(mark as u64)));
        dawdle();
        assert_eq!(trace.marks(), []);
        spinner.release();
        eventually(|| trace.marks().len() == 30);
        trace.marks().into_iter().eq(0..30)
    });
}

#[test]
fn urgent_work_overtakes_as_much_as_the_level_allows() {
    for (level, order) in [
        (Level::One, [2, 3, 0, 4, 5]),
        (Level::Two, [0, 2, 3, 4, 5]),
        (Level::Three, [0, 2, 3, 4, 5]),
    ] {
        let (rig, trace) = (Rig::new(Builtin::HighestPriority), Trace::default());
        let (bulk, urgent) = (rig.queue(0, level), rig.queue(1, level));
        let (spinner, _) = Spinner::start(&bulk);
        (2..=5).for_each(|mark| _ = submit(&bulk, trace.mark(mark)));
        let overtaker = submit(&urgent, trace.mark(0));
        if level == Level::Three {
            urgent.wait(overtaker, patiently()).unwrap();
        }
        spinner.release();
        bulk.close(patiently()).unwrap();
        assert_eq!(trace.marks(), order, "{level:?}");
    }
}

#[test]
fn hints_and_the_policy_change_at_run_time() {
    struct Named(&'static str);

    impl Policy for Named {
        fn decide(&self, _: Duration, queues: &[QueueState]) -> Decision {
            Decision::new(queues.iter().map(|queue| queue.name == self.0))
        }
    }

    let rig = Rig::new(Builtin::HighestPriority);
    let (first, second) = (rig.queue(0, Level::Three), rig.queue(1, Level::Three));
    let ((one, _), (two, _)) = (Spinner::start(&first), Spinner::start(&second));
    one.assert_paused();
    first.set_hints(first.hints().priority(2)).unwrap();
    two.assert_paused();
    one.await_lap();

    // What its owner has suspended keeps nobody out.
    first.suspend(patiently()).unwrap();
    two.await_lap();
    rig.1.set_policy(Named("neither")).unwrap();
    two.assert_paused();
    rig.1.set_policy(Builtin::Shares(Duration::from_millis(2))).unwrap();
    first.resume();
    [&one, &two, &one, &two].into_iter().for_each(Spinner::await_lap);

    [one, two].iter().for_each(Spinner::release);
    first.close(patiently()).unwrap();
    assert_eq!(Vec::from_iter(rig.1.queues().unwrap().iter().map(|it| it.id)), [second.id()]);
}

#[test]
fn a_queue_lends_its_priority_to_the_one_whose_event_it_awaits() {
    for records_first in [true, false] {
        let (rig, trace) = (Rig::new(Builtin::HighestPriority), Trace::default());
        let [low, middle, high] = [0, 1, 2].map(|priority| rig.queue(priority, Level::Three));
        let ((hog, _), event) = (Spinner::start(&middle), Host::new().create_event().unwrap());
        let record = || [trace.mark(1), Command::record(event.clone())].map(|it| submit(&low, it));
        let wait = || [Command::wait_for(event.clone()), trace.mark(2)].map(|it| submit(&high, it));
        let _ = if records_first { [record(), wait()] } else { [wait(), record()] };
        high.wait_all(patiently()).unwrap();
        assert_eq!(trace.marks(), [1, 2]);

        hog.await_lap();
        submit(&low, trace.mark(3));
        dawdle();
        assert_eq!(trace.marks(), [1, 2], "the loan is over");
        hog.release();
    }
}

#[test]
fn a_command_that_rests_leaves_the_device_to_lesser_queues() {
    let rig = Rig::new(Builtin::HighestPriority);
    let (low, high, done) =
        (rig.queue(0, Level::Three), rig.queue(1, Level::Three), Arc::new(AtomicBool::new(false)));
    let (seen, set) = (done.clone(), done.clone());
    let waiter = Command::try_host_function(move |yield_point| {
        while !seen.load(SeqCst) {
            yield_point.rest()?;
            thread::sleep(Duration::from_micros(100));
        }
        yield_point.pass()
    });
    submit(&high, waiter);
    submit(&low, Command::host_function(move || set.store(true, SeqCst)));
    let hog = Spinner::default();
    submit(&low, hog.command());
    // Once its wait is over, it takes the device back.
    high.wait_all(patiently()).unwrap();
    hog.release();
}

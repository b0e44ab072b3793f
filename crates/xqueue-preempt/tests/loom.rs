//! Models of a queue's submit, suspend, resume, drop and wait. The source that ships is compiled here
//! against loom's locks, which try every interleaving. No wait times out under loom, so a wake-up
//! that is lost shows as a deadlock.

#[path = "../src/queue/mod.rs"]
#[allow(dead_code, unreachable_pub, unused_imports, reason = "the models use only part of it")]
mod queue;

mod sync {
    pub(crate) use loom::sync::MutexGuard;

    pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
            self.0.lock().unwrap()
        }
    }

    #[derive(Default)]
    pub(crate) struct Condvar(loom::sync::Condvar);

    impl Condvar {
        pub(crate) fn notify_all(&self) {
            self.0.notify_all();
        }

        pub(crate) fn wait_until<'a, T>(
            &self,
            guard: MutexGuard<'a, T>,
            _: xlane_core::Deadline,
        ) -> MutexGuard<'a, T> {
            self.0.wait(guard).unwrap()
        }
    }

    pub(crate) fn sleep(_: std::time::Duration) {
        loom::thread::yield_now();
    }
}

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use loom::thread::{self, JoinHandle};
use queue::{Flags, Log, Queue, Status, Window, Work};
use xlane_core::{
    Command, Deadline, DeviceId, Error, ErrorKind, Level, Refused, Result, Sequence, Stream,
    YieldPoint,
};

/// A device with no thread: a command runs when somebody waits for it.
struct Device(sync::Mutex<State>);

#[derive(Default)]
struct State {
    waiting: VecDeque<Command>,
    completed: u64,
    launches: u32,
}

impl YieldPoint for Device {
    fn pass(&self) -> Result<()> {
        Ok(())
    }
}

impl Stream for Device {
    fn device(&self) -> DeviceId {
        DeviceId::HOST
    }

    fn submit(&self, command: Command, _: Deadline) -> Result<Sequence, Refused<Command>> {
        let mut state = self.0.lock();
        state.waiting.push_back(command);
        state.launches += 1;
        Ok(Sequence(state.completed + state.waiting.len() as u64))
    }

    fn completed(&self) -> Sequence {
        Sequence(self.0.lock().completed)
    }

    fn wait(&self, Sequence(number): Sequence, _: Deadline) -> Result<()> {
        let mut state = self.0.lock();
        while state.completed < number {
            let Some(Command::HostFunction { function, .. }) = state.waiting.pop_front() else {
                return Err(Error::new(ErrorKind::InvalidArgument, "it was recalled"));
            };
            function.run(self)?;
            state.completed += 1;
        }
        Ok(())
    }

    fn abort(&self, _: Deadline) -> Result<()> {
        unreachable!("no model aborts")
    }

    fn recall(&self, Sequence(first): Sequence, _: bool) -> Vec<Command> {
        let mut state = self.0.lock();
        let kept = first.saturating_sub(state.completed + 1) as usize;
        state.waiting.drain(kept..).collect()
    }
}

impl std::fmt::Debug for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Device")
    }
}

#[derive(Clone)]
struct Rig {
    queue: Arc<Queue>,
    device: Arc<Device>,
    /// The marks of the commands that have run, in order.
    ran: Arc<std::sync::Mutex<Vec<u64>>>,
}

fn never() -> Deadline {
    Deadline::after(Duration::MAX)
}

impl Rig {
    fn submit(&self, mark: u64) -> Sequence {
        let ran = self.ran.clone();
        let command = Command::host_function(move || ran.lock().unwrap().push(mark));
        self.queue.submit(Work::Command(command), Flags::default(), never()).unwrap()
    }

    fn ran(&self) -> Vec<u64> {
        self.ran.lock().unwrap().clone()
    }

    fn spawn<T: Send + 'static>(&self, work: fn(&Self) -> T) -> JoinHandle<T> {
        let rig = self.clone();
        thread::spawn(move || work(&rig))
    }
}

/// Runs `scenario` beside the worker, which must then drain the queue and return.
fn model(level: Level, threshold: u32, scenario: fn(&Rig)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(2);
    builder.check(move || {
        let device = Arc::new(Device(sync::Mutex::new(State::default())));
        let log = Log::new(level, Window::Fixed { threshold, batch: 1 }).unwrap();
        let rig = Rig {
            queue: Arc::new(Queue::new(device.clone(), log, None)),
            device,
            ran: Arc::default(),
        };
        let worker = rig.spawn(|rig| rig.queue.work());
        scenario(&rig);
        rig.queue.close();
        worker.join().unwrap();
        assert!(rig.device.0.lock().waiting.is_empty());
    });
}

#[test]
fn two_submitters_each_wait_for_their_own_command() {
    model(Level::One, 1, |rig| {
        fn submit_and_wait<const MARK: u64>(rig: &Rig) -> Sequence {
            let sequence = rig.submit(MARK);
            rig.queue.wait(sequence, never()).unwrap();
            assert_eq!(rig.ran()[sequence.0 as usize - 1], MARK);
            sequence
        }
        let other = rig.spawn(submit_and_wait::<7>);
        assert_ne!(submit_and_wait::<8>(rig), other.join().unwrap());
    });
}

#[test]
fn nothing_is_launched_once_suspend_returns() {
    suspend_beside_a_submission(1);
}

#[test]
fn suspend_waits_for_a_command_that_was_never_pending() {
    suspend_beside_a_submission(2);
}

fn suspend_beside_a_submission(threshold: u32) {
    model(Level::One, threshold, |rig| {
        rig.submit(1);
        let submitter = rig.spawn(|rig| rig.submit(2));
        rig.queue.suspend(never()).unwrap();
        let launches = rig.device.0.lock().launches;
        let last = submitter.join().unwrap();
        assert_eq!(rig.device.0.lock().launches, launches);
        rig.queue.resume();
        rig.queue.wait(last, never()).unwrap();
        assert_eq!(rig.ran(), [1, 2]);
    });
}

#[test]
fn a_wait_across_a_recall_is_repeated() {
    model(Level::Two, 2, |rig| {
        rig.submit(1);
        let (last, scheduler) =
            (rig.submit(2), rig.spawn(|rig| [true, false].map(|it| rig.queue.hold(it))));
        rig.queue.wait(last, never()).unwrap();
        assert_eq!(rig.ran(), [1, 2]);
        scheduler.join().unwrap();
    });
}

#[test]
fn a_waiter_hears_that_its_command_was_dropped_exactly_if_it_never_ran() {
    model(Level::Two, 1, |rig| {
        rig.submit(1);
        let last = rig.submit(2);
        let dropper = rig.spawn(|rig| {
            rig.queue.resume_and_drop(never()).unwrap();
            rig.submit(3)
        });
        let outcome = rig.queue.wait(last, never());
        rig.queue.wait(dropper.join().unwrap(), never()).unwrap();
        assert_eq!(outcome.is_ok(), rig.ran().contains(&2));
        for mark in 1..=3 {
            let due = if rig.ran().contains(&mark) { Status::Completed } else { Status::Dropped };
            assert_eq!(rig.queue.status(Sequence(mark)), Ok(due));
        }
    });
}

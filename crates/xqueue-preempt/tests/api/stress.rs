//! Everything at once, from fixed seeds: each command's effect happens once, and in order.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use xlane_device::host::Unit;
use xqueue_preempt::{
    Builtin, Command, Flags, Hints, Level, Scheduler, Sequence, Status, Stream, Window, XQueue,
};

use crate::support::*;

/// Submits commands with marks from `first` on, and gives the mark of each sequence number.
fn submit_many(queue: &XQueue, trace: &Trace, first: u64, mut rng: Rng) -> Vec<(Sequence, u64)> {
    let one = |mark| {
        let (trace, laps) = (trace.clone(), rng.u32(..30));
        let command = Command::try_host_function(move |yield_point| {
            (0..laps).try_for_each(|_| yield_point.pass())?;
            trace.push(mark);
            Ok(())
        });
        let flags = Flags::from_bits_truncate(if rng.u8(..8) == 0 { rng.u8(..) } else { 1 });
        let sequence = match rng.u8(..10) {
            0 => queue.submit_callback(flags, patiently(), |it| {
                Ok(it.submit(command, patiently()).map(drop)?)
            }),
            _ => queue.submit_with(command, flags, patiently()).map_err(Into::into),
        };
        let sequence = sequence.unwrap();
        if rng.u8(..40) == 0 {
            let is_done = queue.wait(sequence, patiently()).is_ok();
            assert_eq!(
                queue.status(sequence).unwrap(),
                if is_done { Status::Completed } else { Status::Dropped }
            );
        }
        (sequence, mark)
    };
    (first..first + 400).map(one).collect()
}

/// Suspends, resumes, drops and changes hints, and watches that no status ever goes back.
fn meddle(queue: &XQueue, stop: &AtomicBool, mut rng: Rng) {
    let mut seen = BTreeMap::new();
    while !stop.load(SeqCst) {
        match rng.u8(..20) {
            0 => queue.resume_and_drop(patiently()).unwrap(),
            1..4 => {
                queue.set_hints(Hints::new().priority(rng.i32(0..3)).share(rng.u32(1..9))).unwrap()
            }
            _ => queue.suspend(patiently()).unwrap(),
        }
        thread::sleep(Duration::from_micros(rng.u64(..100)));
        queue.resume();
        for number in (1..=800).filter(|_| rng.u8(..16) == 0) {
            let Ok(status) = queue.status(Sequence(number)) else { break };
            let before = seen.insert(number, status).unwrap_or(Status::Pending);
            assert!(
                before == status || before < status.min(Status::Completed),
                "{before:?}, then {status:?}"
            );
        }
    }
}

fn run(seed: u64, level: Level) -> usize {
    let mut rng = Rng::with_seed(seed);
    let policy: Builtin =
        rng.choice(["priority", "shares:1", "fair:1", "feedback:1"]).unwrap().parse().unwrap();
    let (unit, scheduler) = (Unit::new(), Scheduler::new(policy).unwrap());
    let user = |mut rng: Rng| {
        let window =
            rng.choice([Window::default(), fixed(1, 1), fixed(5, 2), fixed(64, 64)]).unwrap();
        let builder = XQueue::builder().level(level).window(window).scheduler(&scheduler);
        let queue = &builder.wrap(unit.create_stream().unwrap()).unwrap();
        let (trace, stop) = (&Trace::default(), &AtomicBool::new(false));
        let submitted = thread::scope(|scope| {
            let submitters = [0, 1000].map(|first| (first, rng.fork()));
            let submitters = submitters
                .map(|(first, rng)| scope.spawn(move || submit_many(queue, trace, first, rng)));
            scope.spawn(move || meddle(queue, stop, rng));
            let submitted = submitters.map(|submitter| submitter.join());
            let drained = queue.wait_all(patiently());
            stop.store(true, SeqCst);
            drained.unwrap();
            BTreeMap::from_iter(submitted.into_iter().flat_map(Result::unwrap))
        });
        assert_eq!(submitted.len(), 800);
        let completed =
            submitted.iter().filter(|&(&it, _)| queue.status(it) == Ok(Status::Completed));
        assert_eq!(
            trace.marks(),
            Vec::from_iter(completed.map(|(_, &mark)| mark)),
            "seed {seed}, {level:?}"
        );
        trace.marks().len()
    };
    thread::scope(|scope| {
        let users = [rng.fork(), rng.fork()].map(|rng| scope.spawn(|| user(rng)));
        users.into_iter().map(|user| user.join().unwrap()).sum()
    })
}

#[test]
fn every_effect_happens_once_and_in_order_at_every_level() {
    let seeds = std::env::var("XLANE_TEST_SEEDS").map_or(8, |count| count.parse().unwrap());
    for level in LEVELS {
        let ran: usize = (0..seeds).map(|seed| run(seed, level)).sum();
        assert!(ran > 0, "everything was dropped");
    }
}

//! Kernels on a host stream, and parking them.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Barrier, mpsc};
use std::thread;
use std::time::Duration;

use xlane_device::accelerator::{EngineKind, LaunchConfig};
use xlane_device::host::Host;
use xlane_device::*;

fn patiently() -> Deadline {
    Deadline::after(Duration::from_secs(60))
}

fn stream() -> Arc<dyn Stream> {
    Host::new().create_stream(Priority::Bulk).unwrap()
}

fn run(command: Result<Command>) -> Result<()> {
    let stream = stream();
    stream.wait(stream.submit(command?, patiently())?, patiently())
}

fn at_once(blocks: u32) -> LaunchConfig {
    let mut config = LaunchConfig::new(blocks);
    config.all_cores_at_once = true;
    config
}

#[track_caller]
fn assert_fails(result: Result<()>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

/// A kernel that counts its steps, with a yield point after each, until it is released.
#[derive(Default)]
struct Stepper {
    starts: AtomicU64,
    steps: AtomicU64,
    is_released: AtomicBool,
}

impl Stepper {
    /// Returns once all the blocks are running.
    fn start(stream: &dyn Stream, config: &LaunchConfig) -> (Arc<Self>, Sequence) {
        let (ours, (started, starts)) = (Arc::new(Self::default()), mpsc::channel());
        let theirs = ours.clone();
        let launch = Host::new().launch(config, move |block| {
            theirs.starts.fetch_add(1, SeqCst);
            started.send(()).unwrap();
            while !theirs.is_released.load(SeqCst) {
                theirs.steps.fetch_add(1, SeqCst);
                thread::yield_now();
                block.pass()?;
            }
            Ok(())
        });
        let sequence = stream.submit(launch.unwrap(), patiently()).unwrap();
        (0..config.blocks).for_each(|_| starts.recv().unwrap());
        (ours, sequence)
    }
}

#[test]
fn each_block_runs_once_and_the_launch_then_lets_go() {
    let stream = stream();
    for blocks in [1, 2, 3, 1000].repeat(50) {
        let runs = Arc::new(Vec::from_iter((0..blocks).map(|_| AtomicU64::new(0))));
        let theirs = runs.clone();
        let launch = Host::new().launch(&LaunchConfig::new(blocks), move |block| {
            theirs[block.index() as usize].fetch_add(block.count().into(), SeqCst);
            Ok(())
        });
        stream.wait(stream.submit(launch.unwrap(), patiently()).unwrap(), patiently()).unwrap();
        assert!(runs.iter().all(|runs| runs.load(SeqCst) == blocks.into()));
        assert_eq!(Arc::strong_count(&runs), 1);
    }
}

#[test]
fn blocks_that_start_at_once_can_wait_for_each_other() {
    let barrier = Barrier::new(24);
    let meet = Host::new().launch(&at_once(24), move |_| {
        barrier.wait();
        Ok(())
    });
    run(meet).unwrap();
}

#[test]
fn one_failed_block_stops_the_rest() {
    for (cause, words) in [(Some("block 3 gave up"), "block 3 gave up"), (None, "kernel panicked")]
    {
        let launch = Host::new().launch(&at_once(4), move |block| {
            while block.index() != 3 {
                block.pass()?;
                thread::yield_now();
            }
            Err(Error::new(ErrorKind::Device, cause.expect("on purpose")))
        });
        assert_fails(run(launch), ErrorKind::Device, words);
    }
}

#[test]
fn a_kernel_is_parked_and_continued_where_it_was() {
    let (stream, follower) = (stream(), Arc::new(AtomicBool::new(false)));
    let (kernel, _) = Stepper::start(&*stream, &at_once(3));
    let theirs = follower.clone();
    let next = Command::host_function(move || theirs.store(true, SeqCst));
    let last = stream.submit(next, patiently()).unwrap();
    for _ in 0..10 {
        stream.park(patiently()).unwrap();
        let steps = kernel.steps.load(SeqCst);
        thread::sleep(Duration::from_millis(1));
        assert_eq!(kernel.steps.load(SeqCst), steps);
        stream.unpark();
        while kernel.steps.load(SeqCst) == steps {
            thread::yield_now();
        }
    }
    assert!(!follower.load(SeqCst));
    kernel.is_released.store(true, SeqCst);
    stream.wait(last, patiently()).unwrap();
    assert_eq!((kernel.starts.load(SeqCst), follower.load(SeqCst)), (3, true));
}

#[test]
fn a_parked_stream_starts_nothing_until_it_is_dropped() {
    let (stream, (ran, runs)) = (stream(), mpsc::channel());
    stream.park(patiently()).unwrap();
    stream.submit(Command::host_function(move || ran.send(()).unwrap()), patiently()).unwrap();
    runs.recv_timeout(Duration::from_millis(20)).unwrap_err();
    drop(stream);
    runs.recv().unwrap();
}

#[test]
fn parking_waits_for_work_that_has_no_yield_point() {
    let (stream, meeting) = (stream(), Arc::new(Barrier::new(2)));
    let theirs = meeting.clone();
    let hold = Command::host_function(move || _ = [theirs.wait(), theirs.wait()]);
    stream.submit(hold, patiently()).unwrap();
    meeting.wait();
    assert_fails(stream.park(Deadline::after(Duration::ZERO)), ErrorKind::Timeout, "yield point");
    meeting.wait();
    stream.park(patiently()).unwrap();
}

#[test]
fn an_abort_stops_a_kernel_whether_or_not_it_is_parked() {
    for is_parked in [false, true] {
        let stream = stream();
        let (kernel, sequence) = Stepper::start(&*stream, &at_once(2));
        if is_parked {
            stream.park(patiently()).unwrap();
        }
        stream.abort(patiently()).unwrap();
        assert_eq!(Arc::strong_count(&kernel), 1);
        assert_fails(stream.wait(sequence, patiently()), ErrorKind::Cancelled, "aborted");
    }
}

#[test]
fn a_kernel_times_out_but_not_while_it_is_parked() {
    let (stream, mut config) = (stream(), LaunchConfig::new(1));
    config.timeout = Some(Duration::from_millis(500));
    let (kernel, sequence) = Stepper::start(&*stream, &config);
    stream.park(patiently()).unwrap();
    thread::sleep(Duration::from_millis(550));
    kernel.is_released.store(true, SeqCst);
    stream.unpark();
    stream.wait(sequence, patiently()).unwrap();

    config.timeout = Some(Duration::from_millis(1));
    let endless = Host::new().launch(&config, |block| {
        loop {
            block.pass()?;
        }
    });
    assert_fails(run(endless), ErrorKind::Device, "past its timeout of 1ms");
}

#[test]
fn a_launch_that_the_host_cannot_make_is_refused() {
    let refuses = |change: fn(&mut LaunchConfig), kind, words| {
        let mut config = at_once(1);
        change(&mut config);
        assert_fails(Host::new().launch(&config, |_| Ok(())).map(drop), kind, words);
    };
    refuses(|it| it.blocks = 0, ErrorKind::InvalidArgument, "at least one block");
    refuses(|it| it.blocks = 257, ErrorKind::LimitExceeded, "257 threads");
    refuses(|it| it.engine = Some(EngineKind::Vector), ErrorKind::Unsupported, "`engine`");
    refuses(|it| it.timeout = Some(Duration::ZERO), ErrorKind::InvalidArgument, "cannot be zero");
    refuses(|it| it.timeout = Some(Duration::MAX), ErrorKind::LimitExceeded, "microseconds");
}

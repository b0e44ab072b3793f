use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use xlane_core::{Device, Priority};
use xlane_device::host::Host;
use xqueue_preempt::{
    Command, Deadline, Error, ErrorKind, Level, Sequence, Stream, Window, XQueue,
};

pub(crate) const LEVELS: [Level; 3] = [Level::One, Level::Two, Level::Three];

pub(crate) fn patiently() -> Deadline {
    Deadline::after(Duration::from_secs(60))
}

pub(crate) fn briefly() -> Deadline {
    Deadline::after(Duration::from_millis(20))
}

/// Long enough for what must not happen to happen, were it going to.
pub(crate) fn dawdle() {
    thread::sleep(Duration::from_millis(20));
}

#[track_caller]
pub(crate) fn eventually(mut condition: impl FnMut() -> bool) {
    let deadline = patiently();
    while !condition() {
        assert!(!deadline.has_passed(), "it never came about");
        thread::sleep(Duration::from_micros(200));
    }
}

pub(crate) fn host_stream() -> Arc<dyn Stream> {
    Host::new().create_stream(Priority::Bulk).unwrap()
}

pub(crate) fn fixed(threshold: u32, batch: u32) -> Window {
    Window::Fixed { threshold, batch }
}

pub(crate) fn queue_over(stream: Arc<dyn Stream>, level: Level, threshold: u32) -> XQueue {
    XQueue::builder().level(level).window(fixed(threshold, 1)).wrap(stream).unwrap()
}

pub(crate) fn submit(stream: &dyn Stream, command: Command) -> Sequence {
    stream.submit(command, patiently()).unwrap()
}

#[track_caller]
pub(crate) fn assert_error<T>(outcome: Result<T, impl Into<Error>>, kind: ErrorKind, text: &str) {
    let Err(error) = outcome.map_err(Into::into) else {
        panic!("no error, where {text:?} was due")
    };
    assert!(error.kind() == kind && error.to_string().contains(text), "{error:?}");
}

/// The marks of the commands that have run, in order.
#[derive(Clone, Default)]
pub(crate) struct Trace(Arc<Mutex<Vec<u64>>>);

impl Trace {
    pub(crate) fn mark(&self, mark: u64) -> Command {
        let trace = self.clone();
        Command::host_function(move || trace.push(mark))
    }

    pub(crate) fn push(&self, mark: u64) {
        self.0.lock().unwrap().push(mark);
    }

    pub(crate) fn marks(&self) -> Vec<u64> {
        self.0.lock().unwrap().clone()
    }
}

/// A command that runs, passing its yield point, until it is let go.
#[derive(Clone, Default)]
pub(crate) struct Spinner(Arc<(AtomicU64, AtomicU64, AtomicBool)>);

impl Spinner {
    pub(crate) fn command(&self) -> Command {
        let state = self.0.clone();
        Command::try_host_function(move |yield_point| {
            let (starts, laps, is_released) = &*state;
            starts.fetch_add(1, SeqCst);
            while !is_released.load(SeqCst) {
                yield_point.pass()?;
                laps.fetch_add(1, SeqCst);
                thread::sleep(Duration::from_micros(50));
            }
            Ok(())
        })
    }

    /// Submits one, and returns once it is running.
    pub(crate) fn start(stream: &dyn Stream) -> (Self, Sequence) {
        let spinner = Self::default();
        let sequence = submit(stream, spinner.command());
        spinner.await_lap();
        (spinner, sequence)
    }

    pub(crate) fn starts(&self) -> u64 {
        self.0.0.load(SeqCst)
    }

    pub(crate) fn laps(&self) -> u64 {
        self.0.1.load(SeqCst)
    }

    #[track_caller]
    pub(crate) fn await_lap(&self) {
        let before = self.laps();
        eventually(|| self.laps() > before + 1);
    }

    /// Checks that it makes no lap but the one that it may be in.
    #[track_caller]
    pub(crate) fn assert_paused(&self) {
        let before = self.laps();
        dawdle();
        assert!(self.laps() <= before + 1);
    }

    pub(crate) fn release(&self) {
        self.0.2.store(true, SeqCst);
    }
}

//! The work: kernels that keep one execution unit busy, and the loops that submit them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use xlane_core::{Command, Deadline, Sequence, Stream, YieldPoint};
use xlane_device::accelerator::LaunchConfig;
use xlane_device::host::Host;

use crate::stats::timed;

pub(super) const KERNEL: Duration = Duration::from_micros(100);
const URGENT_KERNELS: u32 = 10;
const BULK_KERNELS: u32 = 100;
/// A kernel that has been off its core for longer than this was not working meanwhile.
const LONGEST_STEP: Duration = Duration::from_micros(5);

fn patiently() -> Deadline {
    Deadline::after(Duration::from_secs(60))
}

/// Submits kernels to a stream, and checks that each runs once and in its turn.
pub(super) struct Submitter {
    stream: Arc<dyn Stream>,
    submitted: u64,
    /// How many have run to their end. One that finds it otherwise than it expects spoils it.
    pub(super) finished: Arc<AtomicU64>,
}

impl Submitter {
    pub(super) fn new(stream: Arc<dyn Stream>) -> Self {
        Self { stream, submitted: 0, finished: Arc::default() }
    }

    pub(super) fn is_verified(&self) -> bool {
        self.finished.load(Relaxed) == self.submitted
    }

    /// Submits `count` kernels that each work for `length`, and waits for them.
    fn run(&mut self, count: u32, length: Duration) -> Result<()> {
        let (deadline, mut last) = (patiently(), Sequence(0));
        for _ in 0..count {
            let (finished, turn) = (self.finished.clone(), self.submitted);
            let kernel = Host::new().launch(&LaunchConfig::new(1), move |block| {
                work(length, block)?;
                finished.store(
                    if finished.load(Relaxed) == turn { turn + 1 } else { u64::MAX },
                    Relaxed,
                );
                Ok(())
            })?;
            last = self.stream.submit(kernel, deadline)?;
            self.submitted += 1;
        }
        Ok(self.stream.wait(last, deadline)?)
    }

    /// The foreground: sleeps for 2 to 6 ms, submits 10 kernels and waits. Gives each wait.
    pub(super) fn urgent(&mut self, requests: u32) -> Result<Vec<Duration>> {
        let request = |index: u32| {
            // Steps of the golden ratio spread evenly, and keep in time with no period.
            thread::sleep(Duration::from_secs_f64(
                2e-3 + 4e-3 * (f64::from(index) * 0.618_034).fract(),
            ));
            Ok(timed(|| self.run(URGENT_KERNELS, KERNEL))?.1)
        };
        (0..requests).map(request).collect()
    }

    /// The background: submits 100 kernels and waits, until told to `stop`.
    fn bulk(&mut self, length: Duration, stop: &AtomicBool) -> Result<()> {
        while !stop.load(Relaxed) {
            self.run(BULK_KERNELS, length)?;
        }
        Ok(())
    }

    /// Runs the background beside `meanwhile`, and gives its kernels a second over that time.
    pub(super) fn beside<T>(
        &mut self,
        length: Duration,
        meanwhile: impl FnOnce() -> Result<T>,
    ) -> Result<(T, f64)> {
        let (stop, finished) = (AtomicBool::new(false), self.finished.clone());
        thread::scope(|scope| {
            let background = scope.spawn(|| self.bulk(length, &stop));
            // Long enough for an adaptive window to settle.
            thread::sleep(Duration::from_millis(20));
            let before = finished.load(Relaxed);
            let outcome = timed(meanwhile);
            let kernels = finished.load(Relaxed).wrapping_sub(before);
            stop.store(true, Relaxed);
            background.join().expect("the background does not panic")?;
            outcome.map(|(value, time)| (value, kernels as f64 / time.as_secs_f64()))
        })
    }

    /// The background's kernels a second with the unit to itself, over about `time`.
    pub(super) fn throughput(&mut self, length: Duration, time: Duration) -> Result<f64> {
        // Long kernels are counted in a short loop, which only shows the queue's cost the more.
        let count = BULK_KERNELS.min((time.div_duration_f64(length) as u32).max(1));
        self.run(
            count.min((Duration::from_millis(10).div_duration_f64(length) as u32).max(1)),
            length,
        )?;
        let (start, mut kernels) = (Instant::now(), 0);
        while start.elapsed() < time {
            self.run(count, length)?;
            kernels += count;
        }
        Ok(f64::from(kernels) / start.elapsed().as_secs_f64())
    }
}

/// Keeps the core busy for `length` of its own time.
fn work(length: Duration, yield_point: &dyn YieldPoint) -> xlane_core::Result<()> {
    let (mut worked, mut before) = (Duration::ZERO, Instant::now());
    while worked < length {
        yield_point.pass()?;
        let now = Instant::now();
        worked += (now - before).min(LONGEST_STEP);
        before = now;
    }
    Ok(())
}

/// Host functions that do nothing, a second; and whether the stream counts them all as completed.
pub(super) fn empty_commands(stream: &dyn Stream, count: u32) -> Result<(f64, bool)> {
    let deadline = patiently();
    let (last, time) = timed(|| {
        let mut last = Sequence(0);
        for _ in 0..count {
            last = stream.submit(Command::host_function(|| ()), deadline)?;
        }
        Ok(stream.wait(last, deadline).map(|()| last)?)
    })?;
    Ok((
        f64::from(count) / time.as_secs_f64(),
        stream.completed() == last && last.0 == u64::from(count),
    ))
}

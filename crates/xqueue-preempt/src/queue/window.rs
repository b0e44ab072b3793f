//! How many commands may be in flight.

use std::time::{Duration, Instant};

use xlane_core::{Error, ErrorKind, Result, limits};

/// The most that an adaptive window grows to, which leaves a host stream room to spare.
const WIDEST: usize = limits::STREAM_DEPTH.max() as usize / 2;
/// Beside a command this long, the device's wait for the next one is too short to matter.
const LONG_COMMAND: Duration = Duration::from_millis(4);

/// From level 2 up, what can be held back adds nothing to the delay, so this much more is launched.
const HELD_BACK_FACTOR: usize = 8;
const TINY_COMMAND: Duration = Duration::from_micros(2);
/// So many commands in a row show how long the next will take.
const STEADY_AFTER: usize = 12;
/// A timer fires about this late.
const TIMER_LAG: Duration = Duration::from_micros(50);
/// Beside commands that take longer, the cost of waking the worker is too small to be worth a guess.
const SHORT_COMMAND: Duration = Duration::from_micros(500);

/// How many commands a queue keeps in flight. More keep the device busier, and at level 1 they are
/// also what urgent work has to wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Window {
    /// As many as take `delay` to run, going by how long the last ones took; but two at least,
    /// unless each takes over 4 ms. From level 2 up, eight times as many of those that can be held
    /// back. The default, with 300 microseconds.
    Adaptive {
        /// How long the queue may keep the device after it is suspended.
        delay: Duration,
    },
    /// A fixed number.
    Fixed {
        /// The most commands in flight.
        threshold: u32,
        /// How many complete between one look at the device and the next. At most `threshold`.
        batch: u32,
    },
}

impl Default for Window {
    fn default() -> Self {
        Self::Adaptive { delay: Duration::from_micros(300) }
    }
}

/// A window's present size.
#[derive(Debug)]
pub(crate) struct Sizer {
    pub(crate) threshold: usize,
    pub(crate) batch: usize,
    delay: Option<Duration>,
    /// Seconds for each command.
    estimate: Option<f64>,
    /// Since when the commands that are yet to be counted have had the device.
    since: Option<Instant>,
    /// How many have completed since the device was last idle or taken away.
    streak: usize,
}

impl Sizer {
    pub(crate) fn new(window: Window) -> Result<Self> {
        let (threshold, batch, delay) = match window {
            Window::Adaptive { delay } => (2, 1, Some(delay)),
            Window::Fixed { threshold, batch } if (1..=threshold).contains(&batch) => {
                limits::STREAM_DEPTH.check(threshold.into())?;
                (threshold as usize, batch as usize, None)
            }
            Window::Fixed { threshold, batch } => {
                let message =
                    format_args!("a batch of {batch} is not from 1 to the threshold, {threshold}");
                return Err(Error::new(ErrorKind::InvalidArgument, message));
            }
        };
        Ok(Self { threshold, batch, delay, estimate: None, since: None, streak: 0 })
    }

    /// The most commands in flight, if the next `can_be_held` back.
    pub(crate) fn limit(&self, can_be_held: bool) -> usize {
        match self.delay {
            Some(_) if can_be_held => (self.threshold * HELD_BACK_FACTOR).min(WIDEST),
            _ => self.threshold,
        }
    }

    /// How long to sleep to find about half of `in_flight` done, if that is better than waiting on
    /// the stream, whose thread would lose some microseconds in waking the waiter.
    pub(crate) fn pause(&self, in_flight: usize, has_backlog: bool) -> Option<Duration> {
        let (delay, estimate) = (self.delay?, Duration::from_secs_f64(self.estimate?));
        // A wrong guess leaves the device idle, which a short, urgent burst would feel.
        if estimate >= SHORT_COMMAND || self.streak.max(in_flight) < STEADY_AFTER {
            return None;
        }
        let half = estimate * in_flight.saturating_sub(1) as u32 / 2;
        let left =
            half.min(delay).min(SHORT_COMMAND).checked_sub(self.since?.elapsed() + TIMER_LAG);
        // Submitters that launch tiny commands themselves are only slowed by a worker that watches.
        left.or((estimate < TINY_COMMAND && !has_backlog).then_some(estimate))
    }

    /// Commands are about to run. If none were, this starts the clock.
    pub(crate) fn start(&mut self) {
        if self.since.is_none() && self.delay.is_some() {
            self.since = Some(Instant::now());
        }
    }

    /// The time from here on says nothing about how long a command takes.
    pub(crate) fn stop(&mut self) {
        (self.since, self.streak) = (None, 0);
    }

    pub(crate) fn count(&mut self, completed: usize) {
        if let Some(since) = self.since.filter(|_| completed > 0) {
            self.streak += completed;
            let now = *self.since.insert(Instant::now());
            self.learn((now - since).as_secs_f64() / completed as f64);
        }
    }

    fn learn(&mut self, sample: f64) {
        let (Some(delay), before) = (self.delay, self.estimate.unwrap_or(sample)) else { return };
        // A window that is too wide breaks a promise, and one too narrow only costs some speed.
        let weight = if sample > before { 0.5 } else { 0.25 };
        let estimate = *self.estimate.insert(before + (sample - before) * weight);
        let least = if estimate > LONG_COMMAND.as_secs_f64() { 1 } else { 2 };
        self.threshold = ((delay.as_secs_f64() / estimate).round() as usize).clamp(least, WIDEST);
        self.batch = self.threshold.div_ceil(2).min(self.threshold - 1).max(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(sizer: &mut Sizer, micros: f64, samples: u32) -> (usize, usize) {
        (0..samples).for_each(|_| sizer.learn(micros / 1e6));
        (sizer.threshold, sizer.batch)
    }

    #[test]
    fn the_window_holds_the_delays_worth_and_narrows_at_once() {
        let sizer = &mut Sizer::new(Window::default()).unwrap();
        assert_eq!(after(sizer, 100.0, 1), (3, 2));
        assert_eq!(after(sizer, 10.0, 30), (30, 15));
        assert_eq!(after(sizer, 0.0, 60), (2048, 1024));
        assert_eq!(after(sizer, 100.0, 1), (6, 3));
        assert_eq!(after(sizer, 1000.0, 5), (2, 1));
        assert_eq!(after(sizer, 5000.0, 5), (1, 1));
    }

    #[test]
    fn a_fixed_window_stays_and_is_checked() {
        let fixed = |threshold, batch| Sizer::new(Window::Fixed { threshold, batch });
        assert_eq!(after(&mut fixed(16, 8).unwrap(), 1e6, 9), (16, 8));
        assert!(fixed(4, 5).is_err() && fixed(4, 0).is_err() && fixed(4097, 1).is_err());
    }
}

//! What is compared, and one round of each.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use xlane_core::Stream;
use xlane_device::host::Unit;
use xqueue_preempt::{Builtin, Hints, Level, Scheduler, Window, XQueue};

use super::workload::{KERNEL, Submitter, empty_commands};
use crate::stats::micros;

/// How the two loops reach the unit.
#[derive(Clone, Copy)]
enum Route {
    /// Straight to a stream each.
    Native,
    /// Through a queue each, under highest priority first.
    Queues(Level, Option<Window>),
}

#[derive(Clone, Copy)]
enum Kind {
    /// The foreground's latency, beside a background with kernels of this length, if there is one.
    Latency(Option<Duration>),
    /// Only what the queue costs the background.
    Overhead(Duration),
    Empty,
    Share,
}

pub(super) struct Case {
    pub(super) name: &'static str,
    route: Route,
    kind: Kind,
}

const fn case(name: &'static str, route: Route, kind: Kind) -> Case {
    Case { name, route, kind }
}

const CONTENDED: Kind = Kind::Latency(Some(KERNEL));
const FIXED: Window = Window::Fixed { threshold: 16, batch: 8 };
const LEVEL_1: Route = Route::Queues(Level::One, None);
const LEVEL_3: Route = Route::Queues(Level::Three, None);

/// The first is what latencies are measured against.
pub(super) const CASES: [Case; 10] = [
    case("alone", Route::Native, Kind::Latency(None)),
    case("native", Route::Native, CONTENDED),
    case("fixed-16-8", Route::Queues(Level::One, Some(FIXED)), CONTENDED),
    case("level1", LEVEL_1, CONTENDED),
    case("level2", Route::Queues(Level::Two, None), CONTENDED),
    case("level3", LEVEL_3, CONTENDED),
    case("level3-5ms", LEVEL_3, Kind::Latency(Some(Duration::from_millis(5)))),
    case("kernels-10us", LEVEL_1, Kind::Overhead(Duration::from_micros(10))),
    case("empty", LEVEL_1, Kind::Empty),
    case("share-75", LEVEL_1, Kind::Share),
];

/// One round's figures for one case.
#[derive(Default)]
pub(super) struct Round {
    pub(super) latencies_us: Vec<f64>,
    pub(super) background_per_s: Option<f64>,
    pub(super) overhead_percent: Option<f64>,
    pub(super) commands_per_s: Option<f64>,
    pub(super) share_percent: Option<f64>,
    pub(super) is_verified: bool,
}

impl Case {
    /// Every part lasts in proportion to `requests`, the number of the foreground's.
    pub(super) fn run(&self, requests: u32) -> Result<Round> {
        let (unit, time) = (Unit::new(), requests * Duration::from_millis(4));
        let policy =
            if matches!(self.kind, Kind::Share) { "shares".parse()? } else { Builtin::default() };
        let scheduler = Scheduler::new(policy)?;
        let stream = |hints| self.route.stream(&unit, &scheduler, hints);
        let mut first = Submitter::new(stream(Hints::new().priority(1).share(75))?);
        let mut second = Submitter::new(stream(Hints::new().share(25))?);

        let mut round = Round { is_verified: true, ..Round::default() };
        match self.kind {
            Kind::Latency(None) => {
                round.latencies_us = first.urgent(requests)?.into_iter().map(micros).collect()
            }
            Kind::Latency(Some(length)) => {
                let (latencies, rate) = second.beside(length, || first.urgent(requests))?;
                round.latencies_us = latencies.into_iter().map(micros).collect();
                round.background_per_s = Some(rate);
                round.overhead_percent = self.overhead(&unit, &mut second, length, time)?;
            }
            Kind::Overhead(length) => {
                round.overhead_percent = self.overhead(&unit, &mut second, length, time)?
            }
            Kind::Empty => {
                let (rate, is_verified) =
                    empty_commands(&*stream(Hints::new())?, requests * 10_000)?;
                (round.commands_per_s, round.is_verified) = (Some(rate), is_verified);
            }
            Kind::Share => {
                let ours = first.finished.clone();
                let theirs = second.finished.clone();
                let counts = || [&ours, &theirs].map(|finished| finished.load(Relaxed) as f64);
                let watch = || {
                    let before = counts();
                    thread::sleep(5 * time);
                    Ok([0, 1].map(|queue| counts()[queue] - before[queue]))
                };
                let (([more, less], _), _) =
                    second.beside(KERNEL, || first.beside(KERNEL, watch))?;
                round.share_percent = Some(100.0 * more / (more + less));
            }
        }
        round.is_verified &= first.is_verified() && second.is_verified();
        Ok(round)
    }

    /// How much less the background gets done through `queued` than through a bare stream. The two
    /// take short turns, so that a drift in the machine's speed falls on both.
    fn overhead(
        &self,
        unit: &Unit,
        queued: &mut Submitter,
        length: Duration,
        time: Duration,
    ) -> Result<Option<f64>> {
        const TURNS: u32 = 5;
        if matches!(self.route, Route::Native) {
            return Ok(None);
        }
        let (mut bare, mut rates) = (Submitter::new(unit.create_stream()?), [0.0; 2]);
        for _ in 0..TURNS {
            rates[0] += bare.throughput(length, time / TURNS)?;
            rates[1] += queued.throughput(length, time / TURNS)?;
        }
        Ok(Some(100.0 * (1.0 - rates[1] / rates[0])))
    }
}

impl Route {
    fn stream(self, unit: &Unit, scheduler: &Scheduler, hints: Hints) -> Result<Arc<dyn Stream>> {
        let Self::Queues(level, window) = self else { return Ok(unit.create_stream()?) };
        let queue = XQueue::builder().level(level).window(window.unwrap_or_default());
        Ok(Arc::new(queue.scheduler(scheduler).hints(hints).wrap(unit.create_stream()?)?))
    }
}

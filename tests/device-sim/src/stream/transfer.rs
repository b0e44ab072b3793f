//! Copies, at the set rate.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Turn;
use crate::control::settings;
use crate::memory::Span;
use crate::{Device, Result};

/// The most that is copied without a look at the clock and at the stream.
const MAX_CHUNK: usize = 1 << 20;
const MIN_CHUNK: usize = 1 << 10;

/// How much time an engine may make up after a late wake-up, so that those do not lower its rate.
const CATCH_UP: Duration = Duration::from_millis(20);

/// Where the bytes go to and come from. Each such pair has one engine, which its streams share.
type Engine = (Option<Device>, Option<Device>);

/// When each engine will have finished what it has been given.
static BUSY_UNTIL: Mutex<BTreeMap<Engine, Instant>> = Mutex::new(BTreeMap::new());

/// One contiguous copy, between spans of the same size.
#[derive(Debug)]
#[expect(missing_docs)]
pub struct Piece {
    pub to: Span,
    pub from: Span,
}

/// Pieces that are copied as one task, in the order given.
#[derive(Debug, Default)]
pub struct Transfer(pub Vec<Piece>);

impl Transfer {
    /// Copies on the caller's thread, whatever the streams are doing.
    pub fn run_now(&self) -> Result {
        self.run(Instant::now(), |due| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            Ok(())
        })
    }

    pub(crate) fn run_in(&self, turn: &Turn<'_>) -> Result {
        self.run(turn.submitted, |due| turn.sleep_until(due))
    }

    fn run(&self, submitted: Instant, sleep_until: impl Fn(Instant) -> Result) -> Result {
        let Some(first) = self.0.first() else { return Ok(()) };
        let engine = (first.to.device(), first.from.device());
        let mut left: usize = self.0.iter().map(|piece| piece.to.size()).sum();
        let mut paid_for = 0;
        for Piece { to, from } in &self.0 {
            let mut done = 0;
            while done < to.size() {
                if paid_for == 0 {
                    let due;
                    (paid_for, due) = book(engine, left, submitted);
                    sleep_until(due)?;
                }
                let len = paid_for.min(to.size() - done);
                to.copy_from(from, done, len);
                (done, paid_for, left) = (done + len, paid_for - len, left - len);
            }
        }
        Ok(())
    }
}

/// Books `engine` for about a millisecond's worth of `wanted` bytes. Gives how many that is, and
/// when they arrive.
fn book(engine: Engine, wanted: usize, submitted: Instant) -> (usize, Instant) {
    let (now, rate) = (Instant::now(), settings().copy_rate);
    if rate == 0 {
        return (wanted.min(MAX_CHUNK), now);
    }
    let len = wanted.min((rate as usize / 1000).clamp(MIN_CHUNK, MAX_CHUNK));
    let earliest = submitted.max(now - CATCH_UP);
    let mut engines = BUSY_UNTIL.lock();
    let busy_until = engines.entry(engine).or_insert(earliest);
    *busy_until = earliest.max(*busy_until) + Duration::from_secs_f64(len as f64 / rate as f64);
    (len, *busy_until)
}

//! What a round is to do, as the seed decides it.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use fastrand::Rng;

use super::crowd::{CIRCLES, RECYCLERS, VISITORS, Who, circle_of};
use crate::support::*;

/// A region is cut into slots, and a transfer has one to itself at each end.
pub(super) const SLOT: u64 = MIB;
const SOURCES: Range<u64> = 0..4;
/// More than a round needs, so that a slot lies still for a while after its transfer.
pub(super) const DESTINATIONS: Range<u64> = 4..10;

/// One transfer. Its *asker* makes it, through a door of the *owner's*.
#[derive(Debug)]
pub(super) struct Move {
    pub(super) number: u64,
    pub(super) op: Op,
    pub(super) door: Door,
    pub(super) source: End,
    pub(super) destination: End,
    pub(super) pattern: Pattern,
    /// How many pieces there are, how long, and how far apart.
    pub(super) shape: (u64, u64, u64),
    /// All but the last piece go so many times, to be in flight for longer.
    pub(super) laps: usize,
    pub(super) priority: Priority,
    pub(super) mishap: Mishap,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct End {
    pub(super) who: Who,
    /// Where its slot starts.
    pub(super) start: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Door {
    /// Only for reads, since it cannot be shut on a write that is unconfirmed.
    Region,
    View,
    Grant,
    Lease,
}

/// What is done to one transfer. It may be done too late to matter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mishap {
    None,
    Cancel,
    Timeout(Duration),
    /// The owner shuts its door, and reuses the memory.
    Revoke,
    /// The lease is this short.
    Expire(Duration),
    /// The asker releases the lease, and then asks for it all the same.
    Release,
}

/// What befalls a round once its transfers have started.
#[derive(Clone, Copy, Debug)]
pub(super) enum Accident {
    Kill(Who),
    Freeze(Who),
    Cut(Who, Who),
    /// Its cache and its region are closed, and made again.
    Recycle(Who),
}

pub(super) fn round(rng: &mut Rng) -> (Vec<Move>, Option<Accident>) {
    let visitor = rng.usize(VISITORS);
    let host = *rng.choice(&circle_of(visitor)[..circle_of(visitor).len() - 1]).unwrap();
    let accident = match rng.u32(..20) {
        0 => Some(Accident::Kill(visitor)),
        1 => Some(Accident::Cut(visitor, host)),
        2 => Some(Accident::Cut(host, visitor)),
        3 => Some(Accident::Recycle(rng.usize(RECYCLERS))),
        4..8 => Some(Accident::Freeze(rng.usize(..VISITORS.end))),
        _ => None,
    };
    let mut destinations = Vec::from_iter(DESTINATIONS);
    rng.shuffle(&mut destinations);
    let slots = SOURCES.zip(destinations).take(rng.usize(1..=SOURCES.count()));
    let mut moves = Vec::from_iter(slots.map(|slots| Move::random(rng, slots, accident.is_some())));
    // Only the last to start is likely to be under way when a link is struck.
    if let (Some(Accident::Kill(_) | Accident::Cut(..)), [.., last]) = (accident, &mut moves[..]) {
        let ends = if rng.bool() { (visitor, host) } else { (host, visitor) };
        (last.source.who, last.destination.who) = ends;
    }
    (moves, accident)
}

impl Accident {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Kill(_) => "accident: kill and restart",
            Self::Freeze(_) => "accident: freeze",
            Self::Cut(..) => "accident: hang-up",
            Self::Recycle(_) => "accident: region closed",
        }
    }
}

impl End {
    pub(super) fn slot(self) -> Range<u64> {
        self.start..self.start + SLOT
    }
}

impl Move {
    /// Two blocks, to which nothing happens.
    pub(super) fn plain(op: Op, door: Door, from: Who, to: Who) -> Self {
        static MOVES: AtomicU64 = AtomicU64::new(0);
        Self {
            number: MOVES.fetch_add(1, Ordering::Relaxed),
            op,
            door,
            source: End { who: from, start: SOURCES.start * SLOT },
            destination: End { who: to, start: DESTINATIONS.start * SLOT },
            pattern: Sent,
            shape: (2, CACHE_BLOCK, CACHE_BLOCK),
            laps: 1,
            priority: Priority::Bulk,
            mishap: Mishap::None,
        }
    }

    fn random(rng: &mut Rng, (from, to): (u64, u64), is_doomed: bool) -> Self {
        let mut circle = CIRCLES[usize::from(rng.u32(..6) == 0)].to_vec();
        rng.shuffle(&mut circle);
        let door = rng.choice([Door::Region, Door::View, Door::Grant, Door::Lease, Door::Lease]);
        let door = door.unwrap();
        let op = if door == Door::Region || rng.bool() { Op::Read } else { Op::Write };

        let moment = Duration::from_micros(skewed(rng, 4096));
        let mishap = match (rng.u32(..10), door) {
            (0, _) => Mishap::Cancel,
            (1, _) => Mishap::Timeout(moment),
            (2, Door::View | Door::Grant | Door::Lease) => Mishap::Revoke,
            (3, Door::Lease) => Mishap::Expire(moment),
            (4, Door::Lease) => Mishap::Release,
            _ => Mishap::None,
        };
        let shape = if door == Door::Lease {
            (rng.u64(1..=SLOT / CACHE_BLOCK), CACHE_BLOCK, CACHE_BLOCK)
        } else {
            let stride = rng.choice([256, 8 * KIB, 64 * KIB, SLOT]).unwrap();
            (skewed(rng, SLOT / stride), rng.u64(1..=stride), stride)
        };
        let is_long = is_doomed || mishap != Mishap::None;
        Self {
            source: End { who: circle[0], start: from * SLOT },
            destination: End { who: circle[1], start: to * SLOT },
            pattern: if rng.bool() { Sent } else { Later },
            shape,
            laps: if is_long { rng.usize(1..=32) } else { 1 },
            priority: if rng.u32(..4) == 0 { Priority::Urgent } else { Priority::Bulk },
            mishap,
            ..Self::plain(op, door, 0, 0)
        }
    }

    pub(super) fn end(&self, side: Side) -> End {
        if side == Side::Source { self.source } else { self.destination }
    }

    pub(super) fn asker(&self) -> Side {
        Side::making(self.op)
    }

    /// Its pieces, between slots that start at `from` and `to`.
    pub(super) fn runs(&self, from: u64, to: u64) -> Vec<Run> {
        let (count, len, stride) = self.shape;
        let shifted = |run: Run| Run { from: from + run.from, to: to + run.to, ..run };
        layout::scattered(count, len, stride).into_iter().map(shifted).collect()
    }

    /// The same pieces, as one end's blocks of a cache.
    pub(super) fn blocks(&self, side: Side) -> Vec<u32> {
        let offset = |run: Run| if side == Side::Source { run.from } else { run.to };
        let runs = self.runs(self.source.start, self.destination.start);
        runs.into_iter().map(|run| (offset(run) / CACHE_BLOCK) as u32).collect()
    }
}

/// From 1 to `most`, a power of two, with every order of magnitude about as likely.
fn skewed(rng: &mut Rng, most: u64) -> u64 {
    let bound = 1 << rng.u32(..=most.ilog2());
    rng.u64(bound / 2 + 1..=bound)
}

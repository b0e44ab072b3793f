//! Sharing a core with threads that the scheduler would otherwise keep waiting.
//!
//! A thread that spins or copies can hold its core for a whole tick, some milliseconds, while the
//! thread that has an urgent request, or the very answer it is spinning for, waits behind it. So
//! it offers the core now and then, and learns from the turns that it loses who else is there.

use std::cell::Cell;
use std::time::{Duration, Instant};

use xlane_device::host::{move_to_free_core, turns_lost};

/// How long a thread keeps polling after its last activity, before it sleeps.
pub(crate) const SPIN: Duration = Duration::from_micros(50);
/// How often a thread that seems to have a core to itself offers it.
pub(super) const OFFER_EVERY: Duration = Duration::from_micros(5);
/// An offer that takes less than this found no taker.
const DECLINED: Duration = Duration::from_nanos(1500);
/// One that takes more than this went to a thread that does not return the favour.
const KEPT: Duration = Duration::from_millis(1);
/// After that, offers stop for this many times as long, which bounds what they can cost.
const GRUDGE: u32 = 20;
/// How many offers in a row must be taken before it is worth finding another core.
const CROWDED: u32 = 3;
const MOVE_EVERY: Duration = Duration::from_millis(1);

thread_local! {
    static TAKEN_IN_A_ROW: Cell<u32> = const { Cell::new(0) };
    /// Whether another thread has just kept this one from its core for [`KEPT`] or more.
    static WAS_KEPT_WAITING: Cell<bool> = const { Cell::new(false) };
    static TURNS_LOST: Cell<u64> = const { Cell::new(0) };
    static NO_OFFER_BEFORE: Cell<Option<Instant>> = const { Cell::new(None) };
    static NO_MOVE_BEFORE: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Paces one thread's polling loop.
pub(crate) struct Pacer {
    offered: Instant,
}

impl Pacer {
    pub(crate) fn new(now: Instant) -> Self {
        Self { offered: now }
    }

    /// Call when a poll has found nothing to do. `false` means that sleeping is better than
    /// polling on, because the core is wanted and offering it is too costly.
    #[must_use]
    pub(crate) fn idle(&mut self, now: Instant) -> bool {
        if TAKEN_IN_A_ROW.get() > 0 || now >= self.offered + OFFER_EVERY {
            return self.offer(now);
        }
        std::hint::spin_loop();
        true
    }

    /// Call after work that ran from `began` until `now`.
    pub(super) fn worked(&mut self, began: Instant, now: Instant) {
        self.offered = now;
        if now >= began + KEPT && has_lost_a_turn() {
            WAS_KEPT_WAITING.set(true);
        } else if now >= began + 2 * OFFER_EVERY {
            self.offer(now);
        }
    }

    fn offer(&mut self, now: Instant) -> bool {
        if NO_OFFER_BEFORE.get().is_some_and(|then| now < then) {
            return false;
        }
        std::thread::yield_now();
        self.offered = Instant::now();
        let away = self.offered - now;
        let taken = away >= DECLINED && has_lost_a_turn();
        let kept = taken && away >= KEPT;
        TAKEN_IN_A_ROW.set(if taken && !kept { TAKEN_IN_A_ROW.get().saturating_add(1) } else { 0 });
        if kept {
            WAS_KEPT_WAITING.set(true);
            NO_OFFER_BEFORE.set(Some(self.offered + away.min(10 * KEPT) * GRUDGE));
        }
        true
    }
}

/// Whether another thread has taken the core since this was last asked. Time alone cannot tell: with
/// cold caches, or on a virtual core, a thread that is alone also stays away for long.
fn has_lost_a_turn() -> bool {
    let count = turns_lost();
    TURNS_LOST.replace(count) != count
}

/// Moves this thread to another core if it shares its own while one is free. Threads that are busy,
/// or yield to each other, never sleep, so the scheduler can leave them together for a long time.
pub(super) fn leave_crowded_core() {
    // A thread that takes turns with this one is thinking the same, and only one should go.
    let takes_turns = || TAKEN_IN_A_ROW.get() >= CROWDED && fastrand::u8(..4) == 0;
    if !WAS_KEPT_WAITING.take() && !takes_turns() {
        return;
    }
    let now = Instant::now();
    if NO_MOVE_BEFORE.get().is_some_and(|then| now < then) {
        return;
    }
    NO_MOVE_BEFORE.set(Some(now + MOVE_EVERY));
    if move_to_free_core() {
        TAKEN_IN_A_ROW.set(0);
        NO_OFFER_BEFORE.set(None);
    }
}

//! An execution unit that host streams share, as an accelerator's streams share its cores.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use crossbeam::utils::CachePadded;
use parking_lot::{Condvar, Mutex, MutexGuard};
use xlane_core::{Result, Stream};

use super::stream::HostStream;

/// How long a stream polls for its turn before it sleeps. Waking it would leave the unit idle.
const SPIN: Duration = Duration::from_micros(400);
/// How soon a stream that waits for its turn notices an abort.
const ABORT_CHECK: Duration = Duration::from_millis(5);
const NOBODY: u64 = u64::MAX;

/// Makes host streams that run one command at a time between them, in the order of submission.
///
/// Other host streams run side by side, so there is nothing for one to take from another. A stream
/// leaves the unit to the others while it is parked, waits for an event or for its peers, or is still
/// waking up.
#[derive(Clone, Debug, Default)]
pub struct Unit(Arc<Turnstile>);

#[derive(Debug)]
struct Turnstile {
    /// Submitters write it for each command, and streams read the rest for each.
    tickets: CachePadded<AtomicU64>,
    /// The least ticket that waits, and whether a stream has the unit: copies, for polling, of
    /// what `line` decides.
    first: AtomicU64,
    is_taken: AtomicBool,
    line: Mutex<BTreeSet<u64>>,
    freed: Condvar,
}

/// One stream's claim on a unit. Only the stream's own thread takes turns, not those that help it.
#[derive(Debug)]
pub(super) struct Turn {
    turnstile: Arc<Turnstile>,
    thread: OnceLock<ThreadId>,
    /// Written for each command, and so kept from what submitters read.
    ticket: CachePadded<AtomicU64>,
    is_held: AtomicBool,
}

impl Default for Turnstile {
    fn default() -> Self {
        let (tickets, is_taken, line, freed) = Default::default();
        Self { tickets, first: AtomicU64::new(NOBODY), is_taken, line, freed }
    }
}

impl Unit {
    /// A unit with no stream yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Creates a stream that runs on this unit.
    pub fn create_stream(&self) -> Result<Arc<dyn Stream>> {
        let (thread, ticket, is_held) = Default::default();
        let turn = Turn { turnstile: self.0.clone(), thread, ticket, is_held };
        Ok(Arc::new(HostStream::start(Some(turn))?))
    }
}

impl Turn {
    pub(super) fn draw_ticket(&self) -> u64 {
        self.turnstile.tickets.fetch_add(1, Relaxed)
    }

    /// Moves on to the command with `ticket`, and says whether that can run with no new turn. If not,
    /// the caller must [`take`](Self::take) one.
    pub(super) fn keep_for(&self, ticket: u64) -> bool {
        self.thread.get_or_init(|| thread::current().id());
        self.ticket.store(ticket, Relaxed);
        let is_kept = self.is_held.load(Relaxed) && ticket < self.turnstile.first.load(Relaxed);
        if !is_kept {
            // In line before it lets go, so that no later command gets in between.
            drop(self.queue_up());
        }
        is_kept
    }

    fn queue_up(&self) -> MutexGuard<'_, BTreeSet<u64>> {
        let (mut line, ticket) = (self.turnstile.line.lock(), self.ticket.load(Relaxed));
        line.insert(ticket);
        self.turnstile.first.fetch_min(ticket, Relaxed);
        line
    }

    /// Waits for the unit, unless the stream `has_ended`.
    pub(super) fn take(&self, has_ended: impl Fn() -> bool) {
        if !self.is_own_thread() {
            return;
        }
        let Turnstile { first, is_taken, line, freed, .. } = &*self.turnstile;
        let ticket = self.ticket.load(Relaxed);
        let is_called = || !is_taken.load(Relaxed) && first.load(Relaxed) == ticket;
        let mut waiting = self.queue_up();
        if !is_called() {
            drop(waiting);
            let start = Instant::now();
            while !is_called() && start.elapsed() < SPIN {
                thread::yield_now();
            }
            waiting = line.lock();
        }
        while !is_called() && !has_ended() {
            freed.wait_for(&mut waiting, ABORT_CHECK);
        }
        if is_called() {
            is_taken.store(true, Relaxed);
            self.is_held.store(true, Relaxed);
        } else {
            freed.notify_all();
        }
        waiting.remove(&ticket);
        first.store(waiting.first().copied().unwrap_or(NOBODY), Relaxed);
    }

    pub(super) fn give_up(&self) {
        if self.is_own_thread() && self.is_held.swap(false, Relaxed) {
            let _line = self.turnstile.line.lock();
            self.turnstile.is_taken.store(false, Relaxed);
            self.turnstile.freed.notify_all();
        }
    }

    fn is_own_thread(&self) -> bool {
        self.thread.get() == Some(&thread::current().id())
    }
}

//! A caller driving a link's control pipe itself, so that what it waits for wakes no thread.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use super::Link;
use super::pipe::Pipe;
use crate::runtime::{Pacer, SPIN, TaskHandle};

/// How many reads one who leaves makes, before it wakes the control thread for the rest.
const LAST_READS: usize = 3;
/// While a caller polls, the control thread is woken only once this much has piled up.
const MUTED_BYTES: u32 = 128 << 10;
/// How long a caller polls a lane that has stalled: the time for the peer to drain a socket.
const LANE_SPIN: Duration = Duration::from_micros(200);
/// How long a caller drives a lane, before it leaves the rest to the mover.
const LONGEST_DRIVE: Duration = Duration::from_millis(5);

/// Whether a caller has the control socket to itself. The control thread then stays away, since
/// each frame that it took would keep it awake for the next.
#[derive(Default)]
pub(super) struct Muting {
    is_on: AtomicBool,
    has_deferred: AtomicBool,
}

impl Muting {
    /// Leaves the control thread's work to the attendant, if there is one, and says so.
    pub(super) fn defer(&self) -> bool {
        self.is_on.load(Relaxed) && {
            self.has_deferred.store(true, SeqCst);
            self.is_on.load(SeqCst)
        }
    }
}

/// A thread's promise to [poll](Self::poll) a link, from [`Peer::attend`](crate::Peer::attend).
///
/// Nobody else is woken for the link meanwhile, so drop this before waiting for anything.
#[must_use]
pub struct Attending<'a> {
    link: &'a Arc<Link>,
    pipe: Option<Arc<Pipe>>,
}

impl Link {
    pub(crate) fn attend(self: &Arc<Self>) -> Attending<'_> {
        let pipe = self.control.upgrade();
        if let Some(pipe) = &pipe {
            pipe.attend(true);
            if !self.muting.is_on.load(Relaxed) && pipe.mute(MUTED_BYTES) {
                self.muting.is_on.store(true, SeqCst);
            }
            self.reins.attend();
        }
        Attending { link: self, pipe }
    }
}

impl Attending<'_> {
    /// Handles what has arrived, on this thread, and says whether there was anything.
    pub fn poll(&self) -> bool {
        let (link, Some(pipe)) = (self.link, &self.pipe) else { return false };
        let is_due = link.muting.has_deferred.load(Relaxed) || pipe.may_have_input();
        let heard = is_due && !link.inbox.is_locked() && link.progress(pipe);
        link.reins.drive() || heard
    }

    /// Drives the link until `done`, or until it is time to sleep instead, or `patience` is over.
    pub(crate) fn poll_until(self, patience: Duration, done: impl Fn() -> bool) {
        let mut now = Instant::now();
        let (mut until, mut pacer) = (now + SPIN, Pacer::new(now));
        let latest = now + patience.min(LONGEST_DRIVE);
        while self.pipe.is_some() && !done() && now < until {
            let worked = self.poll();
            if !worked && !pacer.idle(now) {
                return;
            }
            now = Instant::now();
            if worked && self.link.reins.is_wanted() {
                until = latest.min(now + LANE_SPIN);
            }
        }
    }
}

impl Drop for Attending<'_> {
    fn drop(&mut self) {
        let (link, Some(pipe)) = (self.link, &self.pipe) else { return };
        pipe.attend(false);
        // Attendants are not counted: one that leaves may be about to sleep inside another's poll.
        let was_muted = link.muting.is_on.swap(false, SeqCst);
        if was_muted {
            pipe.unmute();
        }
        // A socket that is unmuted signals by itself for what it holds.
        let is_settled = was_muted
            && !link.muting.has_deferred.swap(false, SeqCst)
            && link.outbox.lock().is_empty();
        if !is_settled && (0..LAST_READS).all(|_| link.progress(pipe)) {
            link.control_task.kick();
        }
        if link.reins.leave() {
            link.lane_tasks.iter().for_each(TaskHandle::kick);
        }
    }
}

impl fmt::Debug for Attending<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Attending({})", self.link.peer.address)
    }
}

//! A caller driving a link's control pipe itself, so that what it waits for wakes no thread.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Instant;

use super::Link;
use super::pipe::Pipe;
use crate::runtime::{Pacer, SPIN};

/// How many reads one who leaves makes, before it wakes the control thread for the rest.
const LAST_READS: usize = 3;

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
            if !self.muted.load(Relaxed) && pipe.mute(true) {
                self.muted.store(true, SeqCst);
            }
        }
        Attending { link: self, pipe }
    }

    /// Whether a caller has the socket to itself. The control thread then stays away, since each
    /// frame that it took would keep it awake for the next.
    pub(super) fn is_muted(&self) -> bool {
        self.muted.load(SeqCst)
    }
}

impl Attending<'_> {
    /// Handles what has arrived, on this thread, and says whether there was anything.
    pub fn poll(&self) -> bool {
        let link = self.link;
        self.pipe.as_ref().is_some_and(|pipe| {
            pipe.may_have_input() && !link.inbox.is_locked() && link.progress(pipe)
        })
    }

    /// Drives the link until `done`, or until it is time to sleep instead.
    pub(crate) fn poll_until(self, done: impl Fn() -> bool) {
        let mut now = Instant::now();
        let (until, mut pacer) = (now + SPIN, Pacer::new(now));
        while self.pipe.is_some() && !done() && now < until {
            if !self.poll() && !pacer.idle(now) {
                return;
            }
            now = Instant::now();
        }
    }
}

impl Drop for Attending<'_> {
    fn drop(&mut self) {
        let Some(pipe) = &self.pipe else { return };
        pipe.attend(false);
        // Attendants are not counted: one that leaves may be about to sleep inside another's poll.
        if self.link.muted.swap(false, SeqCst) {
            pipe.mute(false);
        }
        if (0..LAST_READS).all(|_| self.link.progress(pipe)) {
            self.link.control_task.kick();
        }
    }
}

impl fmt::Debug for Attending<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Attending({})", self.link.peer.address)
    }
}

//! Flow control: a full queue slows its sender and drops nothing.
//!
//! The sender keeps the count, so the receiver never has to stop reading the control pipe.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rustc_hash::FxHashMap;
use xlane_core::limits::{self, Limit};
use xlane_core::{Deadline, Error, ErrorKind, Result};

use super::Link;
use crate::wire::{Frame, Queue};

/// What a message costs beyond its bytes, so that empty ones are bounded too.
const OVERHEAD: u64 = 64;
/// Credit goes back in lumps of this size.
const LUMP: u64 = limits::UNREAD_BYTES.max() / 16;

const _: () = assert!(LUMP + limits::MESSAGE_BYTES.max() + OVERHEAD <= limits::UNREAD_BYTES.max());

#[derive(Default)]
pub(super) struct Windows {
    used: Mutex<Used>,
    freed: Condvar,
    /// Credit for messages read here, not yet sent back.
    owed: Mutex<FxHashMap<Queue, u64>>,
}

#[derive(Default)]
struct Used {
    transfers: u64,
    queues: FxHashMap<Queue, u64>,
}

impl Used {
    /// The count for a queue at the peer or, with none, for pending transfers.
    fn of(&mut self, queue: Option<Queue>) -> &mut u64 {
        queue.map_or(&mut self.transfers, |queue| self.queues.entry(queue).or_default())
    }
}

/// Room in a window, given back when it is dropped.
pub(crate) struct Permit {
    link: Arc<Link>,
    queue: Option<Queue>,
    amount: u64,
}

impl Permit {
    /// The message is on its way, so it is now for the peer to give the room back.
    pub(crate) fn spend(mut self) {
        self.amount = 0;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if self.amount > 0 {
            self.link.free(self.queue, self.amount);
        }
    }
}

impl Link {
    /// Waits for room for `payload` in one of the peer's queues.
    pub(crate) fn reserve(
        self: &Arc<Self>,
        queue: Queue,
        payload: &[u8],
        deadline: Deadline,
    ) -> Result<Permit> {
        let len = payload.len() as u64;
        limits::MESSAGE_BYTES.check(len)?;
        self.take_room(Some(queue), len + OVERHEAD, limits::UNREAD_BYTES, deadline)
    }

    /// Waits for room for one more pending transfer.
    pub(crate) fn reserve_transfer(self: &Arc<Self>, deadline: Deadline) -> Result<Permit> {
        self.take_room(None, 1, limits::PENDING_TRANSFERS, deadline)
    }

    /// Whether a transfer with this `notification` would not have to wait for room.
    pub(crate) fn has_room(&self, notification: Option<&[u8]>, patience: Duration) -> bool {
        // One that is too long is refused at once.
        let len = notification.map(|payload| payload.len() as u64);
        let amount =
            len.filter(|&len| len <= limits::MESSAGE_BYTES.max()).map(|len| len + OVERHEAD);
        let full = |used: &mut Used| {
            let unread = amount.map_or(0, |amount| *used.of(Some(Queue::Notifications)) + amount);
            (unread > limits::UNREAD_BYTES.max()
                || used.transfers >= limits::PENDING_TRANSFERS.max())
                && self.check().is_ok()
        };
        let mut used = self.windows.used.lock();
        // Looking first spares a reading of the clock.
        !full(&mut used)
            || !self.windows.freed.wait_while_for(&mut used, full, patience).timed_out()
    }

    fn take_room(
        self: &Arc<Self>,
        queue: Option<Queue>,
        amount: u64,
        limit: Limit,
        deadline: Deadline,
    ) -> Result<Permit> {
        let mut used = self.windows.used.lock();
        let full = |used: &mut Used| *used.of(queue) + amount > limit.max() && self.check().is_ok();
        self.windows.freed.wait_while_until(&mut used, full, deadline.instant());
        self.check()?;
        limit.check(*used.of(queue) + amount).map_err(|full| {
            let message = format_args!("no room by the deadline, so nothing was sent: {full}");
            Error::new(ErrorKind::Timeout, message)
        })?;
        *used.of(queue) += amount;
        Ok(Permit { link: self.clone(), queue, amount })
    }

    pub(crate) fn pending_transfers(&self) -> u64 {
        self.windows.used.lock().transfers
    }

    /// A payload of `len` bytes from the peer has been read, or will never be delivered.
    pub(crate) fn repay(&self, queue: Queue, len: usize) {
        let mut owed = self.windows.owed.lock();
        let owed = owed.entry(queue).or_default();
        *owed += len as u64 + OVERHEAD;
        if *owed >= LUMP {
            self.send(&Frame::Credit { queue, bytes: std::mem::take(owed) });
        }
    }

    pub(super) fn credit(&self, queue: Queue, bytes: u64) {
        self.free(Some(queue), bytes);
    }

    /// Has those who wait for room notice that the link is down.
    pub(super) fn wake_senders(&self) {
        self.free(None, 0);
    }

    fn free(&self, queue: Option<Queue>, amount: u64) {
        let mut used = self.windows.used.lock();
        *used.of(queue) = used.of(queue).saturating_sub(amount);
        self.windows.freed.notify_all();
    }
}

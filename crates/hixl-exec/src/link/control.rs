//! Frames in and out of the control pipe.
//!
//! Any thread may drive it. A caller sends its own request and, while it spins for the answer,
//! also receives, so that a round trip to a busy peer wakes no thread at all.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use xlane_core::{Priority, Result};
use xlane_device::host::Stores;
use zerocopy::IntoBytes;

use super::Link;
use super::pipe::Pipe;
use crate::memory::Key;
use crate::plan::Plan;
use crate::runtime::Turns;
use crate::transfer::Job;
use crate::wakers;
use crate::wire::{FRAME_PIECES, Frame, Head, RequestId};

/// What each of a quiet link's two buffers may keep.
const RESTING_BYTES: usize = 4096;
/// How far the inbox grows just to take many frames in one read.
const READ_AHEAD_BYTES: usize = 128 << 10;

#[derive(Default)]
pub(super) struct Outbox {
    bytes: Vec<u8>,
    sent: usize,
    urgent_lists: VecDeque<List>,
    bulk_lists: VecDeque<List>,
    turns: Turns,
}

/// The rest of a long piece list. It is sent only when no other frame waits.
struct List {
    id: RequestId,
    /// Gone once the request has ended.
    plan: Weak<Plan>,
    next: usize,
}

impl Outbox {
    pub(super) fn is_empty(&self) -> bool {
        self.bytes.is_empty() && self.urgent_lists.is_empty() && self.bulk_lists.is_empty()
    }

    /// Sends what waits, and then one part of a list. Says whether anything went.
    fn flush(&mut self, pipe: &Pipe) -> bool {
        if self.is_empty() {
            return false;
        }
        if self.bytes.is_empty() {
            self.encode_list_part();
        }
        let before = self.sent;
        while self.sent < self.bytes.len() {
            // A pipe that is broken fails the next receive too, which ends the link.
            match pipe.send(&[self.bytes[self.sent..].into()]) {
                Ok(0) | Err(_) => break,
                Ok(count) => self.sent += count as usize,
            }
        }
        let went = self.sent > before;
        if self.sent > self.bytes.len() / 2 {
            self.bytes.drain(..std::mem::take(&mut self.sent));
        }
        went
    }

    fn encode_list_part(&mut self) {
        let take = |lists: &mut VecDeque<List>| loop {
            let list = lists.front_mut()?;
            match list.plan.upgrade().filter(|plan| list.next < plan.ranges().len()) {
                Some(plan) => {
                    list.next += FRAME_PIECES;
                    return Some((list.id, plan, list.next - FRAME_PIECES));
                }
                None => lists.pop_front(),
            };
        };
        let (urgent, bulk) = (&mut self.urgent_lists, &mut self.bulk_lists);
        if let Some((id, plan, from)) = self.turns.take(|| take(urgent), || take(bulk)) {
            Frame::More { id, ranges: list_part(&plan, from) }.encode(&mut self.bytes);
        }
    }
}

fn list_part(plan: &Plan, from: usize) -> &[u8] {
    let rest = &plan.ranges()[from..];
    rest[..rest.len().min(FRAME_PIECES)].as_bytes()
}

#[derive(Default)]
pub(super) struct Inbox {
    buffer: Vec<u8>,
    filled: usize,
}

impl Inbox {
    /// Handles what has come, up to the first frame that is worth staying awake for.
    fn pump(&mut self, pipe: &Pipe, link: &Arc<Link>) -> Result<bool> {
        loop {
            let room = Frame::needed(&self.buffer[..self.filled])?.max(RESTING_BYTES);
            self.buffer.resize(room.max(self.buffer.len()), 0);
            match pipe.receive(&[(&mut self.buffer[self.filled..]).into()], Stores::Cached)? {
                0 => return Ok(false),
                count => self.filled += count as usize,
            }
            link.life.hear();
            if self.filled == self.buffer.len() && self.filled < READ_AHEAD_BYTES {
                self.buffer.resize(4 * self.filled, 0);
            }

            let (mut rest, mut only_heartbeats) = (&self.buffer[..self.filled], true);
            while let Some((frame, after)) = rest.split_at_checked(Frame::needed(rest)?) {
                let frame = Frame::decode(frame)?;
                only_heartbeats &= matches!(frame, Frame::Heartbeat);
                link.dispatch(frame)?;
                rest = after;
            }
            let (left, worked) = (rest.len(), !only_heartbeats || !rest.is_empty());
            self.buffer.copy_within(self.filled - left..self.filled, 0);
            self.filled = left;
            if worked {
                return Ok(true);
            }
        }
    }
}

impl Link {
    /// Sends `frame` after those before it, without waiting. On a dead link it is dropped.
    pub(crate) fn send(&self, frame: &Frame<'_>) {
        self.send_with(|outbox| frame.encode(&mut outbox.bytes));
    }

    /// Sends the request that `frame` makes of its head, and then the rest of its piece list.
    pub(crate) fn send_request<'a>(
        &self,
        job: &'a Job,
        key: Key,
        frame: impl FnOnce(Head<'a>) -> Frame<'a>,
    ) {
        let Job { id, priority, ref plan, .. } = *job;
        let pieces = plan.ranges().len();
        let head = Head { id, priority, key, pieces: pieces as u32, ranges: list_part(plan, 0) };
        self.send_with(|outbox| {
            // Its abort may have gone already, and would not stop a request that came after.
            if job.has_ended() {
                return;
            }
            frame(head).encode(&mut outbox.bytes);
            if pieces > FRAME_PIECES {
                let bulk = priority == Priority::Bulk;
                let lists = if bulk { &mut outbox.bulk_lists } else { &mut outbox.urgent_lists };
                lists.push_back(List { id, plan: Arc::downgrade(plan), next: FRAME_PIECES });
            }
        });
    }

    fn send_with(&self, fill: impl FnOnce(&mut Outbox)) {
        let Some(pipe) = self.control.upgrade() else { return };
        let mut outbox = self.outbox.lock();
        fill(&mut outbox);
        outbox.flush(&pipe);
        // A full pipe signals by itself, but nothing else would prompt the rest of a list.
        if outbox.bytes.is_empty() && !outbox.is_empty() {
            self.control_task.kick();
        }
    }

    /// Sends and receives a little, and says whether there may be more to do.
    pub(super) fn progress(self: &Arc<Self>, pipe: &Pipe) -> bool {
        let sent = self.outbox.lock().flush(pipe);
        let received = wakers::holding_back(|| self.inbox.lock().pump(pipe, self));
        received.unwrap_or_else(|why| {
            self.abandon(why);
            false
        }) || sent
    }

    /// Gives back the memory that a burst made the buffers take.
    pub(super) fn trim_buffers(&self) {
        self.outbox.lock().bytes.shrink_to(RESTING_BYTES);
        if let Some(mut inbox) = self.inbox.try_lock().filter(|inbox| inbox.filled == 0) {
            inbox.buffer = Vec::new();
        }
    }
}

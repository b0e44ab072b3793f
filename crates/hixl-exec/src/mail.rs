//! Notifications and channel messages that have arrived and wait to be read.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use xlane_core::{Deadline, Result};

use crate::calls::Handler;
use crate::engine::Core;
use crate::link::Link;
use crate::stats::Event;
use crate::wire::{Frame, Queue};
use crate::{Peer, wakers};

/// A notification, or a message on a [`Channel`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Message {
    /// Who sent it. Links work both ways, so this can be answered, read from and written to.
    pub peer: Peer,
    /// What was sent.
    pub payload: Vec<u8>,
}

/// Messages with one tag, apart from notifications and from every other tag.
///
/// Those from one link arrive in order, and none is dropped while the link lasts.
#[derive(Clone)]
pub struct Channel {
    pub(crate) core: Arc<Core>,
    pub(crate) tag: u8,
}

impl Channel {
    /// Queues `payload` for `peer`, without waiting for it to arrive.
    ///
    /// If the peer has [too much unread](xlane_core::limits::UNREAD_BYTES) on this channel, this
    /// waits for room. After a timeout, nothing has been sent.
    pub fn send(&self, peer: &Peer, payload: &[u8], timeout: Duration) -> Result<()> {
        let link = &peer.link;
        let queue = Queue::Channel(self.tag);
        link.reserve(queue, payload, Deadline::after(timeout))?.spend();
        link.record(Event::MessageSent);
        link.send(&Frame::Message { tag: self.tag, payload });
        Ok(())
    }

    /// The next message from any peer, or `None` at the timeout or once the engine is closed.
    pub fn recv(&self, timeout: Duration) -> Option<Message> {
        self.core.mail.take(Queue::Channel(self.tag), 1, timeout).pop()
    }

    /// Like [`recv`](Self::recv), for one task that must not block. Only the latest waker is kept.
    pub fn poll_recv(&self, context: &mut Context<'_>) -> Poll<Option<Message>> {
        loop {
            if let Some(message) = self.recv(Duration::ZERO) {
                return Poll::Ready(Some(message));
            }
            let mut unread = self.core.mail.mailbox(Queue::Channel(self.tag)).state.lock();
            if unread.closed {
                return Poll::Ready(None);
            } else if unread.letters.is_empty() {
                let _earlier = unread.waker.replace(context.waker().clone());
                drop(unread);
                return Poll::Pending;
            }
        }
    }
}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Channel({})", self.tag)
    }
}

pub(crate) struct Mailroom {
    notifications: Mailbox,
    channels: Vec<Mailbox>,
}

#[derive(Default)]
struct Mailbox {
    state: Mutex<Unread>,
    arrived: Condvar,
}

#[derive(Default)]
struct Unread {
    letters: VecDeque<(Arc<Link>, Vec<u8>)>,
    waker: Option<Waker>,
    handler: Option<Handler>,
    closed: bool,
}

impl Mailroom {
    pub(crate) fn new() -> Self {
        let channels = (0..=u8::MAX).map(|_| Mailbox::default()).collect();
        Self { notifications: Mailbox::default(), channels }
    }

    fn mailbox(&self, queue: Queue) -> &Mailbox {
        match queue {
            Queue::Notifications => &self.notifications,
            Queue::Channel(tag) => &self.channels[usize::from(tag)],
        }
    }

    pub(crate) fn set_handler(&self, tag: u8, handler: Handler) {
        let mut unread = self.mailbox(Queue::Channel(tag)).state.lock();
        if !unread.closed {
            let _earlier = unread.handler.replace(handler);
            drop(unread);
        }
    }

    pub(crate) fn handler(&self, tag: u8) -> Option<Handler> {
        self.mailbox(Queue::Channel(tag)).state.lock().handler.clone()
    }

    pub(crate) fn deliver(&self, queue: Queue, from: &Arc<Link>, payload: Vec<u8>) {
        let notified = queue == Queue::Notifications;
        from.record(if notified { Event::Notified } else { Event::MessageReceived });
        let mailbox = self.mailbox(queue);
        let mut unread = mailbox.state.lock();
        if !unread.closed {
            unread.letters.push_back((from.clone(), payload));
            mailbox.arrived.notify_one();
        }
        let waker = unread.waker.take();
        drop(unread);
        waker.into_iter().for_each(wakers::wake);
    }

    /// Waits for the first message, and takes up to `most`.
    pub(crate) fn take(&self, queue: Queue, most: usize, timeout: Duration) -> Vec<Message> {
        let (mailbox, deadline) = (self.mailbox(queue), Deadline::after(timeout));
        let mut unread = mailbox.state.lock();
        let nothing = |unread: &mut Unread| unread.letters.is_empty() && !unread.closed;
        if !timeout.is_zero() {
            mailbox.arrived.wait_while_until(&mut unread, nothing, deadline.instant());
        }
        let count = unread.letters.len().min(most);
        let letters: Vec<_> = unread.letters.drain(..count).collect();
        drop(unread);

        let open = |(link, payload): (Arc<Link>, Vec<u8>)| {
            link.repay(queue, payload.len());
            Message { peer: Peer::on(link), payload }
        };
        letters.into_iter().map(open).collect()
    }

    pub(crate) fn close(&self) {
        for mailbox in self.channels.iter().chain([&self.notifications]) {
            let closed = Unread { closed: true, ..Unread::default() };
            let unread = std::mem::replace(&mut *mailbox.state.lock(), closed);
            mailbox.arrived.notify_all();
            unread.waker.into_iter().for_each(wakers::wake);
        }
    }
}

use std::sync::Arc;
use std::time::Duration;

use crossbeam::channel::Receiver;

use super::Cluster;
use crate::Event;

/// The queue of a cluster's [`Event`]s, in the order in which they happened. Clones share it.
#[derive(Clone, Debug)]
pub struct Events(Arc<Receiver<Event>>);

impl Events {
    /// The next event, or `None` at the timeout or once a closed cluster's last has been taken.
    pub fn recv(&self, timeout: Duration) -> Option<Event> {
        self.0.recv_timeout(timeout).ok()
    }

    /// The events that are waiting. This never blocks, so it suits a step of a serving loop.
    pub fn drain(&self) -> impl Iterator<Item = Event> + '_ {
        self.0.try_iter().take(self.0.len())
    }
}

impl Cluster {
    /// Its events from now on. They are kept only while an [`Events`] exists, and then must be
    /// [read](crate::limits::UNREAD_EVENTS).
    pub fn events(&self) -> Events {
        Events(self.driver.call(|_, waiters| waiters.events()))
    }
}

//! Lets tests look inside a machine, and damage it.

use super::timers::Timer;
use super::{LinkId, Machine};
use crate::RequestId;

impl<M: Clone> Machine<M> {
    /// What it still has, of all that should be gone once its work has ended.
    pub(crate) fn leftovers(&self) -> Vec<(&'static str, usize)> {
        let peers = || self.peers.values();
        let counts = [
            ("requests", self.requests.len()),
            ("requests of links", self.links.values().map(|link| link.requests.len()).sum()),
            ("requests of peers", peers().map(|peer| peer.open_requests).sum()),
            ("incoming pushes", peers().map(|peer| peer.inflow.count()).sum()),
            ("unlinks", peers().filter(|peer| peer.unlinking.is_some()).count()),
            ("handshakes", self.links.values().filter(|link| link.peer().is_none()).count()),
            ("questions", self.asks.len()),
            ("leases", self.leases.count()),
            ("held blocks", self.stores.held_blocks()),
            ("timers", self.next_deadline().iter().count()),
            ("actions", self.actions.len()),
        ];
        counts.into_iter().filter(|&(_, count)| count > 0).collect()
    }

    /// The id that a request would get if it came on `link` now, unless it would not be heard.
    pub(crate) fn next_request_on(&self, link: LinkId) -> Option<RequestId> {
        self.links.get(&link)?.peer().map(|_| RequestId(self.last_id + 1))
    }
}

/// Each of these leaves a machine as a mistake in its logic would.
impl<M: Clone> Machine<M> {
    pub(crate) fn detach_from_lease(&mut self, id: RequestId) {
        if let Some(open) = self.requests.get_mut(&id)
            && let (Some(lease), peer) = (open.lease.take(), open.about.peer)
        {
            self.leave_lease(lease, id, peer, None, true);
        }
    }

    pub(crate) fn forget_hold(&mut self, id: RequestId) {
        self.request(id).side.hold = None;
    }

    pub(crate) fn forget_requests_on(&mut self, link: LinkId) {
        let Some(link) = self.links.get_mut(&link) else { return };
        for id in std::mem::take(&mut link.requests).into_values() {
            self.timers.cancel(Timer::Request(id));
        }
    }

    pub(crate) fn forget_questions(&mut self) {
        for (call, _) in self.asks.drain() {
            self.timers.cancel(Timer::Ask(call));
        }
    }

    /// Takes in a message as if no failed push were still reading.
    pub(crate) fn receive_heedless_of_failures(&mut self, link: LinkId, bytes: &[u8]) {
        let Some(peer) = self.links.get(&link).and_then(|link| link.peer()) else {
            return self.received(link, bytes);
        };
        let failing = std::mem::take(&mut self.peer(peer).inflow.failing);
        self.received(link, bytes);
        self.peer(peer).inflow.failing += failing;
    }
}

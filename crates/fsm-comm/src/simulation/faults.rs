//! All that goes wrong, and all that users do to get in a transfer's way.

use std::time::Duration;

use super::memory::SHARDS;
use super::tally::Case;
use super::world::{Node, NodeId, World, id};
use crate::{Error, ErrorKind, Role};

type Strike = fn(&mut World, NodeId);

/// Each with how often it strikes, at most, in one run.
const FAULTS: [(u32, Strike); 13] = [
    (8, World::cut_a_connection),
    (4, World::freeze),
    (2, World::restart),
    (1, World::shut_down),
    (5, World::unlink),
    (3, World::force_unlink),
    (8, World::link_again),
    (3, World::dial_each_other),
    (3, World::switch_role),
    (40, World::cancel),
    (10, World::withdraw),
    (10, World::renew),
    (3, World::close_a_cache),
];

impl World {
    /// Each run leaves some kinds out, which lets the others go deeper.
    pub(super) fn plan_faults(&mut self, period: Duration) {
        for (most, strike) in FAULTS {
            let count = if self.one_in(3) { 0 } else { self.rng.u32(1..=most) };
            for _ in 0..count {
                let (node, wait) = (self.any_node(), period.mul_f32(self.rng.f32()));
                self.plan(node, wait, move |world| strike(world, node));
            }
        }
    }

    /// The process dies, and another takes its id and its address.
    pub(super) fn restart(&mut self, node: NodeId) {
        trace!(self, node, "restarts");
        self.tally.count(Case::Restart);
        self.cut_all_connections(node);
        let born = self.new_life(node);
        let dead = std::mem::replace(&mut self.nodes[node], born);
        self.revoke(dead.engine.lent.into_values().flatten());
        self.write_off(dead.books);
        if self.rng.bool() {
            self.link_again(node);
        }
    }

    /// It restarts once it has ended.
    fn shut_down(&mut self, node: NodeId) {
        trace!(self, node, "closes");
        self.tally.count(Case::Shutdown);
        self.machine(node).close();
    }

    fn freeze(&mut self, node: NodeId) {
        let length = self.up_to_millis(200);
        trace!(self, node, "freezes for {length:?}");
        self.tally.count(Case::Freeze);
        self.nodes[node].thaw = self.agenda.now() + length;
    }

    fn unlink(&mut self, node: NodeId) {
        let peer = self.other_than(node);
        if self.machine(node).link_info(id(peer)).is_ok_and(|link| link.open_requests > 0) {
            self.tally.count(Case::UnlinkWhileServing);
        }
        self.call(node, "unlink", peer, |node, timeout| node.machine.unlink(id(peer), timeout));
        self.link_soon(node, peer);
    }

    fn force_unlink(&mut self, node: NodeId) {
        let peer = self.other_than(node);
        trace!(self, node, "unlinks node {peer} by force");
        if self.machine(node).force_unlink(id(peer)).is_ok() {
            self.tally.count(Case::ForcedUnlink);
        }
        self.link_soon(node, peer);
    }

    /// From either end, and perhaps before the old link has gone.
    fn link_soon(&mut self, node: NodeId, peer: NodeId) {
        let (node, peer) = if self.rng.bool() { (node, peer) } else { (peer, node) };
        let wait = self.up_to_millis(20);
        self.plan(node, wait, move |world| world.link(node, peer));
    }

    fn link_again(&mut self, node: NodeId) {
        let peer = self.other_than(node);
        self.link(node, peer);
    }

    fn dial_each_other(&mut self, node: NodeId) {
        let peer = self.other_than(node);
        self.link(node, peer);
        self.plan(peer, Duration::ZERO, move |world| world.link(peer, node));
    }

    fn switch_role(&mut self, node: NodeId) {
        let role = if self.rng.bool() { Role::Prompt } else { Role::Decoder };
        let length = self.up_to_millis(100);
        trace!(self, node, "is a {role:?} for {length:?}");
        self.machine(node).set_role(role);
        self.later(node, length, move |world| world.machine(node).set_role(Role::Mix));
    }

    /// Its own request or a peer's.
    fn cancel(&mut self, node: NodeId) {
        if let Some(&request) = self.rng.choice(self.nodes[node].books.requests.keys()) {
            trace!(self, node, "cancels {request:?}");
            self.machine(node).abort(request, Error::new(ErrorKind::Cancelled, "cancelled"));
        }
    }

    fn withdraw(&mut self, node: NodeId) {
        if let Some(&lease) = self.rng.choice(self.nodes[node].books.leases.keys()) {
            trace!(self, node, "withdraws {lease:?}");
            self.machine(node).withdraw(lease);
        }
    }

    fn renew(&mut self, node: NodeId) {
        if let Some((&lease, tenure)) = self.rng.choice(&self.nodes[node].books.leases) {
            let key = tenure.key.clone();
            trace!(self, node, "renews {lease:?}");
            if self.machine(node).renew_lease(lease, &key).is_ok() {
                self.tally.count(Case::Renewal);
            }
        }
    }

    /// Another cache takes its place.
    fn close_a_cache(&mut self, node: NodeId) {
        let place = self.rng.usize(..SHARDS.len());
        trace!(self, node, "closes the cache of pool {}", self.nodes[node].pools[place]);
        let Node { machine, pools, .. } = &mut self.nodes[node];
        machine.remove_store(self.memory.pools[pools[place]].store);
        // A cluster that is closing takes no new cache.
        if let Ok(pool) = self.memory.open(machine, SHARDS[place], &mut self.rng) {
            pools[place] = pool;
        }
    }
}

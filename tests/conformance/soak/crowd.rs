//! The processes, and the links between them. *Residents* live through the whole run, and
//! *visitors* are killed and come back at the same address.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::{array, thread};

use fastrand::Rng;
use fsm_comm::limits::ENDED_KEYS;

use super::script::{DESTINATIONS, SLOT};
use crate::support::*;

/// How long a transfer may outlast its lease.
const GRACE: Duration = Duration::from_millis(1);

/// The index of a resident or a visitor, and the id of its cluster.
pub(super) type Who = usize;

pub(super) struct Resident {
    pub(super) name: &'static str,
    route: Route,
    backing: Backing,
}

pub(super) const RESIDENTS: [Resident; 4] = [
    Resident { name: "caller's memory", route: Route::CrossMemory, backing: Backing::Buffer },
    Resident { name: "tcp", route: Route::Tcp, backing: Backing::Pool },
    Resident { name: "pool", route: Route::Pooled, backing: Backing::Pool },
    Resident { name: "tls", route: Route::Tls, backing: Backing::Buffer },
];
pub(super) const VISITORS: Range<Who> = 4..6;
/// The others keep one region throughout, so that what it accumulates shows.
pub(super) const RECYCLERS: Range<Who> = 2..6;
/// Those with TLS can only meet each other.
pub(super) const CIRCLES: [&[Who]; 2] = [&[0, 1, 2, 4], &[3, 5]];

pub(super) fn circle_of(who: Who) -> &'static [Who] {
    CIRCLES.into_iter().find(|circle| circle.contains(&who)).unwrap()
}

pub(super) fn pairs_of_residents() -> impl Iterator<Item = (Who, Who)> {
    let pairs =
        (0..RESIDENTS.len()).flat_map(|one| circle_of(one).iter().map(move |&it| (one, it)));
    pairs.filter(|(one, other)| one != other && !VISITORS.contains(other))
}

pub(super) struct Crowd {
    nodes: [Option<Node>; VISITORS.end],
    addresses: HashMap<Who, String>,
    /// By the end that dialled, and the other.
    peers: HashMap<(Who, Who), PeerId>,
    /// The pairs whose links have been struck, and may not have noticed.
    lost: Vec<(Who, Who)>,
    /// The number of each write that its destination has been notified of.
    notified: HashSet<u64>,
}

impl Crowd {
    pub(super) fn new() -> Self {
        let (nodes, addresses, peers, lost, notified) = Default::default();
        let mut crowd = Self { nodes, addresses, peers, lost, notified };
        RESIDENTS.iter().enumerate().for_each(|(who, it)| crowd.start(who, it.route, it.backing));
        crowd
    }

    pub(super) fn node(&self, who: Who) -> &Node {
        self.nodes[who].as_ref().expect("it is alive")
    }

    pub(super) fn residents(&self) -> [&Node; RESIDENTS.len()] {
        array::from_fn(|who| self.node(who))
    }

    /// Fills each resident's bounded table of ended keys, which would otherwise pass for a leak.
    /// Its hash table has reached its last size only after several turnovers.
    pub(super) fn age(&self) {
        self.residents().iter().for_each(|node| node.churn_leases(12 * ENDED_KEYS.max()));
    }

    pub(super) fn fill_vacancies(&mut self, rng: &mut Rng) {
        for who in VISITORS {
            let routes = match circle_of(who) == CIRCLES[0] {
                true => &[Route::Pooled, Route::CrossMemory, Route::Ring, Route::Tcp][..],
                false => &[Route::Tls],
            };
            let route = *rng.choice(routes).unwrap();
            if self.nodes[who].is_none() {
                self.start(who, route, backing(route));
            }
        }
    }

    fn start(&mut self, who: Who, route: Route, backing: Backing) {
        let mut settings = Settings { tls: Some(route == Route::Tls), ..settings(route) };
        settings.caller_path.take_if(|_| route != Route::Ring);
        settings.listen = self.addresses.remove(&who).or(settings.listen);
        let node = stocked(bare_node(&settings), backing, DESTINATIONS.end * SLOT);
        node.start_cluster(who as u64, GRACE);
        furnish(&node);
        self.addresses.insert(who, node.address().into());
        self.nodes[who] = Some(node);
    }

    pub(super) fn recycle(&self, who: Who) {
        let node = self.node(who);
        super::flight::assert_no_late_bytes(node);
        node.close_cache();
        node.recycle();
        furnish(node);
    }

    /// The link that `one` has dialled to the `other`'s engine.
    pub(super) fn peer(&mut self, one: Who, other: Who) -> PeerId {
        let (node, address) = (self.nodes[one].as_ref().unwrap(), &self.addresses[&other]);
        *self.peers.entry((one, other)).or_insert_with(|| node.connect(address, PATIENCE).unwrap())
    }

    pub(super) fn link_clusters(&self, one: Who, other: Who) {
        if !self.node(one).is_linked(other as u64) {
            self.node(one).link_cluster(&self.addresses[&other], PATIENCE).unwrap();
        }
    }

    pub(super) fn kill(&mut self, who: Who) {
        // Dropping a node kills it, and fails the test if it had died by itself.
        self.nodes[who] = None;
        self.lost.extend(circle_of(who).iter().map(|&other| (who, other)));
    }

    /// Has `one` hang up on the `other`, on all their links but that which the other has dialled.
    pub(super) fn cut(&mut self, one: Who, other: Who) {
        let node = self.node(one);
        if node.is_linked(other as u64) {
            node.unlink_cluster(other as u64);
        }
        if let Some(&peer) = self.peers.get(&(one, other)) {
            // With no time to part in peace, it says that it has used force.
            let _ = node.disconnect(peer, Duration::ZERO);
        }
        self.lost.push((one, other));
    }

    /// Waits for both ends to notice, so that no later transfer has an excuse to fail.
    pub(super) fn forget_lost_links(&mut self) {
        for (one, other) in self.lost.drain(..).flat_map(|(a, b)| [(a, b), (b, a)]) {
            let peer = self.peers.remove(&(one, other));
            if let Some(node) = &self.nodes[one] {
                peer.into_iter().for_each(|peer| node.drop_peer(peer));
                eventually("a lost link is noticed", || !node.is_linked(other as u64));
            }
        }
    }

    pub(super) fn dismiss_visitors(&mut self) {
        // What is late gets the time to land.
        thread::sleep(GRACE);
        self.nodes[VISITORS].iter().flatten().for_each(super::flight::assert_no_late_bytes);
        VISITORS.for_each(|who| self.kill(who));
        self.forget_lost_links();
    }

    /// Whether `who` has been notified of this write.
    pub(super) fn is_notified(&mut self, who: Who, write: u64) -> bool {
        for payload in self.node(who).notifications(Duration::ZERO) {
            let write = u64::from_le_bytes(payload[..].try_into().unwrap());
            assert!(self.notified.insert(write), "write {write} was announced twice");
        }
        self.notified.contains(&write)
    }
}

fn furnish(node: &Node) {
    node.fill(Reused);
    node.open_cache();
}

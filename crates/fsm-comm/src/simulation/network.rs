//! Connections that keep their messages in order, delay them, and may be cut.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;
use rustc_hash::FxHashMap;

use super::tally::Case;
use super::world::{NodeId, World};
use crate::machine::LinkId;
use crate::wire::{self, Body, Exchange};
use crate::{Error, ErrorKind};

/// Ends are made in pairs, so the other end of a connection differs in its last bit.
type EndId = usize;

struct End {
    node: NodeId,
    life: u64,
    /// `None` at a listener, until the first message comes.
    link: Option<LinkId>,
    /// What is on its way here.
    inbox: VecDeque<Vec<u8>>,
    /// Nothing more is sent to it.
    cut: bool,
    /// Its node has closed it, or knows that it is cut.
    closed: bool,
}

pub(super) struct Network {
    longest_delay: Duration,
    ends: Vec<End>,
    /// By the life that has the link.
    links: FxHashMap<(u64, LinkId), EndId>,
}

impl Network {
    pub(super) fn new(rng: &mut Rng) -> Self {
        let longest_delay = Duration::from_micros(200 << rng.u32(..7));
        Self { longest_delay, ends: Vec::new(), links: FxHashMap::default() }
    }

    pub(super) fn is_cut(&self, life: u64, link: LinkId) -> bool {
        self.links.get(&(life, link)).is_none_or(|&end| self.ends[end].cut)
    }

    /// The connections from `node` that both ends could still use.
    fn open_ends(&self, node: NodeId) -> impl Iterator<Item = EndId> {
        (0..self.ends.len()).filter(move |&end| self.ends[end].node == node && !self.ends[end].cut)
    }
}

impl World {
    pub(super) fn dial(&mut self, node: NodeId, link: LinkId, address: &str) {
        let (callee, delay) = (address.parse().expect("a node's address"), self.delay());
        self.later(node, delay, move |world| {
            if !world.calm && world.one_in(20) {
                let refused = Error::new(ErrorKind::Unreachable, "the connection was refused");
                return world.machine(node).lost(link, refused);
            }
            let Self { network, nodes, tally, .. } = world;
            if network.open_ends(node).any(|end| network.ends[end ^ 1].node == callee) {
                tally.count(Case::SecondConnection);
            }
            network.links.insert((nodes[node].life, link), network.ends.len());
            for (node, link) in [(node, Some(link)), (callee, None)] {
                let (life, inbox) = (nodes[node].life, VecDeque::new());
                network.ends.push(End { node, life, link, inbox, cut: false, closed: false });
            }
            world.machine(node).connected(link);
        });
    }

    pub(super) fn send(&mut self, node: NodeId, link: LinkId, message: Vec<u8>) {
        let far = self.network.links[&(self.nodes[node].life, link)] ^ 1;
        let end = &mut self.network.ends[far];
        if !end.cut {
            end.inbox.push_back(message);
            let (receiver, delay) = (end.node, self.delay());
            self.plan(receiver, delay, move |world| world.deliver(far));
        }
    }

    /// What the node has sent still arrives.
    pub(super) fn disconnect(&mut self, node: NodeId, link: LinkId) {
        if let Some(end) = self.network.links.remove(&(self.nodes[node].life, link)) {
            self.network.ends[end].closed = true;
            if !self.network.ends[end].cut {
                let delay = self.delay();
                self.shut(end, Duration::ZERO);
                self.shut(end ^ 1, delay);
            }
        }
    }

    pub(super) fn cut_a_connection(&mut self, node: NodeId) {
        let ends: Vec<_> = self.network.open_ends(node).collect();
        if let Some(end) = self.rng.choice(ends) {
            self.cut(end);
        }
    }

    pub(super) fn cut_all_connections(&mut self, node: NodeId) {
        for end in self.network.open_ends(node).collect::<Vec<_>>() {
            self.cut(end);
        }
    }

    /// Loses the last messages each way. Each end finds out in its own time.
    fn cut(&mut self, end: EndId) {
        for end in [end, end ^ 1] {
            let inbox = &mut self.network.ends[end].inbox;
            let kept = self.rng.usize(..=inbox.len());
            if inbox.drain(kept..).count() > 0 {
                self.tally.count(Case::MessageLost);
            }
            let delay = self.up_to_millis(100);
            self.shut(end, delay);
        }
    }

    /// Like the driver, the end reads the last messages before it reports the loss.
    fn shut(&mut self, end: EndId, noticed_after: Duration) {
        self.network.ends[end].cut = true;
        let node = self.network.ends[end].node;
        self.plan(node, noticed_after, move |world| {
            while !world.network.ends[end].inbox.is_empty() {
                world.deliver(end);
            }
            let End { link, closed, .. } = &mut world.network.ends[end];
            let (link, was_closed) = (*link, std::mem::replace(closed, true));
            if let Some(link) = link.filter(|_| !was_closed && world.is_alive(end)) {
                trace!(world, node, "loses {link:?}");
                world.tamper_before_loss(node, link);
                let error = Error::new(ErrorKind::Disconnected, "the connection was closed");
                world.machine(node).lost(link, error);
            }
        });
    }

    fn deliver(&mut self, end: EndId) {
        let End { node, life, link, closed, .. } = self.network.ends[end];
        let message = self.network.ends[end].inbox.pop_front();
        let Some(bytes) = message.filter(|_| !closed && self.is_alive(end)) else { return };
        let End { node: sender, life: senders_life, .. } = self.network.ends[end ^ 1];
        let link = link.unwrap_or_else(|| self.machine(node).accept(sender.to_string().into()));
        self.network.ends[end].link = Some(link);
        self.network.links.insert((life, link), end);

        let message = wire::decode(&bytes).expect("a message that a machine has sent");
        trace!(self, node, "hears on {link:?} from node {sender}: {message:?}");
        if let (Body::Request(_), Exchange::Theirs(number)) = (&message.body, message.exchange)
            && let Some(request) = self.machine(node).next_request_on(link)
        {
            self.heard_of(node, request, (senders_life, number));
        }
        self.hand_over(node, link, &message.body, &bytes);
        self.perform(node);
    }

    fn is_alive(&self, end: EndId) -> bool {
        let End { node, life, .. } = self.network.ends[end];
        self.nodes[node].life == life
    }

    fn delay(&mut self) -> Duration {
        self.up_to(self.network.longest_delay)
    }
}

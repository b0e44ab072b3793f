//! A waiter reading the links itself, which saves waking the engine's thread for each message.

use hixl_exec::Attending;
use smallvec::SmallVec;

use super::Network;

/// With more far ranks than this, asking each link in turn is slower than being woken.
const MOST_ATTENDED: usize = 4;

pub(crate) struct Attention<'a> {
    pub(super) network: &'a Network,
    links: SmallVec<[Attending<'a>; MOST_ATTENDED]>,
}

impl Network {
    pub(crate) fn attention(&self) -> Attention<'_> {
        let mut attention = Attention { network: self, links: SmallVec::new() };
        attention.resume();
        attention
    }
}

impl Attention<'_> {
    /// Says whether anything came or went.
    pub(crate) fn poll(&mut self) -> bool {
        self.resume();
        self.links.iter().filter(|link| link.poll()).count() > 0
    }

    /// Leaves the links to the engine, until the next poll.
    pub(crate) fn rest(&mut self) {
        self.links.clear();
    }

    fn resume(&mut self) {
        let Self { network, links } = self;
        if links.is_empty() && network.far.len() <= MOST_ATTENDED {
            links.extend(network.far.iter().map(|&rank| network.peer(rank).attend()));
        }
    }
}

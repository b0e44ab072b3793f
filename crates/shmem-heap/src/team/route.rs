//! How the posts of a team on several hosts get around.
//!
//! A post crosses to each other host once. One member there, its *relay*, copies it to the
//! sender's desk in that host's control memory, where the others read it like any.

use std::collections::BTreeMap;

use xlane_core::Rank;

use crate::hosts::Hosts;

/// Members are numbered by their place in the team.
#[derive(Debug)]
pub(crate) struct Route {
    /// The members on this host, this one among them.
    pub(crate) near: Box<[usize]>,
    /// This member's relay on each other host.
    pub(crate) relays: Box<[usize]>,
    /// Whether any host has more than one member.
    pub(crate) has_neighbours: bool,
}

impl Route {
    /// The route of member `me`, unless all `members` are on its host.
    pub(super) fn new(hosts: &Hosts, members: &[Rank], me: usize) -> Option<Self> {
        members.iter().find(|&&rank| hosts.is_far(rank))?;
        let mut by_host = BTreeMap::<_, Vec<_>>::new();
        for (member, &rank) in members.iter().enumerate() {
            by_host.entry(hosts.of(rank)).or_default().push(member);
        }
        let has_neighbours = by_host.len() < members.len();
        let near = by_host.remove(&hosts.of(members[me]))?.into();
        let mut relays = Vec::from_iter(by_host.values().map(|there| relay_among(there, me)));
        // Each starts with another host, so that not all send to the same one at once.
        let first = me % relays.len();
        relays.rotate_left(first);
        Some(Self { near, relays: relays.into(), has_neighbours })
    }

    pub(crate) fn is_near(&self, member: usize) -> bool {
        self.near.binary_search(&member).is_ok()
    }

    /// Who brings the posts of a far `member` to this host.
    pub(super) fn relay_of(&self, member: usize) -> Option<usize> {
        (!self.is_near(member)).then(|| relay_among(&self.near, member))
    }
}

fn relay_among(members: &[usize], sender: usize) -> usize {
    members[sender % members.len()]
}

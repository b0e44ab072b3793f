//! What a cluster knows of each other cluster. It outlasts their links.

use std::time::Instant;

use xlane_core::ErrorKind;
use xlane_core::limits::PEERS;

use super::flow::Inflow;
use super::unlink::Unlinking;
use super::{LinkId, Machine};
use crate::wire::Card;
use crate::{ClusterId, Error, Event, LinkInfo, LinkState, LinkStats, Phase, Result};

pub(super) struct Peer {
    pub(super) card: Card,
    /// Our requests use the first until it is lost, so that they arrive in order.
    pub(super) links: Vec<LinkId>,
    pub(super) unlinking: Option<Unlinking>,
    /// Why its last link was lost, unless that was on purpose.
    pub(super) error: Option<Error>,
    pub(super) open_requests: usize,
    pub(super) inflow: Inflow,
    pub(super) stats: LinkStats,
    pub(super) linked_at: Instant,
}

impl Peer {
    pub(super) fn new(card: Card, now: Instant) -> Self {
        Self {
            card,
            links: Vec::new(),
            unlinking: None,
            error: None,
            open_requests: 0,
            inflow: Inflow::default(),
            stats: LinkStats::default(),
            linked_at: now,
        }
    }

    pub(super) fn state(&self) -> LinkState {
        match self {
            Self { error: Some(_), .. } => LinkState::Error,
            _ if self.links.is_empty() => LinkState::Destroyed,
            Self { unlinking: Some(_), .. } => LinkState::Unlink,
            Self { open_requests: 0, .. } => LinkState::Idle,
            _ => LinkState::Serving,
        }
    }

    pub(super) fn is_up(&self) -> bool {
        matches!(self.state(), LinkState::Idle | LinkState::Serving)
    }

    fn info(&self) -> LinkInfo {
        LinkInfo {
            peer: Some(self.card.id),
            role: Some(self.card.role),
            address: self.card.address.to_string(),
            state: self.state(),
            open_requests: self.open_requests,
            error: self.error.clone(),
        }
    }
}

impl<M: Clone> Machine<M> {
    /// The peers by id, and then the links that are coming up.
    pub(crate) fn links(&self) -> Vec<LinkInfo> {
        let mut links: Vec<_> = self.peers.values().map(Peer::info).collect();
        links.sort_by_key(|link| link.peer);
        links.extend(self.links.values().filter_map(|link| link.handshake_info()));
        links
    }

    pub(crate) fn link_info(&self, peer: ClusterId) -> Result<LinkInfo> {
        self.known_peer(peer).map(Peer::info)
    }

    pub(crate) fn stats(&self, peer: ClusterId) -> Result<LinkStats> {
        self.known_peer(peer).map(|peer| peer.stats.clone())
    }

    pub(super) fn known_peer(&self, id: ClusterId) -> Result<&Peer> {
        let unknown =
            || Error::new(ErrorKind::NotFound, format_args!("there is no link with {id}"));
        self.peers.get(&id).ok_or_else(unknown)
    }

    /// The link on which to ask something of `peer`.
    pub(super) fn link_to(&self, id: ClusterId) -> Result<LinkId> {
        self.check_open()?;
        let peer = self.known_peer(id)?;
        let message = match &peer.error {
            _ if peer.is_up() => return Ok(peer.links[0]),
            Some(error) => format!("the link with {id} was lost ({error}); link again"),
            None => format!("{id} is unlinked; link again"),
        };
        Err(Error::new(ErrorKind::Disconnected, message))
    }

    /// A peer with a link or an open request is never forgotten.
    pub(super) fn peer(&mut self, id: ClusterId) -> &mut Peer {
        self.peers.get_mut(&id).expect("a peer that is in use")
    }

    /// Counts a `phase` that ends now, having moved `bytes` or else failed.
    pub(super) fn record(
        &mut self,
        peer: ClusterId,
        phase: Phase,
        began: Instant,
        bytes: Option<u64>,
    ) {
        let took = self.now - began;
        self.meters.durations[phase as usize].observe(took);
        self.peer(peer).stats.record(phase, took, bytes);
    }

    pub(super) fn announce(&mut self, peer: ClusterId) {
        let info = self.peer(peer).info();
        self.emit(Event::Link(info));
    }

    /// Keeps workers that come back under new ids from filling the table.
    pub(super) fn forget_a_peer_if_full(&mut self) {
        if self.peers.len() as u64 >= 2 * PEERS.max() {
            let gone =
                self.peers.values().filter(|peer| peer.links.is_empty() && peer.open_requests == 0);
            if let Some(oldest) = gone.min_by_key(|peer| peer.linked_at).map(|peer| peer.card.id) {
                self.peers.remove(&oldest);
            }
        }
    }
}

//! How a link comes up, and how it is lost.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use xlane_core::ErrorKind;

use super::peers::Peer;
use super::timers::Timer;
use super::{Action, CallId, LinkId, Machine};
use crate::wire::{Ask, Body, Card, Exchange};
use crate::{ClusterId, Error, LinkInfo, LinkState, Phase, RequestId, Result, Role};

/// How long a cluster that has dialled this one has to say who it is.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Dialling,
    /// We have said hello.
    Greeting,
    /// The other end has dialled, and speaks first.
    Listening,
    /// With the last role that the peer has named on this link.
    Up(ClusterId, Role),
}

pub(super) struct Link {
    stage: Stage,
    /// As we dialled it, or as the engine knows the other end.
    address: Arc<str>,
    began: Instant,
    /// The handshake's.
    deadline: Instant,
    /// The calls that wait for it to come up, each with a deadline that is no earlier.
    callers: Vec<(CallId, Instant)>,
    pub(super) requests: FxHashMap<Exchange, RequestId>,
}

impl Link {
    pub(super) fn peer(&self) -> Option<ClusterId> {
        if let Stage::Up(peer, _) = self.stage { Some(peer) } else { None }
    }

    pub(super) fn has_greeted(&self) -> bool {
        matches!(self.stage, Stage::Greeting | Stage::Up(..))
    }

    pub(super) fn handshake_info(&self) -> Option<LinkInfo> {
        let state = match self.stage {
            Stage::Dialling => LinkState::Init,
            Stage::Greeting | Stage::Listening => LinkState::Link,
            Stage::Up(..) => return None,
        };
        let address = self.address.to_string();
        Some(LinkInfo { peer: None, role: None, address, state, open_requests: 0, error: None })
    }
}

impl<M: Clone> Machine<M> {
    /// Links with the cluster at `address`. A link that seems up is checked instead, as the
    /// cluster there may have restarted unnoticed.
    pub(crate) fn link(&mut self, address: Arc<str>, timeout: Duration) -> Result<CallId> {
        self.check_open()?;
        let call = CallId(self.new_id());
        self.reach(call, address, self.after(timeout));
        Ok(call)
    }

    pub(super) fn reach(&mut self, call: CallId, address: Arc<str>, deadline: Instant) {
        let links_there = self.links.values().filter(|link| link.address == address);
        let up = links_there.filter_map(Link::peer).find(|peer| self.peers[peer].is_up());
        if let Some(peer) = up {
            let link = self.peer(peer).links[0];
            return self.put(call, link, peer, Ask::Check, Some(address), deadline);
        }
        let joinable = |link: &&mut Link| {
            link.address == address && !link.callers.is_empty() && link.deadline <= deadline
        };
        if let Some(link) = self.links.values_mut().find(joinable) {
            return link.callers.push((call, deadline));
        }
        let link =
            self.add_link(Stage::Dialling, address.clone(), vec![(call, deadline)], deadline);
        self.actions.push_back(Action::Connect(link, address, deadline - self.now));
    }

    pub(crate) fn connected(&mut self, id: LinkId) {
        match self.links.get_mut(&id) {
            Some(link) => link.stage = Stage::Greeting,
            None => return self.actions.push_back(Action::Disconnect(id)),
        }
        self.send(id, Exchange::LINK, &Body::Hello(self.card.clone()), &[]);
    }

    /// Takes in a connection that the engine at `address` has made.
    pub(crate) fn accept(&mut self, address: Arc<str>) -> LinkId {
        self.add_link(Stage::Listening, address, Vec::new(), self.after(GREETING_TIMEOUT))
    }

    fn add_link(
        &mut self,
        stage: Stage,
        address: Arc<str>,
        callers: Vec<(CallId, Instant)>,
        deadline: Instant,
    ) -> LinkId {
        let id = LinkId(self.new_id());
        let (began, requests) = (self.now, FxHashMap::default());
        let link = Link { stage, address, began, deadline, callers, requests };
        self.links.insert(id, link);
        self.timers.set(Timer::Handshake(id), deadline);
        id
    }

    pub(super) fn greeted(&mut self, id: LinkId, card: Card) {
        if let Err(error) = self.make_way_for(&card) {
            return self.turn_away(id, error);
        }
        let (peer, now) = (card.id, self.now);
        let link = self.links.get_mut(&id).expect("the link that the greeting came on");
        let owes_greeting =
            std::mem::replace(&mut link.stage, Stage::Up(peer, card.role)) == Stage::Listening;
        let (began, callers) = (link.began, std::mem::take(&mut link.callers));
        self.timers.cancel(Timer::Handshake(id));
        if owes_greeting {
            self.send(id, Exchange::LINK, &Body::Hello(self.card.clone()), &[]);
        }

        let record = self.peers.entry(peer).or_insert_with(|| Peer::new(card.clone(), now));
        (record.card, record.error, record.linked_at) = (card, None, now);
        record.links.push(id);
        if record.links.len() == 1 {
            self.announce(peer);
        }
        self.record(peer, Phase::Link, began, Some(0));
        self.actions.extend(callers.into_iter().map(|(call, _)| Action::Reply(call, Ok(peer))));
    }

    pub(super) fn role_changed(&mut self, link: LinkId, peer: ClusterId, role: Role) {
        self.links.get_mut(&link).expect("a link that is up").stage = Stage::Up(peer, role);
        self.peer(peer).card.role = role;
    }

    /// Refuses a `newcomer` whose id is taken, and drops the links that it has outlived.
    fn make_way_for(&mut self, newcomer: &Card) -> Result<()> {
        self.check_open()?;
        let id = newcomer.id;
        let taken = |holder: &Card| {
            let (first, second) = (&holder.address, &newcomer.address);
            let message =
                format_args!("{id} is the id of both {first} and {second}; give each its own");
            Err(Error::new(ErrorKind::AlreadyExists, message))
        };
        if id == self.card.id {
            return taken(&self.card);
        }
        match self.peers.get(&id) {
            None => self.forget_a_peer_if_full(),
            Some(peer) if peer.links.is_empty() => {}
            Some(peer)
                if peer.card.life != newcomer.life && peer.card.address != newcomer.address =>
            {
                return taken(&peer.card);
            }
            Some(peer) if !peer.is_up() => self.hang_up(id, Ok(())),
            Some(peer) if peer.card.life == newcomer.life => {}
            Some(peer) => {
                for link in peer.links.clone() {
                    self.lost(
                        link,
                        Error::new(ErrorKind::Disconnected, format_args!("{id} has restarted")),
                    );
                }
            }
        }
        Ok(())
    }

    /// Ends a handshake, and tells the other end why.
    pub(super) fn turn_away(&mut self, link: LinkId, error: Error) {
        self.answer(link, Exchange::LINK, Err(error.clone()));
        self.lost(link, error);
    }

    pub(super) fn handshake_timed_out(&mut self, link: LinkId) {
        let message = match self.links[&link].stage {
            Stage::Dialling => "no connection was made in time",
            _ => "no cluster answered in time, though an engine listens there",
        };
        self.lost(link, Error::new(ErrorKind::Timeout, message));
    }

    /// Forgets a link, and fails all that depends on it.
    pub(crate) fn lost(&mut self, id: LinkId, error: Error) {
        let Some(link) = self.links.remove(&id) else { return };
        self.timers.cancel(Timer::Handshake(id));
        for &(call, deadline) in &link.callers {
            // A call that has joined another's attempt is still owed its own time.
            if error.kind() == ErrorKind::Timeout && deadline > link.deadline {
                self.reach(call, link.address.clone(), deadline);
            } else {
                let error =
                    error.clone().context(format_args!("cannot link with {}", link.address));
                self.actions.push_back(Action::Reply(call, Err(error)));
            }
        }
        if let Some(peer) = link.peer() {
            let record = self.peer(peer);
            record.links.retain(|&other| other != id);
            let next = record.links.first().copied();
            for &request in link.requests.values() {
                self.abort(request, error.clone());
            }
            if let Some(next) = next
                && let Stage::Up(_, role) = self.links[&next].stage
            {
                // The lost link may have lagged, and left a role that is out of date.
                self.peer(peer).card.role = role;
                self.drop_unlink_asked_on(id, peer);
            } else {
                self.part_from(peer, error.clone());
            }
            self.fail_asks(id, &error);
        }
        self.actions.push_back(Action::Disconnect(id));
    }
}

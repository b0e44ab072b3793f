//! The engine's links that carry the machine's.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use hixl_exec::{Channel, Engine, Peer, Pending};
use rustc_hash::FxHashMap;
use xlane_core::ErrorKind;

use super::Machine;
use super::bell::{Bell, Token};
use crate::machine::LinkId;
use crate::{Error, Result};

/// How often a peer that has too much unread is tried again.
const RETRY_INTERVAL: Duration = Duration::from_millis(1);
/// How long a peer has to take the last messages of a link that is closed.
const LAST_WORDS: Duration = Duration::from_secs(1);

struct Connection {
    peer: Peer,
    closed: Pending<()>,
}

pub(super) struct Connections {
    engine: Engine,
    channel: Channel,
    bell: Arc<Bell>,
    dialling: FxHashMap<LinkId, Pending<Peer>>,
    up: FxHashMap<LinkId, Connection>,
    links: FxHashMap<Peer, LinkId>,
    /// Messages that a peer has no room for. They wait here, so that it delays no other.
    backlogs: FxHashMap<LinkId, VecDeque<Vec<u8>>>,
    last_retry: Instant,
}

impl Connections {
    pub(super) fn new(engine: Engine, channel: Channel, bell: Arc<Bell>) -> Self {
        let (dialling, up, links, backlogs) = Default::default();
        Self { engine, channel, bell, dialling, up, links, backlogs, last_retry: Instant::now() }
    }

    pub(super) fn peer(&self, link: LinkId) -> Result<&Peer> {
        let closed = || Error::new(ErrorKind::Disconnected, "the link is closed");
        self.up.get(&link).map(|connection| &connection.peer).ok_or_else(closed)
    }

    pub(super) fn dial(
        &mut self,
        link: LinkId,
        address: &str,
        timeout: Duration,
        machine: &mut Machine,
    ) {
        match self.engine.start_connect(address, timeout) {
            Ok(pending) => {
                self.dialling.insert(link, pending);
                self.poll_dial(link, machine);
            }
            Err(error) => machine.lost(link, error.into()),
        }
    }

    pub(super) fn poll_dial(&mut self, link: LinkId, machine: &mut Machine) {
        let Some(pending) = self.dialling.get_mut(&link) else { return };
        let Poll::Ready(dialled) = self.bell.poll(pending, Token::Dialled(link)) else { return };
        self.dialling.remove(&link);
        match dialled {
            Ok(peer) => {
                self.adopt(link, peer);
                machine.connected(link);
            }
            Err(error) => machine.lost(link, error.into()),
        }
    }

    /// The link that a message from `peer` came on. It is new if the peer has just dialled.
    pub(super) fn link_of(&mut self, peer: &Peer, machine: &mut Machine) -> LinkId {
        self.links.get(peer).copied().unwrap_or_else(|| {
            let link = machine.accept(peer.address().to_string().into());
            self.adopt(link, peer.clone());
            link
        })
    }

    fn adopt(&mut self, link: LinkId, peer: Peer) {
        let mut closed = peer.closed();
        if self.bell.poll(&mut closed, Token::Closed(link)).is_ready() {
            self.bell.ring(Token::Closed(link));
        }
        self.links.insert(peer.clone(), link);
        self.up.insert(link, Connection { peer, closed });
    }

    pub(super) fn poll_closed(&mut self, link: LinkId, machine: &mut Machine) {
        let Some(Connection { peer, closed }) = self.up.get_mut(&link) else { return };
        match peer.check() {
            Err(error) => machine.lost(link, error.into()),
            Ok(()) if self.bell.poll(closed, Token::Closed(link)).is_ready() => {
                self.bell.ring(Token::Closed(link));
            }
            Ok(()) => {}
        }
    }

    pub(super) fn close(&mut self, link: LinkId) {
        self.backlogs.remove(&link);
        // If that dial succeeds, the engine drops its one handle and so closes the link.
        if let Some(dial) = self.dialling.remove(&link) {
            dial.detach();
        }
        if let Some(Connection { peer, .. }) = self.up.remove(&link) {
            self.links.remove(&peer);
            peer.start_disconnect(LAST_WORDS).detach();
        }
    }

    pub(super) fn send(&mut self, link: LinkId, message: Vec<u8>, machine: &mut Machine) {
        if self.backlogs.contains_key(&link) || !self.try_send(link, &message, machine) {
            self.backlogs.entry(link).or_default().push_back(message);
        }
    }

    pub(super) fn next_retry(&self) -> Option<Instant> {
        (!self.backlogs.is_empty()).then(|| self.last_retry + RETRY_INTERVAL)
    }

    pub(super) fn retry_sends(&mut self, machine: &mut Machine) {
        if self.next_retry().is_none_or(|due| Instant::now() < due) {
            return;
        }
        self.last_retry = Instant::now();
        let mut backlogs = std::mem::take(&mut self.backlogs);
        backlogs.retain(|&link, backlog| {
            while backlog.pop_front_if(|message| self.try_send(link, message, machine)).is_some() {}
            !backlog.is_empty()
        });
        self.backlogs = backlogs;
    }

    /// Returns false if the message should be tried again later.
    fn try_send(&self, link: LinkId, message: &[u8], machine: &mut Machine) -> bool {
        let Ok(peer) = self.peer(link) else { return true };
        match self.channel.send(peer, message, Duration::ZERO) {
            Err(error) if error.kind() == ErrorKind::Timeout => return false,
            // The loss of the link is reported once its last messages have been read.
            Err(_) if peer.check().is_err() => self.bell.ring(Token::Closed(link)),
            Err(error) => machine.lost(link, error.into()),
            Ok(()) => {}
        }
        true
    }
}

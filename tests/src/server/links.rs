//! Commands about peers, and the mail between them.

use std::time::Duration;

use hixl_exec::{Peer, Result, Transport};

use super::Server;
use crate::{ByteBuf, PeerId, RemoteId};

const CHANNEL: u8 = 0;

impl Server {
    pub(crate) fn connect(&mut self, address: &str, timeout: Duration) -> Result<PeerId> {
        self.engine.connect(address, timeout).map(|peer| PeerId(self.peers.insert(peer)))
    }

    pub(crate) fn peers(&mut self) -> Vec<PeerId> {
        let up = self.engine.peers().into_iter();
        up.map(|peer| PeerId(self.peers.insert(peer))).collect()
    }

    pub(crate) fn transport(&self, peer: PeerId) -> Transport {
        self.peer(peer).transport()
    }

    pub(crate) fn check(&self, peer: PeerId) -> Result<()> {
        self.peer(peer).check()
    }

    pub(crate) fn disconnect(&self, peer: PeerId, timeout: Duration) -> Result<()> {
        self.peer(peer).disconnect(timeout)
    }

    pub(crate) fn look_up(
        &mut self,
        peer: PeerId,
        name: &str,
        timeout: Duration,
    ) -> Result<RemoteId> {
        let remote = self.peer(peer).region(name, timeout)?;
        Ok(RemoteId(self.remotes.insert(remote)))
    }

    pub(crate) fn redeem(
        &mut self,
        peer: PeerId,
        ticket: &[u8],
        timeout: Duration,
    ) -> Result<RemoteId> {
        let remote = self.peer(peer).redeem(ticket, timeout)?;
        Ok(RemoteId(self.remotes.insert(remote)))
    }

    pub(crate) fn drop_peer(&mut self, PeerId(index): PeerId) {
        self.peers.remove(index);
    }

    pub(crate) fn drop_remote(&mut self, RemoteId(index): RemoteId) {
        self.remotes.remove(index);
    }

    pub(crate) fn drop_handles(&mut self) {
        self.peers.clear();
        self.remotes.clear();
    }

    pub(crate) fn close_engine(&self) {
        self.engine.close();
    }

    pub(crate) fn notify(&self, peer: PeerId, payload: &[u8], timeout: Duration) -> Result<()> {
        self.peer(peer).notify(payload, timeout)
    }

    pub(crate) fn notifications(&self, timeout: Duration) -> Vec<ByteBuf> {
        self.engine
            .notifications(timeout)
            .into_iter()
            .map(|message| message.payload.into())
            .collect()
    }

    pub(crate) fn send(&self, peer: PeerId, payload: &[u8], timeout: Duration) -> Result<()> {
        self.engine.channel(CHANNEL).send(self.peer(peer), payload, timeout)
    }

    pub(crate) fn receive(&self, timeout: Duration) -> Option<ByteBuf> {
        self.engine.channel(CHANNEL).recv(timeout).map(|message| message.payload.into())
    }

    pub(super) fn peer(&self, PeerId(index): PeerId) -> &Peer {
        &self.peers[index]
    }
}

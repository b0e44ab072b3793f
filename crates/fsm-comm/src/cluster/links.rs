//! Linking, checking and unlinking.

use std::time::Duration;

use super::Cluster;
use crate::driver::Machine;
use crate::machine::CallId;
use crate::wire::Ask;
use crate::{ClusterId, LinkInfo, LinkStats, Result};

impl Cluster {
    /// Links with the cluster at `address`, a `HOST:PORT`, and returns its id.
    ///
    /// A link works both ways, whichever end made it. Linking again checks a link that is up, and
    /// replaces one that was lost or unlinked.
    pub fn link(&self, address: impl ToString, timeout: Duration) -> Result<ClusterId> {
        let address = address.to_string().into();
        self.ask(|machine| machine.link(address, timeout))
    }

    /// [Links](Self::link) with many clusters at once, and gives a result for each.
    pub fn link_all(
        &self,
        addresses: impl IntoIterator<Item = impl ToString>,
        timeout: Duration,
    ) -> Vec<Result<ClusterId>> {
        let addresses = addresses.into_iter().map(|address| address.to_string().into());
        self.ask_each(addresses, |machine, address| machine.link(address, timeout))
    }

    /// Asks `peer` whether it is still there. This is a round trip to its cluster, so it also
    /// finds a process that is connected but frozen.
    pub fn check(&self, peer: ClusterId, timeout: Duration) -> Result<()> {
        self.ask(|machine| machine.ask(peer, Ask::Check, timeout)).map(drop)
    }

    /// [Checks](Self::check) many peers at once, and gives a result for each.
    pub fn check_all(
        &self,
        peers: impl IntoIterator<Item = ClusterId>,
        timeout: Duration,
    ) -> Vec<Result<()>> {
        let answers = self.ask_each(peers, |machine, peer| machine.ask(peer, Ask::Check, timeout));
        answers.into_iter().map(|answer| answer.map(drop)).collect()
    }

    /// Lets the open requests of both ends finish, and closes the link. It succeeds if the link
    /// is lost or closed already. At the timeout it closes the link by force, and says so.
    pub fn unlink(&self, peer: ClusterId, timeout: Duration) -> Result<()> {
        self.ask(|machine| machine.unlink(peer, timeout)).map(drop)
    }

    /// [Unlinks](Self::unlink) many peers at once, and gives a result for each.
    pub fn unlink_all(
        &self,
        peers: impl IntoIterator<Item = ClusterId>,
        timeout: Duration,
    ) -> Vec<Result<()>> {
        let answers = self.ask_each(peers, |machine, peer| machine.unlink(peer, timeout));
        answers.into_iter().map(|answer| answer.map(drop)).collect()
    }

    /// Closes the link now and fails its requests, without waiting for `peer`, which may be gone.
    pub fn force_unlink(&self, peer: ClusterId) -> Result<()> {
        self.driver.call(|machine, _| machine.force_unlink(peer))
    }

    /// Every peer that it has been linked with, by id, and then the links that are coming up.
    pub fn links(&self) -> Vec<LinkInfo> {
        self.driver.call(|machine, _| machine.links())
    }

    /// The link with `peer`.
    pub fn link_info(&self, peer: ClusterId) -> Result<LinkInfo> {
        self.driver.call(|machine, _| machine.link_info(peer))
    }

    /// What has passed between this cluster and `peer`.
    pub fn stats(&self, peer: ClusterId) -> Result<LinkStats> {
        self.driver.call(|machine, _| machine.stats(peer))
    }

    pub(super) fn ask(
        &self,
        question: impl FnOnce(&mut Machine) -> Result<CallId>,
    ) -> Result<ClusterId> {
        self.driver
            .call(|machine, waiters| question(machine).map(|call| waiters.calls.add(call)))?
            .wait()
    }

    fn ask_each<T>(
        &self,
        subjects: impl IntoIterator<Item = T>,
        question: impl Fn(&mut Machine, T) -> Result<CallId>,
    ) -> Vec<Result<ClusterId>> {
        let start = |subject| {
            self.driver.call(|machine, waiters| {
                question(machine, subject).map(|call| waiters.calls.add(call))
            })
        };
        let started: Vec<_> = subjects.into_iter().map(start).collect();
        started.into_iter().map(|progress| progress?.wait()).collect()
    }
}

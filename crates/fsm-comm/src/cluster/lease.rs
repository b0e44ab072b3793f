//! Leases, as their owner and their readers see them.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use xlane_core::ErrorKind;

use super::{Cluster, Part};
use crate::driver::{Driver, Progress};
use crate::error::ensure;
use crate::machine::{LeaseId, LeaseKind};
use crate::wire::Ask;
use crate::{ClusterId, Error, Fault, Key, LeaseEnd, LeaseReport, Result};

/// How long an offer lasts, and for how many. A bare [`Duration`] gives the defaults.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct LeaseTerms {
    duration: Duration,
    readers: Option<u32>,
}

impl LeaseTerms {
    /// An offer that expires after `duration` on its owner's clock, unless it is renewed.
    pub const fn new(duration: Duration) -> Self {
        Self { duration, readers: None }
    }

    /// Ends the offer once this many different peers have pulled or released it. The default is
    /// one for a [request](Key::request); a [prefix](Key::prefix) outlasts any number.
    pub const fn readers(self, readers: u32) -> Self {
        Self { readers: Some(readers), ..self }
    }
}

impl From<Duration> for LeaseTerms {
    fn from(duration: Duration) -> Self {
        Self::new(duration)
    }
}

impl Cluster {
    /// Lets peers pull `part` by `key`. Its blocks must not change until the lease has ended, and
    /// no transfer or copy may fill them. Many offers may share a block.
    pub fn offer(&self, key: Key, part: Part<'_>, terms: impl Into<LeaseTerms>) -> Result<Lease> {
        let LeaseTerms { duration, readers } = terms.into();
        if readers == Some(0) {
            return Err(Error::new(ErrorKind::InvalidArgument, "an offer needs at least 1 reader"));
        }
        let readers = readers.or(key.model().is_none().then_some(1));
        self.lease(key, &part, LeaseKind::Offer(readers), duration)
    }

    /// Keeps `part` for pushes to `key`, for `duration`. The lease ends once they have brought
    /// all its layers, heads and tokens, or as soon as one of them fails.
    ///
    /// Unless `part` gives its tokens, they may end anywhere in its last block.
    pub fn reserve(&self, key: Key, part: Part<'_>, duration: Duration) -> Result<Lease> {
        self.lease(key, &part, LeaseKind::Reservation, duration)
    }

    fn lease(
        &self,
        key: Key,
        part: &Part<'_>,
        kind: LeaseKind,
        duration: Duration,
    ) -> Result<Lease> {
        self.check_owns(part.cache)?;
        self.driver.call(|machine, waiters| {
            let id =
                machine.lease(key.clone(), part.cache.store(), &part.selection, kind, duration)?;
            let (progress, driver) = (waiters.leases.add(id), Some(self.driver.clone()));
            Ok(Lease { id, key, kind, progress, driver })
        })
    }

    /// [Withdraws](Lease::withdraw) this cluster's lease on `key`, which may be detached. `None`
    /// if there is none.
    pub fn withdraw(&self, key: &Key) -> Option<LeaseReport> {
        let progress = self.driver.call(|machine, waiters| {
            let id = machine.lease_under(key)?;
            machine.withdraw(id);
            waiters.leases.get(&id).cloned()
        });
        progress.map(|progress| progress.wait())
    }

    /// Has `peer` start the duration of its lease on `key` again.
    pub fn renew(&self, peer: ClusterId, key: &Key, timeout: Duration) -> Result<()> {
        self.ask(|machine| machine.ask(peer, Ask::Renew(key.clone()), timeout)).map(drop)
    }

    /// Tells `peer` that this cluster will not pull its offer of `key`, or will not fill its
    /// reservation. It succeeds if that lease has ended.
    pub fn release(&self, peer: ClusterId, key: &Key, timeout: Duration) -> Result<()> {
        self.ask(|machine| machine.ask(peer, Ask::Release(key.clone()), timeout)).map(drop)
    }
}

/// An [offer](Cluster::offer) or a [reservation](Cluster::reserve). It can be waited for, polled
/// or awaited. Its blocks are the owner's again once it has ended, and not before.
///
/// Dropping it [withdraws](Self::withdraw) it.
#[must_use = "dropping a lease withdraws it"]
pub struct Lease {
    id: LeaseId,
    key: Key,
    kind: LeaseKind,
    progress: Arc<Progress<LeaseReport>>,
    /// `None` once it is detached.
    driver: Option<Arc<Driver>>,
}

impl Lease {
    /// Its key.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// Whether it has ended.
    pub fn has_ended(&self) -> bool {
        self.progress.has_ended()
    }

    /// Waits until it has ended. It goes on after a timeout.
    pub fn wait(&self, timeout: Duration) -> Result<LeaseReport> {
        self.progress.wait_for(timeout).ok_or_else(|| self.timed_out("ended", timeout))
    }

    /// Waits until a `layer` of a reservation is whole, or fails if the reservation has.
    ///
    /// The layer may be used at once. If the lease then ends any other way than
    /// [filled](LeaseEnd::Filled), discard what was made from it.
    pub fn wait_layer(&self, layer: u32, timeout: Duration) -> Result<()> {
        let key = &self.key;
        ensure!(
            matches!(self.kind, LeaseKind::Reservation),
            Direction,
            "{key} is offered, not reserved"
        );
        let seen = self.progress.wait_for_layer(layer, timeout);
        match seen.ending.map(|report| report.end) {
            None | Some(LeaseEnd::Filled) if seen.arrived => Ok(()),
            None => Err(self.timed_out(format_args!("got layer {layer}"), timeout)),
            Some(LeaseEnd::Filled) => {
                Err(Fault::Layer.error(format_args!("layer {layer} is not in {key}")))
            }
            Some(LeaseEnd::Failed(error)) => Err(error),
            Some(end) => Err(end.error(key)),
        }
    }

    /// Starts its duration again.
    pub fn renew(&self) -> Result<()> {
        let driver = self.driver.as_ref().expect("a handle that is not detached");
        driver.call(|machine, _| machine.renew_lease(self.id, &self.key))
    }

    /// Ends it now, unless it has ended, and waits until its transfers have stopped. That waits
    /// for no peer.
    pub fn withdraw(&self) -> LeaseReport {
        if let Some(driver) = &self.driver {
            driver.call(|machine, _| machine.withdraw(self.id));
        }
        self.progress.wait()
    }

    /// Lets it go on with no handle. Its end is still an [event](Cluster::events).
    pub fn detach(mut self) {
        self.driver = None;
    }

    fn timed_out(&self, done: impl fmt::Display, timeout: Duration) -> Error {
        let message = format_args!("the lease on {} has not {done} after {timeout:?}", self.key);
        Error::new(ErrorKind::Timeout, message)
    }
}

impl Future for Lease {
    type Output = LeaseReport;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<LeaseReport> {
        self.progress.poll(context)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.driver.is_some() && !self.has_ended() {
            self.withdraw();
        }
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Lease({})", self.key)
    }
}

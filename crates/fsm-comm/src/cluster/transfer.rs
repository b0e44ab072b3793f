//! Pulls and pushes.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use xlane_core::ErrorKind;

use super::{Cluster, Layers, Options, Part, Remote};
use crate::driver::{Driver, Progress};
use crate::error::ensure;
use crate::machine::Order;
use crate::{Error, Operation, Receipt, Report, RequestId, Result};

impl Cluster {
    /// Starts to fill blocks of this cluster from a peer's.
    ///
    /// An error here means that this end failed its checks, and nothing was sent. The peer's
    /// refusal comes through the [`Transfer`].
    pub fn pull(
        &self,
        from: Remote,
        into: Part<'_>,
        options: impl Into<Options>,
    ) -> Result<Transfer> {
        self.start(Operation::Pull, into, from, options.into(), false)
    }

    /// Starts to fill a peer's blocks from this cluster's, which must not change until it ends.
    ///
    /// The peer answers before any data moves, and acknowledges once all has arrived. A push that
    /// ends here between the two is [`Unconfirmed`](ErrorKind::Unconfirmed).
    pub fn push(
        &self,
        from: Part<'_>,
        to: Remote,
        options: impl Into<Options>,
    ) -> Result<Transfer> {
        self.start(Operation::Push, from, to, options.into(), false)
    }

    /// Starts a [`push`](Self::push) of layers that have yet to be computed. Each leaves as soon
    /// as the [`Layers`] say that it is, while later ones are being computed.
    pub fn push_layers(
        &self,
        from: Part<'_>,
        to: Remote,
        options: impl Into<Options>,
    ) -> Result<(Transfer, Layers)> {
        let count = from.cache.spec().layers();
        let transfer = self.start(Operation::Push, from, to, options.into(), true)?;
        let layers = Layers::new(self, transfer.id, transfer.progress.clone(), count);
        Ok((transfer, layers))
    }

    /// [Pulls](Self::pull), and waits.
    pub fn pull_blocks(
        &self,
        from: Remote,
        into: Part<'_>,
        options: impl Into<Options>,
    ) -> Result<Receipt> {
        self.pull(from, into, options)?.wait()
    }

    /// [Pushes](Self::push), and waits.
    pub fn push_blocks(
        &self,
        from: Part<'_>,
        to: Remote,
        options: impl Into<Options>,
    ) -> Result<Receipt> {
        self.push(from, to, options)?.wait()
    }

    /// Fails a request of this cluster or of a peer, unless it has ended. Its final event says
    /// when it has stopped.
    pub fn cancel(&self, request: RequestId) {
        cancel(&self.driver, request);
    }

    fn start(
        &self,
        operation: Operation,
        local: Part<'_>,
        remote: Remote,
        Options(terms): Options,
        layered: bool,
    ) -> Result<Transfer> {
        self.check_owns(local.cache)?;
        let (store, local) = (local.cache.store(), local.selection);
        let Remote { peer, target, selection: remote } = remote;
        let order = Order { operation, store, local, peer, target, remote, terms, layered };
        self.driver.call(|machine, waiters| {
            let id = machine.start(order)?;
            let (progress, driver) = (waiters.requests.add(id), Some(self.driver.clone()));
            Ok(Transfer { id, operation, progress, driver })
        })
    }
}

fn cancel(driver: &Driver, request: RequestId) {
    let error = Error::new(ErrorKind::Cancelled, "the request was cancelled");
    driver.call(|machine, _| machine.abort(request, error));
}

/// A pull or a push that is under way. It can be waited for, polled or awaited.
///
/// It ends by its timeout at the latest, and touches no block after that. Dropping it cancels it,
/// and waits until it has stopped.
#[must_use = "dropping a transfer cancels it"]
pub struct Transfer {
    id: RequestId,
    operation: Operation,
    progress: Arc<Progress<Report>>,
    /// `None` once it is detached.
    driver: Option<Arc<Driver>>,
}

impl Transfer {
    /// Its id in this cluster's [events](Cluster::events).
    pub fn id(&self) -> RequestId {
        self.id
    }

    /// Whether it has ended, well or not.
    pub fn is_finished(&self) -> bool {
        self.progress.has_ended()
    }

    /// Waits at most `patience` for it to end, and returns whether it has. It goes on if not.
    pub fn finishes_within(&self, patience: Duration) -> bool {
        self.progress.wait_for(patience).is_some()
    }

    /// Waits until it has ended.
    pub fn wait(self) -> Result<Receipt> {
        self.report().outcome
    }

    /// Waits until it has ended, and also says which blocks cannot be trusted.
    pub fn report(&self) -> Report {
        self.progress.wait()
    }

    /// Waits until a pull has brought this `layer` of the destination, or fails if the pull has.
    /// Layers arrive one by one with [`Options::by_layer`], and otherwise all together. The
    /// pull goes on after this `timeout`.
    pub fn wait_layer(&self, layer: u32, timeout: Duration) -> Result<()> {
        ensure!(self.operation == Operation::Pull, Direction, "a push's layers arrive at its peer");
        let seen = self.progress.wait_for_layer(layer, timeout);
        if !seen.arrived && seen.ending.is_none() {
            let message = format_args!("layer {layer} has not arrived after {timeout:?}");
            return Err(Error::new(ErrorKind::Timeout, message));
        }
        seen.ending.map(|report| report.outcome).transpose()?;
        ensure!(seen.arrived, Layer, "layer {layer} is not one of those that were pulled");
        Ok(())
    }

    /// Fails it, unless it has ended. When this returns, it no longer touches this cluster's blocks.
    /// That waits for no peer, but may for a device; [`Cluster::cancel`] does not wait.
    pub fn cancel(&self) {
        if let Some(driver) = &self.driver {
            cancel(driver, self.id);
            self.progress.wait();
        }
    }

    /// Lets it go on with no handle. Its end is still an [event](Cluster::events).
    pub fn detach(mut self) -> RequestId {
        self.driver = None;
        self.id
    }
}

impl Future for Transfer {
    type Output = Result<Receipt>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.progress.poll(context).map(|report| report.outcome)
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        if !self.is_finished() {
            self.cancel();
        }
    }
}

impl fmt::Debug for Transfer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Transfer({:?} {})", self.operation, self.id.0)
    }
}

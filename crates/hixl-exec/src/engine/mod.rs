mod builder;
mod core;
mod regions;

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, thread};

pub use builder::EngineBuilder;
pub(crate) use builder::{Tuning, check_count};
use parking_lot::Mutex;
use xlane_core::meter::Enrolled;
use xlane_core::{CopyRange, Error, Priority, Result};
use xlane_net::{Address, Server};

pub(crate) use self::core::{Core, engine_closed};
use crate::link::setup;
use crate::outcome::Outcome;
use crate::pending::{Pending, TimeLimit};
use crate::wire::Queue;
use crate::{Channel, Message, Peer, Receipt, Region, Stats, transfer};

/// A process's end of the data plane: one port, its regions and its links.
///
/// Clones share one engine, which closes when the last is dropped.
#[derive(Clone)]
pub struct Engine(Arc<Running>);

struct Running {
    core: Arc<Core>,
    /// `None` once the engine is closed.
    server: Mutex<Option<Server>>,
    _metrics: Enrolled,
}

impl Running {
    fn close(&self) {
        let mut server = self.server.lock();
        if server.take().is_some() {
            self.core.close();
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.close();
    }
}

impl Engine {
    /// Settings that start as the defaults: loopback, any free port, the user's secret.
    pub fn builder() -> EngineBuilder {
        EngineBuilder::new()
    }

    /// What peers pass to [`connect`](Self::connect) to reach this engine.
    pub fn address(&self) -> &Address {
        &self.core().card.address
    }

    /// Makes a new link to the engine at `address`, a `HOST:PORT`.
    ///
    /// If nothing listens there, this fails at once rather than trying again.
    pub fn connect(&self, address: impl ToString, timeout: Duration) -> Result<Peer> {
        setup::dial(self.core(), &address.to_string().parse()?, TimeLimit::start(timeout))
    }

    /// Starts a [`connect`](Self::connect).
    pub fn start_connect(
        &self,
        address: impl ToString,
        timeout: Duration,
    ) -> Result<Pending<Peer>> {
        let (address, limit) = (address.to_string().parse()?, TimeLimit::start(timeout));
        let (core, outcome) = (self.core().clone(), Outcome::new());
        let result = outcome.clone();
        let thread = thread::Builder::new().name("xlane-connect".into());
        let spawned = thread.spawn(move || result.finish(setup::dial(&core, &address, limit)));
        spawned.map_err(|cause| Error::io("cannot start a thread to connect", cause))?;
        Ok(Pending::new(outcome, limit, None))
    }

    /// The links that are up, whichever end dialled.
    pub fn peers(&self) -> Vec<Peer> {
        self.core().links().into_iter().filter(|link| link.is_established()).map(Peer::on).collect()
    }

    /// Waits for a notification, and takes all that have come. It is empty at the timeout.
    pub fn notifications(&self, timeout: Duration) -> Vec<Message> {
        self.core().mail.take(Queue::Notifications, usize::MAX, timeout)
    }

    /// The message channel with this `tag`. Messages that come before it is asked for are kept.
    /// Tags from 128 up are reserved for xlane's own crates.
    pub fn channel(&self, tag: u8) -> Channel {
        Channel { core: self.core().clone(), tag }
    }

    /// Copies between two of this engine's regions, or within one. No byte may be both read and
    /// written.
    pub fn copy(
        &self,
        src: &Region,
        dst: &Region,
        ranges: &[CopyRange],
        timeout: Duration,
    ) -> Result<Receipt> {
        let (ranges, limit) = (ranges.iter().copied(), TimeLimit::start(timeout));
        transfer::copy(self.core(), &src.node, &dst.node, ranges, Priority::Bulk, limit)
    }

    /// The counts for all links, past and present.
    pub fn stats(&self) -> Stats {
        self.core().counters.snapshot(&self.core().links(), &self.core().registry)
    }

    /// Stops listening, closes every link, discards unread messages and ends the threads. It
    /// waits up to a second for peers to take the messages already sent, and to close their
    /// imports of its device memory.
    ///
    /// Regions can still be read, written and closed by their owner.
    pub fn close(&self) {
        self.0.close();
    }

    pub(crate) fn core(&self) -> &Arc<Core> {
        &self.0.core
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Engine({})", self.address())
    }
}

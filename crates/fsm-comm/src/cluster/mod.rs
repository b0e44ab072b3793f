//! The public face: handles that make calls on the driver.

mod cache;
mod copy;
mod events;
mod layers;
mod lease;
mod links;
mod options;
mod part;
mod regions;
mod transfer;

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use hixl_exec::{Access, Address, Engine, Registered};
use parking_lot::Mutex;
use xlane_core::ErrorKind;
use xlane_core::meter::{self, Enrolled};

pub use self::cache::{Cache, Location, View};
pub use self::events::Events;
pub use self::layers::Layers;
use self::layers::Watcher;
pub use self::lease::{Lease, LeaseTerms};
pub use self::options::Options;
pub use self::part::{Part, RegionRange, Remote};
pub use self::regions::Exposed;
pub use self::transfer::Transfer;
use crate::driver::Driver;
use crate::wire::Card;
use crate::{ClusterId, Error, Result, Role};

/// Starts the names of the regions that a cluster makes in its engine.
const REGION_PREFIX: &str = "fsm-comm";

/// One worker's caches, leases and links. Any number of threads may share it.
///
/// Dropping it [closes](Self::close) it.
pub struct Cluster {
    id: ClusterId,
    engine: Engine,
    driver: Arc<Driver>,
    watcher: Arc<Watcher>,
    running: Mutex<Option<Running>>,
    _metrics: Enrolled,
}

struct Running {
    thread: JoinHandle<()>,
    /// Its name keeps a second cluster, which would take our messages, off the engine.
    _claim: Registered<[u8; 1]>,
}

/// The settings of a [`Cluster`].
#[derive(Debug)]
#[must_use]
pub struct ClusterBuilder {
    engine: Engine,
    id: ClusterId,
    role: Role,
    grace: Duration,
}

impl ClusterBuilder {
    /// How long a transfer that is under way when its lease expires or is released may still take
    /// before it is failed. More lets slow transfers finish; less returns blocks sooner when a
    /// reader has frozen. The default is one second.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// Starts the cluster's thread. An engine carries one cluster at a time.
    pub fn build(self) -> Result<Cluster> {
        let Self { engine, id, role, grace } = self;
        let claim =
            engine.register(REGION_PREFIX, [0], Access::empty()).map_err(
                |refused| match refused.error.kind() {
                    kind @ ErrorKind::AlreadyExists => {
                        Error::new(kind, "this engine has a cluster already")
                    }
                    _ => refused.into(),
                },
            )?;
        let life = RandomState::new().hash_one(std::process::id());
        let card = Card { id, role, life, address: engine.address().to_string().into() };
        let driver = Arc::new(Driver::new(&engine, card, grace));
        let thread = spawn("xlane-cluster", {
            let driver = driver.clone();
            move || driver.run()
        })?;
        let running = Mutex::new(Some(Running { thread, _claim: claim }));
        let theirs = driver.clone();
        let _metrics = meter::enrol(move |sheet| theirs.report(sheet));
        Ok(Cluster { id, engine, driver, watcher: Arc::default(), running, _metrics })
    }
}

impl Cluster {
    /// A cluster with the default settings. Its `id` must differ from those of all its peers.
    pub fn new(engine: &Engine, id: ClusterId, role: Role) -> Result<Self> {
        Self::builder(engine, id, role).build()
    }

    /// A cluster with other settings.
    pub fn builder(engine: &Engine, id: ClusterId, role: Role) -> ClusterBuilder {
        ClusterBuilder { engine: engine.clone(), id, role, grace: Duration::from_secs(1) }
    }

    /// Its id.
    pub fn id(&self) -> ClusterId {
        self.id
    }

    /// The engine that it runs on.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// What peers pass to [`link`](Self::link).
    pub fn address(&self) -> &Address {
        self.engine.address()
    }

    /// Its role.
    pub fn role(&self) -> Role {
        self.driver.call(|machine, _| machine.role())
    }

    /// Switches its role, and tells its peers. Links stay up, and open requests go on.
    pub fn set_role(&self, role: Role) {
        self.driver.call(|machine, _| machine.set_role(role));
    }

    /// Unlinks every peer by force, withdraws every lease, and waits until all requests have
    /// stopped. The engine stays open, and the owner can still read and write its caches.
    pub fn close(&self) {
        let mut running = self.running.lock();
        if let Some(Running { thread, _claim }) = running.take() {
            self.driver.close();
            join(thread);
        }
        self.watcher.close();
        self.driver.call(|_, waiters| waiters.end_events());
    }

    /// Refuses a handle that another cluster made.
    fn check_owns(&self, cache: &Cache) -> Result<()> {
        if cache.belongs_to(&self.driver) {
            return Ok(());
        }
        let message = format_args!("{} does not belong to {}", cache.id(), self.id);
        Err(Error::new(ErrorKind::InvalidArgument, message))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.close();
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cluster({} at {})", self.id.0, self.address())
    }
}

fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let spawned = thread::Builder::new().name(name.into()).spawn(run);
    Ok(spawned.map_err(|cause| xlane_core::Error::io("cannot start a thread", cause))?)
}

/// A user's waker or callback may drop the cluster on one of its own threads.
fn join(thread: JoinHandle<()>) {
    if thread.thread().id() != thread::current().id() && thread.join().is_err() {
        tracing::error!("a thread of the cluster has panicked");
    }
}

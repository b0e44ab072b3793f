//! What every accelerator has in common: ownership, checks, streams and sharing.
//!
//! A back end is only a set of raw calls. Everything here owns what it names and keeps alive what
//! it depends on, so the driver gets things back in the order that it demands, whatever order they
//! are dropped in, and on whatever thread.

#[expect(unsafe_code)]
mod copy;
#[expect(unsafe_code)]
#[allow(dead_code, reason = "each back end needs only part of what it is told")]
pub(crate) mod driver;
#[expect(unsafe_code)]
mod handle;
#[expect(unsafe_code)]
mod kernel;
mod launch_config;
#[expect(unsafe_code)]
mod memory;
mod opened;
#[expect(unsafe_code)]
pub(crate) mod sharing;
mod stream;
mod table;
#[expect(unsafe_code)]
mod virtual_memory;

use std::any::Any;
use std::sync::{Arc, Weak};
use std::{fmt, ptr};

use driver::{Backend, Driver};
pub use kernel::{Function, Module};
pub use launch_config::{EngineKind, LaunchConfig};
use memory::{DeviceMemory, Origin};
use opened::Opened;
pub(crate) use opened::check_thread;
use parking_lot::Mutex;
use table::Table;
pub use virtual_memory::{PhysicalMemory, Reservation};
use xlane_core::{
    Capabilities, CopyRange, Device, DeviceId, Error, ErrorKind, Event, Importer, Memory,
    MemoryKind, Priority, Result, Stream,
};

use crate::DeviceInfo;

/// A [`Device`] that is not the host, with what only such devices have: borrowed device pointers,
/// peer access, virtual memory and kernels.
pub struct Accelerator {
    me: Weak<Self>,
    ordinal: u32,
    /// The devices that this one has been given access to. One that is reopened is a stranger.
    peers: Mutex<Vec<Weak<Self>>>,
    opened: Opened,
}

impl Accelerator {
    pub(crate) fn open(backend: &Backend, ordinal: u32) -> Result<Arc<Self>> {
        static OPEN: Table<(&str, u32), Accelerator> = Table::new();
        let device = OPEN.get_or_make((backend.name, ordinal), |listing| {
            check_thread()?;
            let (opened, peers) =
                (Opened::new((backend.open)(ordinal)?, listing), Mutex::default());
            Ok(Arc::new_cyclic(|me| Self { me: me.clone(), ordinal, peers, opened }))
        });
        let id = DeviceId::new(backend.name, ordinal);
        device.map_err(|error| error.context(format_args!("cannot open {id}")))
    }

    /// `device` as what it is, if it is an accelerator.
    pub fn of(device: &dyn Device) -> Result<&Self> {
        (device as &dyn Any).downcast_ref().ok_or_else(|| {
            let message = format_args!("{} is not an accelerator", device.id());
            Error::new(ErrorKind::Unsupported, message)
        })
    }

    /// What the device is.
    pub fn info(&self) -> &DeviceInfo {
        &self.opened.description().info
    }

    /// Lets this device and `peer` reach each other's memory, for as long as both are open.
    ///
    /// A copy between them, or a launch that names the other's memory, does this by itself.
    pub fn enable_peer_access(&self, peer: &Self) -> Result<()> {
        if self.backend() != peer.backend() {
            let message = format_args!("{} cannot reach memory on {}", self.id(), peer.id());
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        self.reach(peer)?;
        peer.reach(self)
    }

    fn reach(&self, peer: &Self) -> Result<()> {
        let mut peers = self.peers.lock();
        if !self.is(peer) && !peers.iter().any(|known| known.ptr_eq(&peer.me)) {
            self.driver()?.enable_peer_access(peer.ordinal)?;
            peers.retain(|known| known.strong_count() > 0);
            peers.push(peer.me.clone());
        }
        Ok(())
    }

    /// Enables the access that work on this device needs to `memory`, which may be another's.
    fn reach_memory(&self, memory: &DeviceMemory) -> Result<()> {
        if !self.is(&memory.device) && memory.origin != Origin::Allocated {
            let (id, theirs) = (self.id(), memory.device());
            let message = format_args!(
                "{id} cannot reach what {theirs} has imported or mapped; use a stream of {theirs}"
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        self.enable_peer_access(&memory.device)
    }

    pub(crate) fn driver(&self) -> Result<&dyn Driver> {
        self.opened.driver()
    }

    fn is(&self, other: &Self) -> bool {
        ptr::eq(self, other)
    }

    fn backend(&self) -> &'static str {
        self.id().backend
    }

    fn location(&self) -> u64 {
        self.opened.description().location
    }

    fn shared(&self) -> Arc<Self> {
        self.me.upgrade().expect("an accelerator exists only inside an `Arc`")
    }
}

impl Device for Accelerator {
    fn id(&self) -> DeviceId {
        self.info().id
    }

    fn capabilities(&self) -> Capabilities {
        self.info().capabilities
    }

    fn bind_thread(&self) -> Result<()> {
        self.driver()?.bind_thread()
    }

    fn alloc(&self, kind: MemoryKind, size: u64) -> Result<Arc<dyn Memory>> {
        memory::alloc(self, kind, size)
    }

    fn pin(&self, memory: Arc<dyn Memory>) -> Result<Arc<dyn Memory>> {
        memory::pin(self, memory)
    }

    fn create_stream(&self, priority: Priority) -> Result<Arc<dyn Stream>> {
        Ok(Arc::new(stream::DeviceStream::create(self, priority)?))
    }

    fn create_event(&self) -> Result<Arc<dyn Event>> {
        Ok(Arc::new(stream::DeviceEvent::new(self.id())))
    }

    fn copy(
        &self,
        src: &Arc<dyn Memory>,
        dst: &Arc<dyn Memory>,
        ranges: &[CopyRange],
    ) -> Result<()> {
        copy::now(self, src, dst, ranges)
    }

    fn importer(&self) -> Result<Importer> {
        self.driver()?.importer()
    }

    fn export(&self, memory: &Arc<dyn Memory>, importer: Importer) -> Result<Vec<u8>> {
        sharing::export(self, memory, importer)
    }

    fn import(&self, exported: &[u8]) -> Result<Arc<dyn Memory>> {
        sharing::import(self, exported)
    }
}

impl fmt::Debug for Accelerator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Accelerator({})", self.id())
    }
}

fn invalid(message: impl fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

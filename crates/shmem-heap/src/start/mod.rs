//! From settings to a working heap.

mod meeting;
mod settings;
mod steps;

use std::fmt;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

pub use steps::{Allocated, Bound, Mapped, Probed, Reserved};
use xlane_core::{Device, Result};
use xlane_net::Secret;
use xlane_net::rendezvous::Job;

use crate::patience::Interrupt;
use crate::{Heap, network};

/// How ranks map each other's slices of the device heap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sharing {
    /// Virtual memory if every rank's device has it, and otherwise IPC.
    #[default]
    Auto,
    /// Reserved addresses, into which physical memory is mapped.
    VirtualMemory,
    /// The driver's export and import of an ordinary allocation.
    Ipc,
}

/// Settings for an instance. Every rank must ask for the same heaps.
#[must_use]
pub struct HeapBuilder {
    job: Option<Job>,
    name: String,
    host: Option<String>,
    pub(crate) network: network::Settings,
    secret: Option<Secret>,
    host_bytes: u64,
    device: Option<(Arc<dyn Device>, u64)>,
    sharing: Sharing,
    adopted: Vec<OwnedFd>,
    timeout: Option<Duration>,
    interrupt: Option<Interrupt>,
}

impl Default for HeapBuilder {
    fn default() -> Self {
        Self {
            job: None,
            name: String::new(),
            host: None,
            network: Default::default(),
            secret: None,
            host_bytes: 1 << 30,
            device: None,
            sharing: Sharing::Auto,
            adopted: Vec::new(),
            timeout: None,
            interrupt: None,
        }
    }
}

impl HeapBuilder {
    /// This process's place among the ranks. The default is [`Job::from_env`].
    pub fn job(self, job: Job) -> Self {
        Self { job: Some(job), ..self }
    }

    /// Tells this instance from others that threads of the same job start at the same time.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Has this rank share memory only with those that give the same `name`, and reach the rest
    /// through the network. The default is `XLANE_HEAP_HOST_NAME`, which is seldom set: ranks in
    /// different kernels or network namespaces are apart anyway.
    pub fn host_name(self, name: impl Into<String>) -> Self {
        Self { host: Some(name.into()), ..self }
    }

    /// What the ranks must prove to each other. The default is [`Secret::load`].
    pub fn secret(self, secret: Secret) -> Self {
        Self { secret: Some(secret), ..self }
    }

    /// The size of each rank's host heap, rounded up to 2 MiB; 0 for none. The default is 1 GiB.
    /// Only addresses are taken at first, and memory as it is allocated.
    pub fn host_bytes(self, host_bytes: u64) -> Self {
        Self { host_bytes, ..self }
    }

    /// Adds a heap of `bytes`, rounded up to 2 MiB, on this rank's `device`. It is taken at once.
    pub fn device_heap(self, device: Arc<dyn Device>, bytes: u64) -> Self {
        Self { device: Some((device, bytes)), ..self }
    }

    /// How the device heap is shared.
    pub fn sharing(self, sharing: Sharing) -> Self {
        Self { sharing, ..self }
    }

    /// Makes memory that exists already symmetric: see [`Heap::adopted`]. The `file` is a memfd
    /// that is sealed against shrinking, as [`HostMemory::export`] gives, of one size on all ranks.
    ///
    /// [`HostMemory::export`]: xlane_device::host::HostMemory::export
    #[doc(hidden)]
    pub fn adopt(mut self, file: OwnedFd) -> Self {
        self.adopted.push(file);
        self
    }

    /// How long any one wait for another rank may last, from start-up on. The default is
    /// `XLANE_HEAP_TIMEOUT`, or else 5 minutes.
    ///
    /// A death is noticed at once, so this only bounds a rank that is slow, frozen or absent. One on
    /// another host counts as dead once it has been silent for its engine's `peer_timeout`.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Has long waits on the running heap ask `interrupt`, about every 16 ms and on their own
    /// thread, whether to give up with [`Cancelled`](crate::ErrorKind::Cancelled).
    #[doc(hidden)]
    pub fn interrupt(self, interrupt: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { interrupt: Some(Arc::new(interrupt)), ..self }
    }

    /// Takes every step of the [start](crate::life). Collective.
    pub fn build(self) -> Result<Heap> {
        self.bind()?.reserve()?.allocate()?.map()?.probe()?.publish()
    }
}

impl fmt::Debug for HeapBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { job, host_bytes, device, .. } = self;
        let mut fields = f.debug_struct("HeapBuilder");
        fields.field("job", job).field("host_bytes", host_bytes).field("device", device);
        fields.finish_non_exhaustive()
    }
}

//! What a link has only when both ends are on one host: ways to reach the peer's memory.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use xlane_core::Deadline;
use xlane_device::host::{HostMemory, View};
use xlane_net::descriptors;

use super::Link;
use crate::memory::{Node, PeerWords, Watch};
use crate::wire::Frame;

pub(crate) struct Neighbour {
    pub(crate) words: PeerWords,
    /// `None` if the peer is outside this process namespace.
    pid: Option<u32>,
    /// The peer's sockets can outlive it in a child that it forked, but this cannot be fooled.
    process: Option<OwnedFd>,
    cross_memory_denied: AtomicBool,
    /// Carries pools' descriptors. Each is sent before the first frame that names its pool, and
    /// collected when that frame is handled.
    socket: OwnedFd,
    mapped: RwLock<FxHashMap<u64, Arc<Pool>>>,
    shared: Mutex<FxHashMap<u64, Option<Watch>>>,
}

impl Neighbour {
    pub(super) fn new(socket: OwnedFd, words: PeerWords, pid: Option<u32>) -> Self {
        let (cross_memory_denied, mapped, shared) = Default::default();
        let open = |pid| pidfd_open(Pid::from_raw(pid as i32)?, PidfdFlags::empty()).ok();
        Self {
            words,
            pid,
            process: pid.and_then(open),
            cross_memory_denied,
            socket,
            mapped,
            shared,
        }
    }

    /// Becomes readable when the peer exits.
    pub(super) fn process(&self) -> Option<BorrowedFd<'_>> {
        self.process.as_ref().map(AsFd::as_fd)
    }

    pub(super) fn has_exited(&self) -> bool {
        self.process().is_some_and(|process| shows(process, PollFlags::IN))
    }

    /// Whether the peer can no longer be using device memory, its own or ours. One that cannot be
    /// watched keeps its socket open for as long as it has an import.
    pub(crate) fn is_gone(&self) -> bool {
        match self.process {
            Some(_) => self.has_exited(),
            None => shows(self.socket.as_fd(), PollFlags::HUP),
        }
    }

    /// The peer's process id, if `process_vm_readv` on it is worth trying.
    pub(crate) fn readable_process(&self) -> Option<u32> {
        self.pid.filter(|_| !self.cross_memory_denied.load(Ordering::Relaxed))
    }

    pub(crate) fn deny_cross_memory(&self) {
        self.cross_memory_denied.store(true, Ordering::Relaxed);
    }

    /// One of the peer's pools. If it could not be mapped, the paths for unpooled memory serve.
    pub(crate) fn pool(&self, pool: u64) -> Option<Arc<Pool>> {
        let known = self.mapped.read().get(&pool).cloned();
        known.or_else(|| self.collect(|mapped| mapped.get(&pool).cloned()))
    }

    pub(super) fn unmap(&self, pool: u64) {
        self.collect(|mapped| mapped.remove(&pool));
    }

    /// Maps the pools that have been sent, and then runs `action` on all that are mapped.
    fn collect<T>(&self, action: impl FnOnce(&mut FxHashMap<u64, Arc<Pool>>) -> T) -> T {
        let mut mapped = self.mapped.write();
        while let Ok((pool, file)) = descriptors::receive(self.socket.as_fd(), now()) {
            match HostMemory::import(file.as_fd()) {
                Ok(memory) => drop(mapped.insert(pool, Arc::new(Pool(Some(memory))))),
                Err(error) => tracing::warn!("falling back from the pooled path: {error}"),
            }
        }
        action(&mut mapped)
    }
}

/// A peer's pool, mapped for reading.
pub(crate) struct Pool(Option<HostMemory>);

impl Pool {
    /// From this size, unmapping is too slow for a thread that serves other peers. Ours is often
    /// the last mapping, and then removing it frees every page.
    const SLOW_TO_UNMAP: u64 = 64 << 20;

    #[inline]
    pub(crate) fn view(&self) -> View<'_> {
        self.0.as_ref().map_or([][..].into(), HostMemory::view)
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if self.view().len() >= Self::SLOW_TO_UNMAP {
            let memory = self.0.take();
            // If no thread can be had, the closure is dropped here, and the memory with it.
            let _ = thread::Builder::new().name("xlane-unmap".into()).spawn(move || drop(memory));
        }
    }
}

impl Link {
    /// Gives the peer the pool that `node` is in, if there is one and the peer lacks it.
    pub(crate) fn share(self: &Arc<Self>, node: &Arc<Node>) {
        let (Some(pool), Some(neighbour)) = (node.place.pool(), self.neighbour()) else {
            return;
        };
        let root = node.outermost();
        {
            let mut shared = neighbour.shared.lock();
            let send = || {
                let held = root.hold().ok()?;
                descriptors::send(neighbour.socket.as_fd(), pool, held.pool()?, now()).ok()
            };
            if shared.contains_key(&pool) || send().is_none() {
                return;
            }
            shared.insert(pool, None);
        }
        let link = Arc::downgrade(self);
        let watch = root.watch(move |_| {
            let Some(link) = link.upgrade() else { return };
            let _watch = link.neighbour().map(|neighbour| neighbour.shared.lock().remove(&pool));
            link.send(&Frame::Unshare { pool });
        });
        if let Some(kept) = neighbour.shared.lock().get_mut(&pool) {
            *kept = Some(watch);
        }
    }
}

fn shows(descriptor: BorrowedFd<'_>, event: PollFlags) -> bool {
    let mut polled = [PollFd::new(&descriptor, event)];
    poll(&mut polled, Some(&Timespec::default())).is_ok() && polled[0].revents().contains(event)
}

fn now() -> Deadline {
    Deadline::after(Duration::ZERO)
}

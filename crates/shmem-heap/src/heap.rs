use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use xlane_core::{Device, Error, ErrorKind, Memory, Rank, Result};
use xlane_device::host::ViewMut;

use crate::allocation::Arenas;
use crate::control::Keeper;
use crate::device::DeviceHeap;
use crate::instance::Instance;
use crate::streams::Submitted;
use crate::symmetric::{Extent, Segment};
use crate::windows::Windows;
use crate::{Element, HeapBuilder, Slice, Team};

/// One of an instance's two heaps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Space {
    /// Host memory, on which every operation works.
    Host,
    /// An accelerator's memory, which can be copied to and from.
    Device,
}

/// How this rank reaches another's slice. The numbers are those of the state table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reach {
    /// It is this rank's own.
    Own = 1,
    /// It is mapped here, and is as near as this rank's own.
    Mapped = 2,
    /// It is mapped from another device, so the host reaches it by way of this rank's device.
    PeerDevice = 3,
    /// It is on another host, and is not mapped. Operations on it cross the network.
    Network = 4,
}

/// One rank's end of a symmetric heap. Any thread may use it.
///
/// A *collective* call must be made by every rank, in the same order and with the same arguments.
/// Dropping a heap leaves the job at once, which fails every wait on this rank; ranks that end
/// together call [`finalize`](Self::finalize).
#[derive(Debug)]
pub struct Heap {
    pub(crate) instance: Arc<Instance>,
    pub(crate) windows: Arc<Windows>,
    pub(crate) arenas: Mutex<Arenas>,
    pub(crate) timeout: Duration,
    pub(crate) submitted: Submitted,
    // In this order: a rank lets go of the others' memory before it is seen to have left.
    pub(crate) device: Option<DeviceHeap>,
    pub(crate) presence: Presence,
    pub(crate) world: Team,
}

/// Being in the job.
#[derive(Debug)]
pub(crate) struct Presence {
    pub(crate) instance: Arc<Instance>,
    pub(crate) _keeper: Keeper,
}

impl Drop for Presence {
    fn drop(&mut self) {
        // A forked child has none of the engine's threads, so it must never drop that.
        if self.instance.is_inherited() {
            return std::mem::forget(self.instance.clone());
        }
        self.instance.network.iter().for_each(|network| network.leave());
        // Teams may outlive the heap, and must not keep the device open.
        self.instance.table.lock().take();
    }
}

impl Heap {
    /// Settings for a new instance. A process may have any number, each with ranks of its own.
    pub fn builder() -> HeapBuilder {
        HeapBuilder::default()
    }

    /// This rank.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.instance.rank
    }

    /// The number of ranks.
    #[inline]
    pub fn ranks(&self) -> u32 {
        self.instance.ranks
    }

    /// The team of all ranks. Allocation and [`barrier`](Self::barrier) count as its calls.
    #[inline]
    pub fn world(&self) -> &Team {
        &self.world
    }

    /// [Completes](Self::quiet) this rank's operations, and waits until every rank has. Collective.
    #[inline]
    pub fn barrier(&self) -> Result<()> {
        self.fence()?;
        self.world.barrier()
    }

    /// Replaces the [timeout](HeapBuilder::timeout) that the heap started with. Teams that exist keep
    /// theirs, except the world.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.world = self.world.with_timeout(timeout);
        self.timeout = timeout;
    }

    /// Fails, naming them, if any ranks have died or left. This never waits.
    pub fn check_ranks(&self) -> Result<()> {
        self.instance.check_alive(self.instance.everyone())
    }

    /// The ranks that have neither died nor left, as of now.
    pub fn survivors(&self) -> Vec<Rank> {
        self.instance.everyone().filter(|&rank| self.instance.fate(rank).is_none()).collect()
    }

    /// How this rank reaches `rank`'s slice of `space`.
    pub fn reach(&self, space: Space, rank: Rank) -> Result<Reach> {
        self.instance.check_rank(rank)?;
        match space {
            Space::Device => Ok(self.device_heap()?.reach(rank)),
            Space::Host => Ok(self.instance.host_reach(rank)),
        }
    }

    /// The ranks on this one's host, itself among them, in order. Only their memory is mapped here.
    pub fn neighbours(&self) -> &[Rank] {
        &self.instance.hosts.near
    }

    /// The device that has the device heap, if there is one.
    pub fn accelerator(&self) -> Option<&Arc<dyn Device>> {
        self.device.as_ref().map(DeviceHeap::device)
    }

    /// The bytes of `slice` on `rank`, for loads and stores of your own. They must be in host memory,
    /// and the rank a [neighbour](Self::neighbours).
    #[inline]
    pub fn view<'a, T: Element>(
        &'a self,
        slice: impl Into<Slice<'a, T>>,
        rank: Rank,
    ) -> Result<ViewMut<'a>> {
        self.windows.view(slice.into().extent, rank)
    }

    /// The memory that holds `slice` on `rank`, and its offset there, for commands and kernels.
    /// The rank must be a [neighbour](Self::neighbours).
    pub fn memory<'a, T: Element>(
        &self,
        slice: impl Into<Slice<'a, T>>,
        rank: Rank,
    ) -> Result<(Arc<dyn Memory>, u64)> {
        let extent = slice.into().extent;
        let memory = match extent.segment {
            Segment::DEVICE => self.device_heap_of(extent, rank)?.slice(rank)?.clone(),
            _ => self.windows.memory(extent, rank)?.clone(),
        };
        Ok((memory, extent.offset))
    }

    /// The `bytes` at `address`, if they are this rank's share of symmetric host memory.
    ///
    /// This is for interfaces that deal in pointers: it does not ask whether they are allocated.
    #[inline]
    #[doc(hidden)]
    pub fn locate(&self, address: usize, bytes: usize) -> Option<Slice<'_, u8>> {
        self.windows.locate(address, bytes as u64).map(Slice::new)
    }

    /// All of the host heap, allocated or not, if there is one. See [`locate`](Self::locate).
    #[doc(hidden)]
    pub fn whole_host_heap(&self) -> Option<Slice<'_, u8>> {
        self.windows.whole(Segment::HOST).map(Slice::new)
    }

    /// All of the memory that was [adopted](HeapBuilder::adopt) in place `index`.
    #[doc(hidden)]
    pub fn adopted(&self, index: usize) -> Option<Slice<'_, u8>> {
        let segment = u8::try_from(index).ok()?.checked_add(Segment::FIRST_ADOPTED)?;
        self.windows.whole(Segment(segment)).map(Slice::new)
    }

    /// The table from which kernels learn where the ranks are. It is on the device, or on the host
    /// if there is no device heap, and its address never changes.
    ///
    /// It is rewritten when a team is made or dropped, and when this rank learns that another is
    /// gone. Everything in it is a little-endian `u64`:
    ///
    /// | Words | Contents |
    /// | --- | --- |
    /// | 6 | The version (1); a generation, written last; this rank; the number of ranks; the bytes in a slice; the number of team seats |
    /// | 3 for each rank | The address of its slice, or 0 on another host; its [`Reach`]; 1 while it is in the job |
    /// | 4 for each seat | The team's size, or 0; this rank's place in it; its first rank; its stride, or 0 if it has none |
    pub fn state_table(&self) -> Result<Arc<dyn Memory>> {
        let mut table = self.instance.table.lock();
        let table = table.as_mut().expect("a heap's table is published");
        table.refresh(&self.instance).map(|()| table.memory.clone())
    }

    pub(crate) fn device_heap(&self) -> Result<&DeviceHeap> {
        self.device.as_ref().ok_or_else(|| {
            let message = "this instance has no device heap; ask the builder for one";
            Error::new(ErrorKind::Unsupported, message)
        })
    }

    /// The device heap, if `extent` is in it and `rank` exists.
    pub(crate) fn device_heap_of(&self, extent: Extent, rank: Rank) -> Result<&DeviceHeap> {
        self.windows.check_instance(extent)?;
        self.instance.check_rank(rank)?;
        self.device_heap()
    }
}

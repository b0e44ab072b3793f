//! The two kinds of memory behind a node, and what can be done with either while it is held.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use xlane_core::{DeviceId, Error, ErrorKind, Memory, Result};
use xlane_device::host::{HostMemory, Stores, View, ViewMut, copy_ranges};

use super::{Key, Node};
use crate::device::{Buffer, End, Resident, Station, Tenant, Trip};
use crate::gate::{Latch, Pass};
use crate::plan::{Plan, Ranges, packed, unpacked};
use crate::wire::{Home, Place, violation};

#[derive(Clone)]
pub(crate) enum Backing {
    Host { memory: Arc<HostMemory>, pinned_by: Option<&'static str> },
    Device(Arc<Resident>),
}

/// What is known of a node's memory without holding it.
#[derive(Clone)]
pub(crate) enum Site {
    /// With the name of the back end that has pinned it, if one has.
    Host(Option<&'static str>),
    Device(Arc<Station>),
}

impl Backing {
    pub(crate) fn host(memory: Arc<HostMemory>) -> Self {
        Self::Host { memory, pinned_by: None }
    }

    /// The memory's size, if it can be a region.
    pub(super) fn check(&self) -> Result<u64> {
        match self {
            Self::Host { memory, .. } if memory.view_mut().is_none() => {
                let message = "memory that is mapped for reading only cannot be registered";
                Err(Error::new(ErrorKind::InvalidArgument, message))
            }
            Self::Host { memory, .. } => Ok(memory.size()),
            Self::Device(resident) => Ok(resident.memory().size()),
        }
    }

    /// Where the memory is, once the region with `key` owns it.
    pub(super) fn locate(&self, key: Key) -> (Place, Site) {
        let (address, home, site) = match self {
            Self::Host { memory, pinned_by } => {
                let home = memory.export().map_or(Home::Caller, |_| Home::Pool(key.generation));
                (memory.view().as_ptr().expose_provenance() as u64, home, Site::Host(*pinned_by))
            }
            Self::Device(it) => {
                (it.memory().address(), Home::Device(key), Site::Device(it.station.clone()))
            }
        };
        (Place { address, offset: 0, home }, site)
    }
}

impl Site {
    #[inline]
    pub(crate) fn station(&self) -> Option<&Arc<Station>> {
        if let Self::Device(station) = self { Some(station) } else { None }
    }

    pub(crate) fn device(&self) -> DeviceId {
        self.station().map_or(DeviceId::HOST, |station| station.device.id())
    }

    /// The back end whose devices can copy to and from the memory by themselves.
    pub(crate) fn backend(&self) -> Option<&'static str> {
        match self {
            Self::Host(pinned_by) => *pinned_by,
            Self::Device(station) => Some(station.device.id().backend),
        }
    }
}

/// A node's memory, kept open for one chunk.
pub(crate) struct Held<'a> {
    pub(super) node: &'a Node,
    pub(super) backing: Pass<'a, Backing>,
    pub(crate) latch: &'a Latch,
}

/// Who can touch the bytes.
pub(crate) enum Reach<'a> {
    Host(ViewMut<'a>),
    /// Only this station can, by way of the memory's [`end`](Held::end).
    Device(&'a Arc<Station>),
}

impl Held<'_> {
    pub(crate) fn node(&self) -> &Node {
        self.node
    }

    pub(crate) fn backing(&self) -> &Backing {
        &self.backing
    }

    #[inline]
    pub(crate) fn reach(&self) -> Reach<'_> {
        match &*self.backing {
            Backing::Host { memory, .. } => {
                let whole = memory.view_mut().expect("only writable memory is registered");
                Reach::Host(whole.slice(self.node.place.offset, self.node.bounds.size))
            }
            Backing::Device(resident) => Reach::Device(&resident.station),
        }
    }

    /// The memory, for a device to copy to or from.
    pub(crate) fn end(&self) -> End<'_> {
        let tenant: Arc<dyn Tenant> = match &*self.backing {
            Backing::Host { memory, .. } => Arc::new(memory.clone() as Arc<dyn Memory>),
            Backing::Device(resident) => resident.clone(),
        };
        End { tenant, start: self.node.place.offset, latch: Some(self.latch) }
    }

    pub(crate) fn pool(&self) -> Option<BorrowedFd<'_>> {
        if let Backing::Host { memory, .. } = &*self.backing { memory.export() } else { None }
    }

    pub(crate) fn resident(&self) -> Option<&Arc<Resident>> {
        if let Backing::Device(resident) = &*self.backing { Some(resident) } else { None }
    }

    /// Copies the sources of a chunk's `ranges`, which fit in a [`Buffer`], to the host.
    #[inline]
    pub(crate) fn copy_to(
        &self,
        trip: Trip<'_>,
        dst: ViewMut<'_>,
        ranges: impl Ranges,
        stores: Stores,
    ) -> Result<()> {
        match self.reach() {
            Reach::Host(src) => copy_ranges(src.view(), dst, ranges, stores),
            Reach::Device(station) => {
                let buffer = station.download(trip, &self.end(), ranges.clone())?;
                copy_ranges(buffer.view().view(), dst, unpacked(ranges), stores);
            }
        }
        Ok(())
    }

    /// Fills `out` with the sources of `plan`, end to end.
    pub(crate) fn pack(&self, trip: Trip<'_>, plan: &Plan, out: &mut [u8]) -> Result<()> {
        let out = ViewMut::from(out);
        plan.split(plan.whole(), Buffer::BYTES).try_for_each(|(at, chunk)| {
            let ranges = packed(plan.ranges_of(chunk));
            self.copy_to(trip, out.slice(at, chunk.len), ranges, Stores::Cached)
        })
    }

    /// Puts what [`pack`](Self::pack) made in the destinations of `plan`.
    pub(crate) fn unpack(&self, trip: Trip<'_>, plan: &Plan, bytes: &[u8]) -> Result<()> {
        let bytes = View::from(bytes);
        if bytes.len() != plan.bytes() {
            let (sent, wanted) = (bytes.len(), plan.bytes());
            return Err(violation(format_args!("it sent {sent} bytes of {wanted}")));
        }
        match self.reach() {
            Reach::Host(dst) => {
                copy_ranges(bytes, dst, unpacked(plan.ranges().iter().copied()), Stores::Cached);
                Ok(())
            }
            Reach::Device(station) => {
                plan.split(plan.whole(), Buffer::BYTES).try_for_each(|(at, chunk)| {
                    let buffer = station.buffer()?;
                    buffer.view().slice(0, chunk.len).copy_from(bytes.slice(at, chunk.len));
                    station.upload(trip, buffer, &self.end(), plan.ranges_of(chunk))
                })
            }
        }
    }
}

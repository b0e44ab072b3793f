//! The steps of the start. Each does its own part and then has the ranks agree on the outcome, so a
//! failure anywhere is the same error everywhere. What a step holds is undone by dropping it.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use parking_lot::Mutex;
use xlane_core::{Device, DeviceId, Memory, Result};
use xlane_device::host::{HostMemory, Reservation};

use super::HeapBuilder;
use super::meeting::{DeviceSlices, MOST_ALIGNMENT, Meeting};
use super::settings::Plan;
use crate::Heap;
use crate::allocation::Arenas;
use crate::device::{Addresses, DeviceHeap, OwnSlice};
use crate::symmetric::Segment;
use crate::table::StateTable;
use crate::team::{Membership, Team};
use crate::windows::Windows;

/// The ranks have met, and agree on their settings.
#[derive(Debug)]
pub struct Bound {
    device: Option<Arc<dyn Device>>,
    adopted: Vec<OwnedFd>,
    meeting: Meeting,
}

/// Addresses are set aside for every rank's slices.
#[derive(Debug)]
pub struct Reserved {
    host: Vec<Reservation>,
    device: Option<Addresses>,
    adopted: Vec<OwnedFd>,
    meeting: Meeting,
}

/// This rank has its own slices.
#[derive(Debug)]
pub struct Allocated {
    /// This rank's slice, and the places for the others'.
    host: Option<(HostMemory, Vec<Reservation>)>,
    device: Option<(Addresses, OwnSlice)>,
    adopted: Vec<OwnedFd>,
    meeting: Meeting,
}

/// The slices of every rank on this host are mapped here.
#[derive(Debug)]
pub struct Mapped {
    windows: Windows,
    device: Option<DeviceSlices>,
    meeting: Meeting,
}

/// It is known how each rank is reached.
#[derive(Debug)]
pub struct Probed {
    windows: Windows,
    device: Option<DeviceHeap>,
    meeting: Meeting,
}

impl HeapBuilder {
    /// Meets the other ranks, and checks that all ask for the same.
    pub fn bind(self) -> Result<Bound> {
        let meeting = Meeting::open(&self)?;
        Ok(Bound { device: self.device.map(|(device, _)| device), adopted: self.adopted, meeting })
    }
}

impl Bound {
    /// Sets addresses aside for every rank's slices.
    pub fn reserve(mut self) -> Result<Reserved> {
        let Plan { host_bytes, device_bytes, is_virtual, .. } = self.meeting.plan;
        let (ranks, align) = (self.meeting.plan.hosts.near.len(), self.meeting.host_alignment());
        let reserve = || {
            let slices = if host_bytes == 0 { 0 } else { ranks };
            let host = (0..slices).map(|_| Reservation::new(host_bytes, align));
            let device =
                self.device.map(|it| Addresses::reserve(it, device_bytes, ranks, is_virtual));
            Ok((host.collect::<Result<_>>()?, device.transpose()?))
        };
        let (host, device) = self.meeting.settle("reserve addresses", reserve())?;
        Ok(Reserved { host, device, adopted: self.adopted, meeting: self.meeting })
    }
}

impl Reserved {
    /// Allocates this rank's slices.
    pub fn allocate(mut self) -> Result<Allocated> {
        let (instance, mut places) = (self.meeting.instance.clone(), self.host);
        let allocate = || {
            let own = (!places.is_empty()).then(|| places.remove(instance.place()));
            let host = own.map(Reservation::shared_sparse).transpose()?.map(|own| (own, places));
            let device = self.device.map(|at| at.allocate(instance).map(|own| (at, own)));
            Ok((host, device.transpose()?))
        };
        let (host, device) = self.meeting.settle("allocate the heap", allocate())?;
        Ok(Allocated { host, device, adopted: self.adopted, meeting: self.meeting })
    }
}

impl Allocated {
    /// Hands this rank's slices to the others, and maps theirs.
    pub fn map(self) -> Result<Mapped> {
        let Self { mut meeting, host, device, adopted } = self;
        let (id, me) = (meeting.instance.id, meeting.instance.rank);
        let mut segments = vec![Vec::new(); Segment::FIRST_ADOPTED.into()];
        if let Some((own, places)) = host {
            let (own, mut places) = (Arc::new(own), places.into_iter());
            let file = own.export().expect("a slice is shared memory");
            segments[usize::from(Segment::HOST.0)] = meeting.exchange(file, |owner, file| {
                let place = (owner != me).then(|| places.next()).flatten();
                place.map_or(Ok(own.clone()), |place| place.import_writable(file).map(Arc::new))
            })?;
        }
        for (own, bytes) in adopted.iter().zip(meeting.plan.adopted_bytes.clone()) {
            segments.push(meeting.exchange(own.as_fd(), |_, file| {
                Reservation::new(bytes, 1)?.import_writable(file).map(Arc::new)
            })?);
        }
        let device = device.map(|(at, own)| meeting.exchange_on_device(at, own)).transpose()?;
        Ok(Mapped { windows: Windows::new(id, me, segments), device, meeting })
    }
}

impl Mapped {
    /// Works out how each rank is reached, by trying.
    pub fn probe(mut self) -> Result<Probed> {
        let rank = self.meeting.instance.rank;
        let probe = |DeviceSlices { device, all, own }| DeviceHeap::probe(rank, device, all, own);
        let instance = self.meeting.instance.clone();
        let device = self.device.map(probe).transpose().and_then(|device| {
            let own = device.as_ref();
            instance.network.iter().try_for_each(|it| it.expose(&instance, &self.windows, own))?;
            Ok(device)
        });
        let device = self.meeting.settle("reach every rank", device)?;
        Ok(Probed { windows: self.windows, device, meeting: self.meeting })
    }
}

impl Probed {
    /// Writes the [state table](Heap::state_table) to the device. The heap is then ready.
    pub fn publish(mut self) -> Result<Heap> {
        let instance = self.meeting.instance.clone();
        let world = Membership::of_world(instance.clone());
        let table = self.table();
        *instance.table.lock() = Some(self.meeting.settle("publish the state table", table)?);

        let host = (self.meeting.plan.host_bytes, self.meeting.host_alignment().max(64));
        let on_device =
            self.device.iter().flat_map(|heap| instance.everyone().flat_map(|it| heap.slice(it)));
        let (bytes, align) = on_device.fold((0, MOST_ALIGNMENT), |(_, align), slice| {
            (slice.size(), align.min(1 << slice.address().trailing_zeros().min(63)))
        });
        let device = self.meeting.least([bytes, align])?.into();
        let Self { windows, device: device_heap, meeting: Meeting { timeout, presence, .. } } =
            self;
        let windows = Arc::new(windows);
        Ok(Heap {
            world: Team::new(world, windows.clone(), timeout),
            presence,
            arenas: Mutex::new(Arenas::new(host, device)),
            submitted: Default::default(),
            device: device_heap,
            instance,
            windows,
            timeout,
        })
    }

    fn table(&self) -> Result<StateTable> {
        let instance = &self.meeting.instance;
        if let Some(heap) = &self.device {
            let address = |rank| heap.slice(rank).map_or(0, |slice| slice.address());
            let slices = instance.everyone().map(|rank| (address(rank), heap.reach(rank)));
            let bytes = heap.own.memory().size();
            return StateTable::publish(instance, heap.device().clone(), bytes, slices.collect());
        }
        let whole = self.windows.whole(Segment::HOST);
        let slices = instance.everyone().map(|rank| {
            let slice = whole.and_then(|whole| self.windows.memory(whole, rank).ok());
            (slice.map_or(0, |slice| slice.address()), instance.host_reach(rank))
        });
        let (host, bytes) = (xlane_device::open(DeviceId::HOST)?, self.meeting.plan.host_bytes);
        StateTable::publish(instance, host, bytes, slices.collect())
    }
}

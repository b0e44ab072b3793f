//! Making a rank's slice of the device heap, and getting it to the others: by virtual memory or IPC.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use xlane_core::{Device, Importer, Memory, MemoryKind, Result};
use xlane_device::Accelerator;
use xlane_device::accelerator::{PhysicalMemory, Reservation};

use crate::instance::Instance;

/// How often a slice in quarantine looks whether the other ranks have gone.
const QUARANTINE_CHECK: Duration = Duration::from_millis(20);

/// Where the slices will be mapped.
#[derive(Debug)]
pub(crate) struct Addresses {
    pub(crate) device: Arc<dyn Device>,
    pub(crate) bytes: u64,
    /// One for each rank of this host, since a reservation cannot mix owners. With IPC, the driver chooses.
    reservations: Option<Vec<Reservation>>,
}

/// This rank's slice. A driver must not free what is still imported, so unless this is
/// [released](Self::release), it is kept until every other near rank has left or died.
#[derive(Debug)]
pub(crate) struct OwnSlice {
    instance: Arc<Instance>,
    held: Option<(Arc<dyn Memory>, Option<PhysicalMemory>)>,
}

impl Addresses {
    pub(crate) fn reserve(
        device: Arc<dyn Device>,
        bytes: u64,
        ranks: usize,
        is_virtual: bool,
    ) -> Result<Self> {
        if !is_virtual {
            return Ok(Self { device, bytes, reservations: None });
        }
        let accelerator = Accelerator::of(&*device)?;
        let bytes = bytes.next_multiple_of(accelerator.granularity()?);
        let reservations = (0..ranks).map(|_| accelerator.reserve(bytes)).collect::<Result<_>>()?;
        Ok(Self { device, bytes, reservations: Some(reservations) })
    }

    pub(crate) fn allocate(&self, instance: Arc<Instance>) -> Result<OwnSlice> {
        let held = match &self.reservations {
            None => (self.device.alloc(MemoryKind::Device, self.bytes)?, None),
            Some(reservations) => {
                let physical = Accelerator::of(&*self.device)?.alloc_physical(self.bytes)?;
                (reservations[instance.place()].map(0, &physical)?, Some(physical))
            }
        };
        Ok(OwnSlice { instance, held: Some(held) })
    }

    pub(crate) fn export(&self, own: &OwnSlice, importer: Importer) -> Result<Vec<u8>> {
        match own.held() {
            (_, Some(physical)) => physical.export(importer),
            (memory, None) => self.device.export(memory, importer),
        }
    }

    /// The `owner` is a place among the ranks of this host.
    pub(crate) fn import(&self, owner: usize, exported: &[u8]) -> Result<Arc<dyn Memory>> {
        let Some(reservations) = &self.reservations else { return self.device.import(exported) };
        let physical = Accelerator::of(&*self.device)?.import_physical(exported)?;
        reservations[owner].map(0, &physical)
    }
}

impl OwnSlice {
    pub(crate) fn memory(&self) -> &Arc<dyn Memory> {
        &self.held().0
    }

    fn held(&self) -> &(Arc<dyn Memory>, Option<PhysicalMemory>) {
        self.held.as_ref().expect("a slice is held until it is consumed")
    }

    /// Frees the slice, which no rank imports any more.
    pub(crate) fn release(mut self) {
        self.held = None;
    }
}

impl Drop for OwnSlice {
    fn drop(&mut self) {
        let (Some(held), instance) = (self.held.take(), self.instance.clone()) else { return };
        // A leak is the safe outcome, in a forked child or if no thread can be started.
        let held = ManuallyDrop::new(held);
        if instance.is_inherited() {
            return;
        }
        let is_imported = move || {
            instance
                .hosts
                .near
                .iter()
                .any(|&rank| rank != instance.rank && instance.fate(rank).is_none())
        };
        if !is_imported() {
            return drop(ManuallyDrop::into_inner(held));
        }
        let quarantine = move || {
            while is_imported() {
                thread::sleep(QUARANTINE_CHECK);
            }
            drop(ManuallyDrop::into_inner(held));
        };
        if let Err(cause) = thread::Builder::new().name("xlane-quarantine".into()).spawn(quarantine)
        {
            tracing::warn!("a device heap is kept until the process exits: {cause}");
        }
    }
}

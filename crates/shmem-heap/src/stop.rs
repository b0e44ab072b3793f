//! The steps of an orderly end. If one fails, what is left is undone as if it had been dropped.

use std::sync::Arc;
use std::time::Duration;

use xlane_core::Result;

use crate::Heap;
use crate::device::OwnSlice;
use crate::heap::Presence;
use crate::team::{Call, Membership, Signature};

/// No rank uses the heap any more, and this one has unmapped the others' slices.
#[derive(Debug)]
pub struct Removed {
    own: Option<OwnSlice>,
    timeout: Duration,
    presence: Presence,
    world: Arc<Membership>,
}

/// This rank has freed its own slices.
#[derive(Debug)]
pub struct Released {
    _presence: Presence,
}

impl Heap {
    /// Takes every step of the [end](crate::life). Collective.
    ///
    /// Everything is given back even if this fails, as it does when a rank has died.
    pub fn finalize(self) -> Result<()> {
        self.remove()?.release().map(Released::finalize)
    }

    /// Waits until every rank's operations have ended, and unmaps the others' slices. Collective.
    ///
    /// Host memory stays mapped while a [`Team`](crate::Team) or a command still refers to it.
    pub fn remove(self) -> Result<Removed> {
        self.world.step(self.drain().map(|()| Signature::of(Call::Finalize)))?;
        self.instance.network.iter().for_each(|network| network.conceal());
        let Self { device, presence, world, timeout, .. } = self;
        let (own, world) = (device.map(|heap| heap.own), world.into_membership());
        Ok(Removed { own, timeout, presence, world })
    }
}

impl Removed {
    /// Waits until every rank has removed its mappings, and frees this rank's slices. Collective.
    pub fn release(self) -> Result<Released> {
        self.world.begin(self.timeout)?.step(Ok(Signature::of(Call::Finalize)))?;
        self.own.into_iter().for_each(OwnSlice::release);
        Ok(Released { _presence: self.presence })
    }
}

impl Released {
    /// Withdraws the state table, and leaves the job.
    pub fn finalize(self) {}
}

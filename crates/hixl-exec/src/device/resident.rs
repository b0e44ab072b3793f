//! A region's device memory.

use std::sync::{Arc, OnceLock};

use xlane_core::{Memory, Result};

use super::quarantine::Counted;
use super::{End, Quarantine, Station, Tenant};

/// Shared by a region, by the loans of its memory to peers, and by copies that are stuck.
pub(crate) struct Resident {
    memory: Arc<dyn Memory>,
    pub(crate) station: Arc<Station>,
    /// After the memory, so that it is counted until it has been let go.
    quarantined: OnceLock<Counted>,
}

impl Resident {
    pub(crate) fn new(station: Arc<Station>, memory: Arc<dyn Memory>) -> Arc<Self> {
        Arc::new(Self { memory, station, quarantined: OnceLock::new() })
    }

    pub(crate) fn zero(self: &Arc<Self>) -> Result<()> {
        self.station.zero(&End::whole(self.clone()), 0..self.memory.size())
    }

    /// Its region has closed, so it is in quarantine for as long as anything else holds it.
    pub(crate) fn outlive_region(&self, quarantine: &Arc<Quarantine>) {
        self.quarantined.get_or_init(|| quarantine.count(self.memory.size()));
    }
}

impl Tenant for Resident {
    fn memory(&self) -> &Arc<dyn Memory> {
        &self.memory
    }
}

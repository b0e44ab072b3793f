//! Commands about devices, and the stand-in for them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use hixl_exec::{Result, metrics};
use xlane_device::{Capabilities, Device, DeviceId};

use super::Server;
use crate::stand_in::{self, Control, Report};
use crate::{TestDevice, Unit};

/// Each is opened when it is first needed, and then stays open.
pub(super) struct Devices {
    first: Option<TestDevice>,
    open: HashMap<Unit, Arc<dyn Device>>,
}

impl Devices {
    pub(super) fn new(first: Option<TestDevice>) -> Self {
        Self { first, open: HashMap::new() }
    }

    pub(super) fn open(&mut self, unit: Unit) -> Result<Arc<dyn Device>> {
        let device = xlane_device::open(self.id(unit)?)?;
        Ok(self.open.entry(unit).or_insert(device).clone())
    }

    fn id(&self, unit: Unit) -> Result<DeviceId> {
        let first = || match self.first.as_ref().expect("the node's settings name a device") {
            TestDevice::StandIn => Ok(DeviceId::new("ascend", 0)),
            TestDevice::Real(name) => name.parse(),
        };
        match unit {
            Unit::Host => Ok(DeviceId::HOST),
            Unit::First => first(),
            Unit::Second => first().map(|id| DeviceId::new(id.backend, id.ordinal.unwrap() + 1)),
        }
    }
}

impl Server {
    pub(crate) fn open_device(&mut self, unit: Unit) -> Result<String> {
        self.devices.open(unit).map(|device| device.id().to_string())
    }

    pub(crate) fn batches_device_copies(&mut self) -> bool {
        let capabilities = self.devices.open(Unit::First).unwrap().capabilities();
        capabilities.contains(Capabilities::BATCHED_DEVICE_COPIES)
    }

    pub(crate) fn device_of(&self, name: &str) -> String {
        self.regions[name].device().to_string()
    }

    /// The regions and their bytes, once the metrics agree with the engine's own counts.
    pub(crate) fn quarantined(&self) -> (u64, u64) {
        let start = Instant::now();
        loop {
            let (stats, text) = (self.engine.stats(), metrics::render());
            let (regions, bytes) = (stats.quarantined_regions, stats.quarantined_bytes);
            let has = |name, value| text.contains(&format!("\nxlane_quarantined_{name} {value}\n"));
            if has("regions", regions) && has("bytes", bytes) {
                return (regions, bytes);
            }
            assert!(start.elapsed().as_secs() < 10, "{regions} regions of {bytes} bytes: {text}");
        }
    }

    pub(crate) fn steer(&self, control: Control) {
        stand_in::set(control);
    }

    pub(crate) fn report(&self) -> Report {
        stand_in::report()
    }

    pub(crate) fn close_all(&mut self) {
        self.engine.close();
        self.executor = None;
        self.transfers.clear();
        self.grants.clear();
        self.regions.clear();
        self.devices.open.clear();
    }
}

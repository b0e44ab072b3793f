//! The driver's side of a stream, and the events that mark its progress.

use std::sync::Arc;

use parking_lot::Mutex;
use xlane_core::{Priority, Result};

use crate::Accelerator;
use crate::accelerator::driver::{Raw, Resource};
use crate::accelerator::handle::Handle;

pub(super) struct Queue {
    spare_events: Mutex<Vec<(Raw, Handle)>>,
    handle: Arc<Handle>,
    pub(super) raw: Raw,
    pub(super) device: Arc<Accelerator>,
}

/// One of a queue's events, on loan.
pub(super) struct Marker {
    raw: Raw,
    handle: Option<Handle>,
    queue: Arc<Queue>,
}

impl Queue {
    pub(super) fn create(device: &Accelerator, priority: Priority) -> Result<Self> {
        let raw = device.driver()?.create_stream(priority)?;
        // SAFETY: the stream is fresh, and its queue is kept until it is idle.
        let handle = Arc::new(unsafe { Handle::new(device, Resource::Stream(raw), ()) });
        Ok(Self { spare_events: Mutex::default(), handle, raw, device: device.shared() })
    }

    pub(super) fn has_spare_marker(&self) -> bool {
        !self.spare_events.lock().is_empty()
    }

    pub(super) fn marker(self: &Arc<Self>) -> Result<Marker> {
        let spare = self.spare_events.lock().pop();
        let (raw, handle) = match spare {
            Some(spare) => spare,
            // SAFETY: the stream is live. The event is fresh, and a command holds its marker.
            None => unsafe {
                let raw = self.device.driver()?.create_event(self.raw)?;
                (raw, Handle::new(&self.device, Resource::Event(raw), self.handle.clone()))
            },
        };
        Ok(Marker { raw, handle: Some(handle), queue: self.clone() })
    }

    /// Holds later work back until `marker`, which is of the same device, has been passed.
    pub(super) fn wait_for(&self, marker: &Marker) -> Result<()> {
        // SAFETY: the stream and the event are live.
        unsafe { self.device.driver()?.wait_for_event(self.raw, marker.raw) }
    }

    pub(super) fn check(&self) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { self.device.driver()?.check_stream(self.raw) }
    }

    pub(super) fn abort(&self) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { self.device.driver()?.abort_stream(self.raw) }
    }

    pub(super) fn is_idle(&self) -> Result<bool> {
        // SAFETY: the stream is live.
        unsafe { self.device.driver()?.is_idle(self.raw) }
    }
}

impl Marker {
    /// Puts the marker behind everything in its queue.
    pub(super) fn record(&self) -> Result<()> {
        // SAFETY: the stream and the event are live.
        unsafe { self.queue.device.driver()?.record_event(self.queue.raw, self.raw) }
    }

    pub(super) fn is_passed(&self) -> Result<bool> {
        // SAFETY: the event is live.
        unsafe { self.queue.device.driver()?.query_event(self.raw) }
    }
}

impl Drop for Marker {
    fn drop(&mut self) {
        self.queue.spare_events.lock().extend(self.handle.take().map(|handle| (self.raw, handle)));
    }
}

//! Ownership of one thing in the driver.

use std::any::Any;
use std::mem;
use std::sync::Arc;

use super::driver::Resource;
use super::table::Listing;
use super::{Accelerator, opened};

/// Releases a resource when it is dropped, and only then lets go of what that depends on.
pub(super) struct Handle(Option<Owned>);

struct Owned {
    resource: Resource,
    needs: Box<dyn Any + Send + Sync>,
    listing: Option<Listing>,
    device: Arc<Accelerator>,
}

impl Handle {
    /// # Safety
    /// `resource` must be fresh from the driver of `device`, and have no other owner. Whoever
    /// hands it to the device must keep the handle until the device has finished with it.
    pub(super) unsafe fn new(
        device: &Accelerator,
        resource: Resource,
        needs: impl Any + Send + Sync,
    ) -> Self {
        let (needs, device) = (Box::new(needs), device.shared());
        Self(Some(Owned { resource, needs, listing: None, device }))
    }

    /// Keeps `listing` until the resource is released.
    pub(super) fn listed(mut self, listing: Listing) -> Self {
        if let Some(owned) = &mut self.0 {
            owned.listing = Some(listing);
        }
        self
    }
}

impl Owned {
    fn release(self) {
        let Self { resource, needs, listing, device } = self;
        // SAFETY: the resource has no other owner, and whatever used it held its handle.
        let released = unsafe { device.driver().and_then(|driver| driver.release(&resource)) };
        drop(listing);
        // A release is never tried again: it may have worked, and the name may be another's by now.
        if let Err(error) = &released {
            tracing::error!(?device, ?resource, %error, "cannot release; it may be leaked");
        }
        if released.is_err() && resource.lends_bytes() { mem::forget(needs) } else { drop(needs) }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Some(owned) = self.0.take() {
            opened::release(move || owned.release());
        }
    }
}

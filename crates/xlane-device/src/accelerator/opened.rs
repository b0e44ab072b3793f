//! An open driver, kept from the threads that must not call it.

use std::mem::ManuallyDrop;
use std::thread;

use xlane_core::Result;

use super::driver::{Description, Driver};
use super::invalid;
use super::stream::in_host_function;
use super::table::Listing;

/// Closes the device when it is dropped, and only then lets it be opened again.
pub(super) struct Opened(Option<(Box<dyn Driver>, Listing)>);

impl Opened {
    pub(super) fn new(driver: Box<dyn Driver>, listing: Listing) -> Self {
        Self(Some((driver, listing)))
    }

    pub(super) fn description(&self) -> &Description {
        self.unchecked().description()
    }

    pub(super) fn driver(&self) -> Result<&dyn Driver> {
        check_thread().map(|()| self.unchecked())
    }

    fn unchecked(&self) -> &dyn Driver {
        &*self.0.as_ref().expect("only `drop` takes the driver").0
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        let opened = self.0.take();
        release(move || drop(opened));
    }
}

/// Refuses a thread that a driver has called back, where a call to it could deadlock.
pub(crate) fn check_thread() -> Result<()> {
    if in_host_function() {
        return Err(invalid("a host function cannot use an accelerator"));
    }
    Ok(())
}

/// Runs `give_back` now, or on a new thread if a host function is dropping what it captured.
pub(super) fn release(give_back: impl FnOnce() + Send + 'static) {
    if !in_host_function() {
        return give_back();
    }
    let give_back = ManuallyDrop::new(give_back);
    let thread = thread::Builder::new().name("xlane-release".into());
    if let Err(error) = thread.spawn(move || ManuallyDrop::into_inner(give_back)()) {
        tracing::error!(%error, "cannot start a thread to release a handle; it is leaked");
    }
}

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use xlane_core::{Error, ErrorKind, Result};

use super::{Fabric, Registration};
use crate::link::Link;
use crate::memory::Backing;
use crate::wire::LinkId;

/// A region's standing with the engine's fabric. Its views and grants share it.
pub(crate) struct Enrolment {
    /// Or why the fabric does not carry the memory.
    registration: Mutex<Result<Arc<dyn Registration>>>,
    /// The links that the memory has been exposed on. Locked for as long as [`end`](Self::end) runs.
    lenders: Mutex<FxHashMap<LinkId, Weak<Link>>>,
}

impl Enrolment {
    pub(crate) fn new(
        fabric: &dyn Fabric,
        memory: &Backing,
        address: u64,
        size: u64,
    ) -> Result<Arc<Self>> {
        let registration = match fabric.register(memory, address, size) {
            Err(why) if why.kind() != ErrorKind::Unsupported => return Err(why),
            registration => Mutex::new(registration),
        };
        Ok(Arc::new(Self { registration, lenders: Mutex::default() }))
    }

    /// Keep it only while the memory is held, or under a loan.
    pub(crate) fn registration(&self) -> Result<Arc<dyn Registration>> {
        self.registration.lock().clone()
    }

    /// Call while the memory is held, so that `end` cannot miss it.
    pub(super) fn lend_on(&self, link: &Arc<Link>) {
        let mut lenders = self.lenders.lock();
        if !lenders.contains_key(&link.id) {
            lenders.retain(|_, link| link.strong_count() > 0);
            lenders.insert(link.id, Arc::downgrade(link));
        }
    }

    /// The region has closed. Once this succeeds, the memory may be unmapped.
    pub(crate) fn end(&self) -> Result<()> {
        let lenders = self.lenders.lock();
        let Ok(registration) = self.registration() else { return Ok(()) };
        if !registration.keeps_memory() {
            let links: Vec<_> = lenders.values().filter_map(Weak::upgrade).collect();
            links.iter().for_each(|link| link.withdraw(&registration));
            links.iter().try_for_each(|link| link.lender.await_retired())?;
        }
        *self.registration.lock() = Err(closed());
        registration.release();
        Ok(())
    }
}

pub(super) fn closed() -> Error {
    Error::new(ErrorKind::Revoked, "the region was closed")
}

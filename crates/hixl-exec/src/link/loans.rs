//! Lending this end's device memory to a peer on this host. [`imports`](super::imports) is the
//! other side.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use xlane_core::{Error, ErrorKind, Priority, Result};

use super::Link;
use crate::device::{Loan, Resident, Tenant};
use crate::memory::{Key, Watch};
use crate::wire::{Borrow, Frame};

/// By the region that owns the memory.
#[derive(Default)]
pub(super) struct Loans(Mutex<FxHashMap<Key, Lent>>);

#[derive(Default)]
struct Lent {
    /// One for each of the peer's devices that has asked.
    loans: Vec<Loan>,
    recall: Option<Watch>,
}

impl Link {
    pub(super) fn lend(self: &Arc<Self>, request: Borrow<'_>) {
        let Borrow { region, pledge, backend, importer } = request;
        let Some(memory) = self.open_loan(region, pledge) else {
            return self.send(&Frame::Recall { region });
        };
        let (link, station) = (self.clone(), memory.station.clone());
        let usable = check_backend(station.device.id().backend, backend);
        station.errand(Priority::Urgent, move || {
            let export =
                usable.and_then(|()| memory.station.device.export(memory.memory(), importer));
            link.send(&Frame::Lent { region, pledge, export });
        });
    }

    /// Keeps the memory of `region` until `pledge` ends. Gives nothing if either has gone.
    fn open_loan(self: &Arc<Self>, region: Key, pledge: Key) -> Option<Arc<Resident>> {
        let (node, borrower) = (self.core.registry.keyed(region).ok()?, self.neighbour()?);
        let memory = node.hold().ok()?.resident()?.clone();
        {
            let mut all = self.loans.0.lock();
            self.check().ok()?;
            let loans = &mut all.entry(region).or_default().loans;
            loans.retain(|loan| !loan.is_returned());
            loans.push(Loan { _memory: memory.clone(), borrower, pledge });
        }
        let link = Arc::downgrade(self);
        let watch = node.watch(move |_| link.upgrade().iter().for_each(|it| it.recall(region)));
        let _replaced = self.loans.0.lock().get_mut(&region).map(|it| it.recall.replace(watch));
        Some(memory)
    }

    fn recall(&self, region: Key) {
        let lent = self.loans.0.lock().remove(&region);
        self.send(&Frame::Recall { region });
        self.core.registry.quarantine.admit(lent.into_iter().flat_map(|lent| lent.loans));
    }

    /// The link is down, which recalls them all.
    pub(super) fn end_loans(&self) {
        let all = std::mem::take(&mut *self.loans.0.lock());
        let loans: Vec<_> = all.into_values().flat_map(|lent| lent.loans).collect();
        self.core.registry.quarantine.admit(loans);
    }
}

fn check_backend(ours: &str, theirs: &str) -> Result<()> {
    if ours == theirs {
        return Ok(());
    }
    let message = format_args!("memory on {ours} cannot be imported on {theirs}");
    Err(Error::new(ErrorKind::Unsupported, message))
}

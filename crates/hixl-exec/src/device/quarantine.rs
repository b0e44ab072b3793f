//! Where device memory waits for those who imported it. A driver lets the owner free it only
//! after they have closed it, and a peer that is frozen can take any time over that.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use xlane_core::Deadline;
use xlane_core::meter::{self, Enrolled};

use super::Resident;
use crate::link::Neighbour;
use crate::memory::Key;
use crate::meters::report_quarantined;

/// A live peer returns a loan within the first pause or two. The rest keep a frozen one cheap.
const FIRST_PAUSE: Duration = Duration::from_micros(500);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Memory that a peer may have imported.
pub(crate) struct Loan {
    pub(crate) _memory: Arc<Resident>,
    pub(crate) borrower: Arc<Neighbour>,
    /// In the borrower's control page, so that it can be seen to end with the link gone.
    pub(crate) pledge: Key,
}

impl Loan {
    pub(crate) fn is_returned(&self) -> bool {
        !self.borrower.words.is_live(self.pledge) || self.borrower.is_gone()
    }
}

#[derive(Default)]
pub(crate) struct Quarantine {
    regions: AtomicU64,
    bytes: AtomicU64,
    ward: Mutex<Ward>,
    changed: Condvar,
}

#[derive(Default)]
struct Ward {
    loans: Vec<Loan>,
    /// A thread runs only while there are loans, and may outlive the engine.
    is_tended: bool,
}

impl Quarantine {
    /// Keeps loans that have been recalled until they are returned.
    pub(crate) fn admit(self: &Arc<Self>, loans: impl IntoIterator<Item = Loan>) {
        let mut ward = self.ward.lock();
        ward.loans.extend(loans);
        self.changed.notify_all();
        if !ward.is_tended && !ward.loans.is_empty() {
            let (this, thread) = (self.clone(), thread::Builder::new());
            // If no thread can be had, the next admission tries again.
            ward.is_tended =
                thread.name("xlane-quarantine".into()).spawn(move || this.tend()).is_ok();
        }
    }

    fn tend(&self) {
        let (mut ward, mut pause) = (self.ward.lock(), FIRST_PAUSE);
        loop {
            let returned: Vec<_> = ward.loans.extract_if(.., |loan| loan.is_returned()).collect();
            MutexGuard::unlocked(&mut ward, || drop(returned));
            if ward.loans.is_empty() {
                ward.is_tended = false;
                self.changed.notify_all();
                return;
            }
            let no_news = self.changed.wait_for(&mut ward, pause).timed_out();
            pause = if no_news { LONGEST_PAUSE.min(2 * pause) } else { FIRST_PAUSE };
        }
    }

    pub(crate) fn wait_for_loans(&self, deadline: Deadline) {
        let ward = &mut self.ward.lock();
        self.changed.wait_while_until(ward, |ward| ward.is_tended, deadline.instant());
    }

    pub(super) fn count(self: &Arc<Self>, bytes: u64) -> Counted {
        self.regions.fetch_add(1, Ordering::Relaxed);
        self.bytes.fetch_add(bytes, Ordering::Relaxed);
        let _metrics = meter::enrol(move |sheet| report_quarantined(sheet, 1, bytes));
        Counted { quarantine: self.clone(), bytes, _metrics }
    }

    /// The closed regions whose memory is still held, and their bytes.
    pub(crate) fn counts(&self) -> (u64, u64) {
        (self.regions.load(Ordering::Acquire), self.bytes.load(Ordering::Acquire))
    }
}

/// One region's share of the counts, until it is dropped.
pub(super) struct Counted {
    quarantine: Arc<Quarantine>,
    bytes: u64,
    _metrics: Enrolled,
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.quarantine.bytes.fetch_sub(self.bytes, Ordering::Release);
        self.quarantine.regions.fetch_sub(1, Ordering::Release);
    }
}

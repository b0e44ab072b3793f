//! A link's only TCP lane, which a caller that waits on the link drives in place of the mover.
//!
//! An engine with one stream has one core to spare, and two threads that take turns on a core spend
//! a third of a short transfer in switching.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::Lane;
use crate::link::Link;
use crate::runtime::{Step, Task};
use crate::wakers;

/// While a caller drives the lane, the mover is woken only once this much has piled up.
const MUTED_BYTES: u32 = 1 << 20;

/// Who drives the lane.
#[derive(Default)]
pub(in crate::link) struct Reins {
    /// Set only if the link has such a lane.
    lane: OnceLock<Weak<Mutex<Lane>>>,
    is_attended: AtomicBool,
    /// The lane may have work, which the attendant then does or hands back.
    is_wanted: AtomicBool,
    is_muted: AtomicBool,
}

impl Reins {
    /// The mover's side of `lane`.
    pub(in crate::link) fn share(&self, lane: Lane) -> impl Task + use<> {
        let (link, lane) = (lane.link.clone(), Arc::new(Mutex::new(lane)));
        self.lane.get_or_init(|| Arc::downgrade(&lane));
        Mover { link, lane }
    }

    pub(in crate::link) fn attend(&self) {
        if self.lane.get().is_some() {
            self.is_attended.store(true, Relaxed);
        }
    }

    /// Notes that the lane has work, and says whether an attendant is sure to see to that.
    pub(in crate::link) fn call(&self) -> bool {
        self.lane.get().is_some() && {
            self.is_wanted.store(true, SeqCst);
            self.is_attended.load(SeqCst)
        }
    }

    pub(in crate::link) fn is_wanted(&self) -> bool {
        self.is_wanted.load(Relaxed)
    }

    /// Takes a turn, if the lane may have work, and says whether it had.
    pub(in crate::link) fn drive(&self) -> bool {
        let Some(lane) = self.is_wanted().then(|| self.lane()).flatten() else { return false };
        wakers::holding_back(|| {
            lane.try_lock().is_some_and(|mut lane| {
                if !self.is_muted.load(Relaxed) && lane.bulk.pipe.mute(MUTED_BYTES) {
                    self.is_muted.store(true, Relaxed);
                }
                lane.step() == Step::Worked
            })
        })
    }

    /// Gives the lane back, and says whether the mover must be woken for it.
    pub(in crate::link) fn leave(&self) -> bool {
        self.is_attended.store(false, SeqCst);
        let is_due = self.is_wanted.swap(false, SeqCst) || self.is_muted.load(Relaxed);
        let Some(lane) = is_due.then(|| self.lane()).flatten() else { return false };
        wakers::holding_back(|| {
            let mut lane = lane.lock();
            if self.is_muted.swap(false, Relaxed) {
                lane.bulk.pipe.unmute();
            }
            let step = lane.step();
            // The next attendant need not wait to be told by the mover.
            self.is_wanted.fetch_or(lane.is_in_mid_chunk(), SeqCst);
            step != Step::Idle
        })
    }

    fn lane(&self) -> Option<Arc<Mutex<Lane>>> {
        self.lane.get()?.upgrade()
    }
}

struct Mover {
    link: Arc<Link>,
    lane: Arc<Mutex<Lane>>,
}

impl Task for Mover {
    fn step(&mut self) -> Step {
        let reins = &self.link.reins;
        if reins.is_attended.load(Relaxed) && reins.call() && !self.link.is_released() {
            return Step::Idle;
        }
        wakers::holding_back(|| self.lane.lock().step())
    }

    fn signalled(&mut self) {
        self.lane.lock().signalled();
    }

    fn spin(&self) -> Duration {
        Duration::ZERO
    }
}

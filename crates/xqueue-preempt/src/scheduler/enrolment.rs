//! A queue's side of being scheduled.

use std::collections::BTreeMap;
use std::process;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use xlane_core::Event;

use super::{Member, Scheduler};
use crate::policy::Report;
use crate::queue::Queue;
use crate::{Hints, QueueId};

/// Which queue has the record of each event, so that one that waits for it can lend it a turn.
static RECORDERS: Mutex<Recorders> =
    Mutex::new(Recorders { by_address: BTreeMap::new(), sweep_at: 0 });

struct Recorders {
    /// The weak reference keeps the address from being another event's.
    by_address: BTreeMap<usize, (Weak<dyn Event>, u64)>,
    /// How many entries there may be before those of dropped events are removed.
    sweep_at: usize,
}

/// What a scheduler calls a queue and its device.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) name: String,
    pub(crate) device: String,
}

pub(crate) struct Enrolment {
    id: QueueId,
    pub(crate) identity: Identity,
    scheduler: Option<Scheduler>,
    /// What the scheduler was last told. It is held while telling, so news arrives in order.
    reported: Mutex<Report>,
}

/// The scheduler's way back to a queue.
struct Handle(Arc<Queue>, Weak<Enrolment>);

fn address(event: &Arc<dyn Event>) -> usize {
    Arc::as_ptr(event).addr()
}

impl Enrolment {
    pub(crate) fn new(identity: Identity, hints: Hints, scheduler: Option<Scheduler>) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let id = QueueId { process: process::id(), number: NEXT.fetch_add(1, Ordering::Relaxed) };
        Self {
            id,
            identity,
            scheduler,
            reported: Mutex::new(Report { hints, ..Report::default() }),
        }
    }

    pub(crate) fn id(&self) -> QueueId {
        self.id
    }

    pub(crate) fn join(self: &Arc<Self>, queue: &Arc<Queue>) {
        if let Some(Scheduler(authority)) = &self.scheduler {
            let reported = self.reported.lock();
            authority.join(
                self.id,
                &self.identity,
                Arc::new(Handle(queue.clone(), Arc::downgrade(self))),
            );
            authority.report(self.id, *reported);
        }
    }

    pub(crate) fn leave(&self) {
        self.scheduler.iter().for_each(|Scheduler(authority)| authority.leave(self.id));
    }

    pub(crate) fn hints(&self) -> Hints {
        self.reported.lock().hints
    }

    pub(crate) fn set_hints(&self, queue: &Queue, hints: Hints) {
        self.tell(queue, Some(hints));
    }

    pub(crate) fn report(&self, queue: &Queue) {
        self.tell(queue, None);
    }

    fn tell(&self, queue: &Queue, hints: Option<Hints>) {
        let mut reported = self.reported.lock();
        let (activity, awaited) = queue.activity();
        let recorder =
            |event| RECORDERS.lock().by_address.get(&address(event)).map(|entry| entry.1);
        let waits_for = awaited.as_ref().and_then(recorder);
        let report = Report { activity, hints: hints.unwrap_or(reported.hints), waits_for };
        if std::mem::replace(&mut *reported, report) != report {
            self.scheduler
                .iter()
                .for_each(|Scheduler(authority)| authority.report(self.id, report));
        }
    }

    pub(crate) fn note_record(&self, event: &Arc<dyn Event>) {
        if self.scheduler.is_none() {
            return;
        }
        let Recorders { by_address, sweep_at } = &mut *RECORDERS.lock();
        if by_address.len() >= *sweep_at {
            by_address.retain(|_, (event, _)| event.strong_count() > 0);
            *sweep_at = 2 * by_address.len() + 64;
        }
        by_address.entry(address(event)).or_insert((Arc::downgrade(event), self.id.number));
    }
}

impl Member for Handle {
    fn hold(&self, is_held: bool) {
        self.0.hold(is_held);
    }

    fn adopt(&self, hints: Hints) {
        self.1.upgrade().inspect(|enrolment| enrolment.set_hints(&self.0, hints));
    }
}

//! Who suspends and resumes queues: a policy in this process, or the machine's.

mod arbiter;
mod enrolment;
mod meters;

use std::fmt;
use std::sync::Arc;

pub(crate) use arbiter::{Arbiter, Member};
pub(crate) use enrolment::{Enrolment, Identity};
use xlane_core::{Error, ErrorKind, Result};

use crate::policy::Report;
use crate::{Policy, QueueId, QueueState};

/// Suspends and resumes the queues that were [built](crate::XQueueBuilder::scheduler) with it. Clones are
/// the same scheduler, which lasts as long as any of them, or of its queues.
#[derive(Clone)]
pub struct Scheduler(pub(crate) Arc<dyn Authority>);

/// Where a queue's reports go.
pub(crate) trait Authority: Send + Sync {
    fn join(&self, id: QueueId, identity: &Identity, member: Arc<dyn Member>);
    fn report(&self, id: QueueId, report: Report);
    fn leave(&self, id: QueueId);

    /// The arbiter, if it is in this process.
    fn arbiter(&self) -> Option<&Arbiter> {
        None
    }
}

impl Scheduler {
    /// A scheduler for queues of this process.
    pub fn new(policy: impl Policy) -> Result<Self> {
        Ok(Self(Arc::new(Arbiter::start(Box::new(policy))?)))
    }

    /// Changes the policy, with effect at once.
    pub fn set_policy(&self, policy: impl Policy) -> Result<()> {
        self.own().map(|arbiter| arbiter.set_policy(Box::new(policy)))
    }

    /// What the scheduler knows of each queue.
    pub fn queues(&self) -> Result<Vec<QueueState>> {
        self.own().map(Arbiter::queues)
    }

    fn own(&self) -> Result<&Arbiter> {
        self.0.arbiter().ok_or_else(|| {
            let message = "the machine's scheduler is another process; use `xlane sched`";
            Error::new(ErrorKind::Unsupported, message)
        })
    }
}

impl fmt::Debug for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.arbiter().is_some() {
            "Scheduler(own)"
        } else {
            "Scheduler(machine)"
        })
    }
}

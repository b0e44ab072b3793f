use std::fmt;
use std::sync::Arc;
use std::thread::JoinHandle;

use xlane_core::{Command, Deadline, DeviceId, Error, Level, Refused, Result, Sequence, Stream};

use crate::queue::{Queue, Work};
use crate::scheduler::Enrolment;
use crate::{Flags, Hints, QueueId, Status, XQueueBuilder};

/// A stream that can be suspended. Any number of threads may use it.
///
/// Commands are launched in the order in which they were submitted. The first failure ends the
/// queue, as it does any [`Stream`]. Dropping it resumes it, and lets its commands finish.
pub struct XQueue {
    pub(crate) queue: Arc<Queue>,
    pub(crate) level: Level,
    pub(crate) enrolment: Arc<Enrolment>,
    pub(crate) worker: Option<JoinHandle<()>>,
}

impl XQueue {
    /// Settings for a new queue.
    pub fn builder() -> XQueueBuilder {
        XQueueBuilder::default()
    }

    /// What names the queue to its scheduler.
    pub fn id(&self) -> QueueId {
        self.enrolment.id()
    }

    /// How far a suspension reaches.
    pub fn preemption_level(&self) -> Level {
        self.level
    }

    /// Like [`submit`](Stream::submit), for a command that is not just deactivatable.
    ///
    /// A command that the stream then refuses fails in its turn, and ends the queue.
    pub fn submit_with(
        &self,
        command: Command,
        flags: Flags,
        deadline: Deadline,
    ) -> Result<Sequence, Refused<Command>> {
        if let Err(error) = command.check() {
            return Err(Refused::new(error, command));
        }
        if let Command::Record { event, .. } = &command {
            self.enrolment.note_record(event);
        }
        self.queue.submit(Work::Command(command), flags, deadline).map_err(|refused| match refused
            .value
        {
            Work::Command(command) => Refused::new(refused.error, command),
            Work::Callback(_) => unreachable!("a refusal hands back what was submitted"),
        })
    }

    /// Queues a callback that launches work itself. In its turn, the worker calls it once, with the
    /// device's context bound and the stream beneath. It ends when all that it submitted there has.
    ///
    /// Its error, or a panic, ends the queue. While it runs, a suspension waits for it.
    pub fn submit_callback(
        &self,
        flags: Flags,
        deadline: Deadline,
        launch: impl FnOnce(&dyn Stream) -> Result<()> + Send + 'static,
    ) -> Result<Sequence> {
        self.queue.submit(Work::Callback(Box::new(launch)), flags, deadline).map_err(Error::from)
    }

    /// Where a command is. This never waits.
    pub fn status(&self, sequence: Sequence) -> Result<Status> {
        self.queue.status(sequence)
    }

    /// Waits until all the commands submitted so far have ended. It fails if one failed, but not for
    /// those that [`resume_and_drop`](Self::resume_and_drop) dropped.
    pub fn wait_all(&self, deadline: Deadline) -> Result<()> {
        self.queue.wait_all(deadline)
    }

    /// Launches nothing more until [`resume`](Self::resume), whatever a scheduler says. From level
    /// 2, commands that have not started are held back; at level 3, the running one is told to pause.
    ///
    /// It waits only for a launch that is under way. After a timeout, the queue stops once that ends.
    pub fn suspend(&self, deadline: Deadline) -> Result<()> {
        self.queue.suspend(deadline)
    }

    /// Undoes [`suspend`](Self::suspend). The queue's scheduler may still hold it.
    pub fn resume(&self) {
        self.queue.resume();
    }

    /// Drops every command that a suspension keeps from starting, and resumes. Waiting for one of
    /// them, or for its event, gives [`Cancelled`](crate::ErrorKind::Cancelled). A paused command
    /// is continued. After a timeout, the queue stays suspended.
    pub fn resume_and_drop(&self, deadline: Deadline) -> Result<()> {
        self.queue.resume_and_drop(deadline)
    }

    /// Whether the queue is suspended, by its owner or by its scheduler.
    pub fn is_suspended(&self) -> bool {
        self.queue.is_stopped()
    }

    /// The most commands that may now be in flight.
    pub fn threshold(&self) -> usize {
        self.queue.threshold()
    }

    /// What the scheduler goes by.
    pub fn hints(&self) -> Hints {
        self.enrolment.hints()
    }

    /// Changes what the scheduler goes by, with effect at once.
    pub fn set_hints(&self, hints: Hints) -> Result<()> {
        hints.check()?;
        self.enrolment.set_hints(&self.queue, hints);
        Ok(())
    }

    /// Resumes the queue, waits for all its commands, and leaves the scheduler. After a timeout
    /// they still finish, as if it had been dropped.
    pub fn close(mut self, deadline: Deadline) -> Result<()> {
        self.queue.close();
        let drained = self.wait_all(deadline);
        if self.queue.is_drained() {
            drop(self.worker.take().map(JoinHandle::join));
        }
        drained
    }
}

/// [`completed`](Stream::completed) stays before the first command that was dropped, so ask
/// [`XQueue::status`] or wait for those after it.
impl Stream for XQueue {
    fn device(&self) -> DeviceId {
        self.queue.stream().device()
    }

    fn submit(&self, command: Command, deadline: Deadline) -> Result<Sequence, Refused<Command>> {
        self.submit_with(command, Flags::default(), deadline)
    }

    fn completed(&self) -> Sequence {
        self.queue.completed()
    }

    fn wait(&self, sequence: Sequence, deadline: Deadline) -> Result<()> {
        self.queue.wait(sequence, deadline)
    }

    fn abort(&self, deadline: Deadline) -> Result<()> {
        self.queue.abort(deadline)
    }

    fn is_resting(&self) -> bool {
        self.queue.stream().is_resting()
    }
}

impl Drop for XQueue {
    fn drop(&mut self) {
        self.queue.close();
    }
}

impl fmt::Debug for XQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "XQueue({} over {:?})", self.id(), self.queue.stream())
    }
}

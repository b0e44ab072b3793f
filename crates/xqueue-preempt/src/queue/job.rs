//! What is submitted, and what becomes of it.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use xlane_core::{
    Command, Deadline, DeviceId, Error, ErrorKind, Refused, Result, Sequence, Stream,
};

bitflags::bitflags! {
    /// What may be done to a command once it is launched. At level 1 nothing is, so none matter.
    ///
    /// A command with neither flag is left to run. It is launched only once all earlier
    /// deactivatable commands have completed, since otherwise it could overtake them.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Flags: u8 {
        /// It may be held back, or paused and continued. This is the default.
        const DEACTIVATABLE = 1;
        /// It may also be stopped and run again from its start, by a device that cannot pause it.
        const IDEMPOTENT = 1 << 1;
    }
}

impl Default for Flags {
    fn default() -> Self {
        Self::DEACTIVATABLE
    }
}

/// Where a command is in its life. It only ever moves down this list, and ends as one of the last
/// three.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Status {
    /// The queue has it.
    Pending,
    /// It has been launched, though it may since have been held back.
    InFlight,
    /// It ran to its end.
    Completed,
    /// It could not be launched, or the device failed it. That ends the queue.
    Failed,
    /// It was given up before it ran: on request, or because the queue had ended.
    Dropped,
}

type Callback = Box<dyn FnOnce(&dyn Stream) -> Result<()> + Send>;

pub(crate) enum Work {
    Command(Command),
    Callback(Callback),
}

pub(crate) struct Job {
    /// Its sequence number in the queue.
    pub(crate) number: u64,
    pub(crate) flags: Flags,
    pub(crate) work: Work,
}

impl Job {
    /// Lets go of a job that will never run, and fails the event that it would have completed.
    pub(crate) fn abandon(self, why: &Error) {
        if let Work::Command(Command::Record { event, .. }) = self.work {
            event.abandon(why.clone());
        }
    }
}

/// Runs `callback` on `stream`. Gives the commands that it submitted, even if it then failed.
pub(crate) fn run_callback(callback: Callback, stream: &dyn Stream) -> (Vec<Sequence>, Result<()>) {
    let lent = Lent { stream, submitted: Mutex::default() };
    let outcome = catch_unwind(AssertUnwindSafe(|| callback(&lent)));
    let panicked = |_| Err(Error::new(ErrorKind::Device, "a launch callback panicked"));
    let mut submitted = lent.submitted.into_inner().unwrap_or_default();
    submitted.sort_unstable();
    (submitted, outcome.unwrap_or_else(panicked))
}

/// The stream as a callback sees it.
struct Lent<'a> {
    stream: &'a dyn Stream,
    submitted: Mutex<Vec<Sequence>>,
}

impl Stream for Lent<'_> {
    fn device(&self) -> DeviceId {
        self.stream.device()
    }

    fn submit(&self, command: Command, deadline: Deadline) -> Result<Sequence, Refused<Command>> {
        let sequence = self.stream.submit(command, deadline)?;
        self.submitted.lock().into_iter().for_each(|mut submitted| submitted.push(sequence));
        Ok(sequence)
    }

    fn completed(&self) -> Sequence {
        self.stream.completed()
    }

    fn wait(&self, sequence: Sequence, deadline: Deadline) -> Result<()> {
        self.stream.wait(sequence, deadline)
    }

    fn abort(&self, deadline: Deadline) -> Result<()> {
        self.stream.abort(deadline)
    }
}

impl fmt::Debug for Lent<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stream.fmt(f)
    }
}

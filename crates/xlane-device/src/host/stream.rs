//! A stream on the host: one thread that runs commands in order.
//!
//! The thread takes all the waiting commands at once, and reports through counters, so it and a
//! busy submitter seldom meet at the lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{fmt, mem, thread};

use crossbeam::utils::CachePadded;
use parking_lot::{Mutex, MutexGuard};
use xlane_core::{
    Command, Deadline, DeviceId, Error, ErrorKind, Event, Refused, Result, Sequence, Stream,
    YieldPoint, limits,
};

use super::brake::Brake;
use super::crew::Crew;
use super::event::HostEvent;
use super::launch::HostLaunch;
use super::progress::Progress;
use super::work::unsupported;
use super::{HostMemory, run_foreign, touch_memory};

/// How soon a stream that is waiting for an event notices an abort.
const ABORT_CHECK: Duration = Duration::from_millis(5);

pub(super) struct HostStream(Arc<Shared>);

#[derive(Default)]
struct Shared {
    queue: CachePadded<Mutex<Queue>>,
    /// Raised with `queue` locked: by one for each command, and by one more for the stream's drop.
    submitted: CachePadded<Progress>,
    /// The commands that have ended, whether they ran or not.
    finished: CachePadded<Progress>,
    /// The first command that did not complete, or 0. It is written before `finished` counts it.
    first_failed: AtomicU64,
    brake: Arc<Brake>,
}

#[derive(Default)]
struct Queue {
    waiting: Vec<Command>,
    /// A value of `finished`, which a submitter reads again only when the stream seems full.
    known_finished: u64,
}

impl HostStream {
    pub(super) fn start() -> Result<Self> {
        let shared = Arc::new(Shared::default());
        let theirs = shared.clone();
        let thread = thread::Builder::new().name("xlane-stream".into());
        thread.spawn(move || theirs.serve()).map_err(|e| Error::io("cannot start a stream", e))?;
        Ok(Self(shared))
    }

    /// Locks the queue once it can take `command`.
    fn admit(&self, command: &Command, deadline: Deadline) -> Result<MutexGuard<'_, Queue>> {
        vet(command, deadline)?;
        let Shared { submitted, finished, brake, .. } = &*self.0;
        let (mut queue, depth) = (self.0.queue.lock(), limits::STREAM_DEPTH.max());
        // The command that is running does not count.
        while let needed = submitted.get().saturating_sub(depth)
            && queue.known_finished < needed
        {
            brake.check()?;
            if !MutexGuard::unlocked(&mut queue, || finished.wait_for(needed, deadline)) {
                let message = format!("the stream still holds {depth} commands at the deadline");
                return Err(Error::new(ErrorKind::Timeout, message));
            }
            queue.known_finished = finished.get();
        }
        brake.check()?;
        if let Command::Record { event, .. } = command {
            HostEvent::of(&**event)?.claim()?;
        }
        Ok(queue)
    }

    /// Says whether a stream that has ended lets go of all its commands by `deadline`.
    fn drains_by(&self, deadline: Deadline) -> bool {
        // A submitter that did not see the end holds the lock.
        drop(self.0.queue.lock());
        self.0.finished.wait_for(self.0.submitted.get(), deadline)
    }
}

impl Shared {
    fn serve(&self) {
        let (mut batch, mut crew) = (Vec::new(), Crew::new(self.brake.clone()));
        let never = Deadline::after(Duration::MAX);
        loop {
            self.submitted.wait_for(self.finished.get() + 1, never);
            mem::swap(&mut batch, &mut self.queue.lock().waiting);
            if batch.is_empty() {
                return;
            }
            self.brake.moving(|| self.run_all(&mut batch, &mut crew));
        }
    }

    fn run_all(&self, batch: &mut Vec<Command>, crew: &mut Crew) {
        for (number, command) in (self.finished.get() + 1..).zip(batch.drain(..)) {
            if let Err(error) = self.run(command, crew)
                && self.first_failed.load(Ordering::Relaxed) == 0
            {
                self.brake.end(error);
                self.first_failed.store(number, Ordering::Relaxed);
            }
            self.finished.raise_to(number);
        }
    }

    /// Runs `command`, unless the stream has ended.
    fn run(&self, command: Command, crew: &mut Crew) -> Result<()> {
        let brake = &*self.brake;
        match (command, brake.pass()) {
            (Command::Record { event, .. }, outcome) => HostEvent::of(&*event)?.settle(outcome),
            (_, Err(error)) => Err(error),
            (Command::WaitFor { event, .. }, _) => brake.resting(|| self.wait_for(&*event)),
            (Command::HostFunction { function, .. }, _) => {
                run_foreign("a host function", || function(brake))
            }
            (Command::Launch { launch, .. }, _) => HostLaunch::run(launch, brake, crew),
            (other, _) => touch_memory(&other),
        }
    }

    fn wait_for(&self, event: &dyn Event) -> Result<()> {
        while !event.is_complete()? {
            self.brake.check()?;
            let _ = event.wait(Deadline::after(ABORT_CHECK));
        }
        Ok(())
    }
}

/// Refuses a command that the host could not run.
fn vet(command: &Command, deadline: Deadline) -> Result<()> {
    command.check()?;
    match command {
        Command::Copy { src, dst, .. } => {
            HostMemory::of(&**src).and(HostMemory::of(&**dst))?.destination().map(drop)
        }
        Command::Fill { dst, .. } => HostMemory::of(&**dst)?.destination().map(drop),
        Command::Record { event, .. } => HostEvent::of(&**event).map(drop),
        Command::WaitFor { event, .. } => HostEvent::of(&**event)?.wait_until_claimed(deadline),
        Command::HostFunction { .. } => Ok(()),
        Command::Launch { launch, .. } => HostLaunch::vet(&**launch),
        other => Err(unsupported(other)),
    }
}

impl Stream for HostStream {
    fn device(&self) -> DeviceId {
        DeviceId::HOST
    }

    fn submit(&self, command: Command, deadline: Deadline) -> Result<Sequence, Refused<Command>> {
        match self.admit(&command, deadline) {
            Ok(mut queue) => {
                queue.waiting.push(command);
                let number = self.0.submitted.get() + 1;
                self.0.submitted.raise_to(number);
                Ok(Sequence(number))
            }
            Err(error) => Err(Refused::new(error, command)),
        }
    }

    fn completed(&self) -> Sequence {
        let finished = self.0.finished.get();
        let before_failure = self.0.first_failed.load(Ordering::Relaxed).checked_sub(1);
        Sequence(before_failure.unwrap_or(finished))
    }

    fn wait(&self, sequence: Sequence, deadline: Deadline) -> Result<()> {
        let Sequence(number) = sequence;
        if number > self.0.submitted.get() {
            let message = format!("command {number} has not been submitted");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        if !self.0.finished.wait_for(number, deadline) {
            return Err(Error::new(
                ErrorKind::Timeout,
                format!("command {number} is still pending"),
            ));
        }
        if self.completed() >= sequence {
            return Ok(());
        }
        self.drains_by(deadline);
        self.0.brake.check()
    }

    fn abort(&self, deadline: Deadline) -> Result<()> {
        self.0.brake.end(Error::new(ErrorKind::Cancelled, "the stream was aborted"));
        if self.drains_by(deadline) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Stuck, "a command is still running after the abort"))
    }

    fn park(&self, deadline: Deadline) -> Result<()> {
        self.0.brake.park(deadline)
    }

    fn unpark(&self) {
        self.0.brake.unpark();
    }
}

impl Drop for HostStream {
    fn drop(&mut self) {
        self.unpark();
        self.0.submitted.raise_to(self.0.submitted.get() + 1);
    }
}

impl fmt::Debug for HostStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("HostStream")
    }
}

//! A stream on the host: one thread that runs commands in order.
//!
//! The thread takes all the waiting commands at once, and reports through counters, so it and a
//! busy submitter seldom meet at the lock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{fmt, hint, mem, ptr, thread};

use crossbeam::utils::CachePadded;
use parking_lot::{Mutex, MutexGuard};
use xlane_core::{
    Command, Deadline, DeviceId, Error, ErrorKind, Event, Level, Refused, Result, Sequence, Stream,
    YieldPoint, limits,
};

use super::brake::Brake;
use super::copy::prefetch_to_write;
use super::cores::Seat;
use super::crew::Crew;
use super::event::HostEvent;
use super::launch::HostLaunch;
use super::progress::Progress;
use super::unit::Turn;
use super::work::unsupported;
use super::{HostMemory, run_foreign, touch_memory};

/// How soon a stream that is waiting for an event notices an abort.
const ABORT_CHECK: Duration = Duration::from_millis(5);
/// The least time between two visits to the queue. A thread that took each tiny command as it came
/// would pull the submitter's cache lines away every time, and slow it threefold.
const GATHER: Duration = Duration::from_micros(4);
const PLACES_AHEAD: usize = 4;

pub(super) struct HostStream(Arc<Shared>);

#[derive(Default)]
struct Shared {
    queue: CachePadded<Mutex<Queue>>,
    /// What the thread has taken from `queue` and not yet started. Only a recall competes for it,
    /// and locks it first, as the thread does.
    taken: CachePadded<Mutex<VecDeque<Waiting>>>,
    /// Changed with `queue` locked: raised by one for each command, and by one more for the stream's
    /// drop, and lowered by a recall.
    submitted: CachePadded<Progress>,
    /// The commands that have ended, whether they ran or not.
    finished: CachePadded<Progress>,
    /// The first command that did not complete, or 0. It is written before `finished` counts it.
    first_failed: AtomicU64,
    brake: Arc<Brake>,
    seat: Seat,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Waiting>,
    is_closed: bool,
    /// A value of `finished`, which a submitter reads again only when the stream seems full.
    known_finished: u64,
}

struct Waiting {
    command: Command,
    /// Its place in the order of the stream's unit.
    ticket: u64,
}

impl Queue {
    fn push(&mut self, waiting: Waiting) {
        // The stream's thread has read these places, and each must be taken back from its cache.
        // Unless that is begun early, the submitter waits for it at the unlock.
        let place = ptr::from_ref(self.waiting.push_back_mut(waiting));
        prefetch_to_write(place.wrapping_add(PLACES_AHEAD).cast());
    }
}

impl HostStream {
    pub(super) fn start(turn: Option<Turn>) -> Result<Self> {
        let shared = Arc::new(Shared { brake: Arc::new(Brake::new(turn)), ..Shared::default() });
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
        let (mut crew, never) = (Crew::new(self.brake.clone()), Deadline::after(Duration::MAX));
        loop {
            self.submitted.wait_for(self.finished.get() + 1, never);
            self.brake.moving(|| while self.run_batch(&mut crew) {});
            let queue = self.queue.lock();
            if queue.is_closed && queue.waiting.is_empty() {
                return;
            }
        }
    }

    /// The commands that come next, of which there are none only if none is waiting.
    fn upcoming(&self) -> MutexGuard<'_, VecDeque<Waiting>> {
        let mut taken = self.taken.lock();
        if taken.is_empty() {
            mem::swap(&mut *taken, &mut self.queue.lock().waiting);
        }
        taken
    }

    /// Runs the commands that were waiting, and says whether there were any.
    fn run_batch(&self, crew: &mut Crew) -> bool {
        let start = Instant::now();
        self.seat.take();
        loop {
            match self.run_next(crew) {
                None => return false,
                Some(0) => break,
                Some(_) => {}
            }
        }
        while start.elapsed() < GATHER {
            hint::spin_loop();
        }
        true
    }

    /// Runs a command, if there is one, and says how many more have been taken.
    fn run_next(&self, crew: &mut Crew) -> Option<usize> {
        // A command stays where a recall finds it until nothing holds it back.
        self.brake.await_turn(|| self.upcoming().front().map(|next| next.ticket));
        let passed = self.brake.pass();
        let mut upcoming = self.upcoming();
        let (Waiting { command, .. }, left) = (upcoming.pop_front()?, upcoming.len());
        drop(upcoming);
        let number = self.finished.get() + 1;
        if let Err(error) = self.run(command, passed, crew)
            && self.first_failed.load(Ordering::Relaxed) == 0
        {
            self.brake.end(error);
            self.first_failed.store(number, Ordering::Relaxed);
        }
        self.finished.set(number);
        Some(left)
    }

    /// Runs `command`, if the stream `passed` its brake.
    fn run(&self, command: Command, passed: Result<()>, crew: &mut Crew) -> Result<()> {
        let brake = &*self.brake;
        match (command, passed) {
            (Command::Record { event, .. }, outcome) => HostEvent::of(&*event)?.settle(outcome),
            (_, Err(error)) => Err(error),
            (Command::WaitFor { event, .. }, _) => brake.resting(|| self.wait_for(&*event)),
            (Command::HostFunction { function, .. }, _) => {
                let outcome = run_foreign("a host function", || function.run(brake));
                brake.rise();
                outcome
            }
            (Command::Launch { launch, .. }, _) => HostLaunch::run(launch, brake, crew),
            (other, _) => touch_memory(&other, || brake.pass()),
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
                queue.push(Waiting { command, ticket: self.0.brake.draw_ticket() });
                let number = self.0.submitted.get() + 1;
                self.0.submitted.set(number);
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

    fn level(&self) -> Level {
        Level::Three
    }

    fn recall(&self, Sequence(first): Sequence, _: bool) -> Vec<Command> {
        let (mut taken, mut queue) = (self.0.taken.lock(), self.0.queue.lock());
        if self.0.brake.check().is_err() {
            return Vec::new();
        }
        taken.append(&mut queue.waiting);
        let submitted = self.0.submitted.get();
        let count = (submitted + 1).saturating_sub(first).min(taken.len() as u64);
        let kept = taken.len() - count as usize;
        let recalled = Vec::from_iter(taken.drain(kept..).map(|waiting| waiting.command));
        self.0.submitted.set(submitted - count);
        for command in &recalled {
            if let Command::Record { event, .. } = command {
                HostEvent::of(&**event).into_iter().for_each(HostEvent::unclaim);
            }
        }
        recalled
    }

    fn is_resting(&self) -> bool {
        self.0.brake.is_resting()
    }

    fn keep_off_core(&self) {
        self.0.seat.avoid();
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
        self.0.queue.lock().is_closed = true;
        self.0.submitted.set(self.0.submitted.get() + 1);
    }
}

impl fmt::Debug for HostStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("HostStream")
    }
}

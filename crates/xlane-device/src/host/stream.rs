//! A stream on the host: one thread that runs commands in order.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use xlane_core::{
    Command, Deadline, DeviceId, Error, ErrorKind, Event, Refused, Result, Sequence, Stream, limits,
};

use super::event::HostEvent;
use super::{HostMemory, Stores, copy_ranges};

/// How soon a stream that is waiting for an event notices an abort.
const ABORT_CHECK: Duration = Duration::from_millis(5);

#[derive(Debug)]
pub(super) struct HostStream(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    waiting: VecDeque<Command>,
    running: bool,
    submitted: Sequence,
    completed: Sequence,
    /// Why the stream runs nothing more.
    ended: Option<Error>,
    dropped: bool,
}

impl State {
    fn is_quiet(&self) -> bool {
        !self.running && self.waiting.is_empty()
    }
}

impl HostStream {
    pub(super) fn start() -> Result<Self> {
        let shared = Arc::new(Shared::default());
        let theirs = shared.clone();
        let thread = thread::Builder::new().name("xlane-stream".into());
        thread.spawn(move || theirs.serve()).map_err(|e| Error::io("cannot start a stream", e))?;
        Ok(Self(shared))
    }

    /// Locks the state once it is `ready`, or at `deadline`, and says which.
    fn lock_when(
        &self,
        deadline: Deadline,
        ready: impl Fn(&State) -> bool,
    ) -> (MutexGuard<'_, State>, bool) {
        let mut state = self.0.state.lock();
        self.0.changed.wait_while_until(&mut state, |state| !ready(state), deadline.instant());
        let ready = ready(&state);
        (state, ready)
    }

    /// Locks the state once it can take `command`.
    fn admit(&self, command: &Command, deadline: Deadline) -> Result<MutexGuard<'_, State>> {
        vet(command, deadline)?;
        let depth = limits::STREAM_DEPTH.max();
        let (state, has_room) =
            self.lock_when(deadline, |state| (state.waiting.len() as u64) < depth);
        state.ended.clone().map_or(Ok(()), Err)?;
        if !has_room {
            let message = format!("the stream still holds {depth} commands at the deadline");
            return Err(Error::new(ErrorKind::Timeout, message));
        }
        if let Command::Record { event, .. } = command {
            HostEvent::of(&**event)?.claim()?;
        }
        Ok(state)
    }
}

impl Shared {
    fn serve(&self) {
        let mut state = self.state.lock();
        loop {
            self.changed.wait_while(&mut state, |state| state.waiting.is_empty() && !state.dropped);
            let Some(command) = state.waiting.pop_front() else { return };
            state.running = true;
            let ended = state.ended.clone();
            match MutexGuard::unlocked(&mut state, || self.run(command, ended)) {
                Ok(()) => state.completed.0 += 1,
                Err(error) => drop(state.ended.get_or_insert(error)),
            }
            state.running = false;
            self.changed.notify_all();
        }
    }

    /// Runs `command`, unless the stream has `ended`.
    fn run(&self, command: Command, ended: Option<Error>) -> Result<()> {
        match (command, ended) {
            (Command::Record { event, .. }, ended) => {
                HostEvent::of(&*event)?.settle(ended.map_or(Ok(()), Err))
            }
            (_, Some(error)) => Err(error),
            (Command::WaitFor { event, .. }, _) => self.wait_for(&*event),
            (Command::HostFunction { function, .. }, _) => catch_unwind(AssertUnwindSafe(function))
                .map_err(|_| Error::new(ErrorKind::Device, "a host function panicked")),
            (other, _) => touch_memory(&other),
        }
    }

    fn wait_for(&self, event: &dyn Event) -> Result<()> {
        while !event.is_complete()? {
            self.state.lock().ended.clone().map_or(Ok(()), Err)?;
            let _ = event.wait(Deadline::after(ABORT_CHECK));
        }
        Ok(())
    }
}

/// Runs a copy or a fill of host memory.
pub(crate) fn touch_memory(command: &Command) -> Result<()> {
    match command {
        Command::Copy { src, dst, ranges, .. } => {
            let (src, dst) = (HostMemory::of(&**src)?, HostMemory::of(&**dst)?.destination()?);
            let stores = Stores::for_size(ranges.iter().map(|range| range.len).sum());
            copy_ranges(src.view(), dst, ranges.iter().copied(), stores);
        }
        Command::Fill { dst, range, byte, .. } => {
            let dst = HostMemory::of(&**dst)?.destination()?;
            dst.slice(range.start, range.end - range.start).fill(*byte);
        }
        other => return Err(unsupported(other)),
    }
    Ok(())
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
        other => Err(unsupported(other)),
    }
}

fn unsupported(command: &Command) -> Error {
    Error::new(ErrorKind::Unsupported, format_args!("the host cannot run {command:?}"))
}

impl Stream for HostStream {
    fn device(&self) -> DeviceId {
        DeviceId::HOST
    }

    fn submit(&self, command: Command, deadline: Deadline) -> Result<Sequence, Refused<Command>> {
        match self.admit(&command, deadline) {
            Ok(mut state) => {
                state.waiting.push_back(command);
                state.submitted.0 += 1;
                self.0.changed.notify_all();
                Ok(state.submitted)
            }
            Err(error) => Err(Refused::new(error, command)),
        }
    }

    fn completed(&self) -> Sequence {
        self.0.state.lock().completed
    }

    fn wait(&self, sequence: Sequence, deadline: Deadline) -> Result<()> {
        let Sequence(number) = sequence;
        if sequence > self.0.state.lock().submitted {
            let message = format!("command {number} has not been submitted");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let (state, over) =
            self.lock_when(deadline, |state| state.completed >= sequence || state.is_quiet());
        match &state.ended {
            _ if state.completed >= sequence => Ok(()),
            Some(error) if over => Err(error.clone()),
            _ => Err(Error::new(ErrorKind::Timeout, format!("command {number} is still pending"))),
        }
    }

    fn abort(&self, deadline: Deadline) -> Result<()> {
        let aborted = || Error::new(ErrorKind::Cancelled, "the stream was aborted");
        self.0.state.lock().ended.get_or_insert_with(aborted);
        match self.lock_when(deadline, State::is_quiet) {
            (_, true) => Ok(()),
            _ => Err(Error::new(ErrorKind::Stuck, "a command is still running after the abort")),
        }
    }
}

impl Drop for HostStream {
    fn drop(&mut self) {
        self.0.state.lock().dropped = true;
        self.0.changed.notify_all();
    }
}

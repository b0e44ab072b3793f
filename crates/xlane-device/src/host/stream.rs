//! A stream on the host: one thread that runs commands in order.

use std::any::Any;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;

use parking_lot::{Condvar, Mutex, MutexGuard};
use xlane_core::{
    Command, Deadline, DeviceId, Error, ErrorKind, Memory, Refused, Result, Sequence, Stream,
    limits,
};

use super::{HostMemory, Stores, copy_ranges};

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
}

impl Shared {
    fn serve(&self) {
        let mut state = self.state.lock();
        loop {
            self.changed.wait_while(&mut state, |state| state.waiting.is_empty() && !state.dropped);
            let Some(command) = state.waiting.pop_front() else { return };
            state.running = true;
            if state.ended.is_some() {
                MutexGuard::unlocked(&mut state, || drop(command));
            } else {
                match MutexGuard::unlocked(&mut state, || run(command)) {
                    Ok(()) => state.completed.0 += 1,
                    Err(error) => state.ended = Some(error),
                }
            }
            state.running = false;
            self.changed.notify_all();
        }
    }
}

fn run(command: Command) -> Result<()> {
    let failed = |why| Error::new(ErrorKind::Device, why);
    match command {
        Command::Copy { src, dst, ranges, .. } => {
            let dst = on_host(&*dst)?.view_mut();
            let dst = dst.ok_or_else(|| failed("the destination of a copy is read-only"))?;
            let stores = Stores::for_size(ranges.iter().map(|range| range.len).sum());
            copy_ranges(on_host(&*src)?.view(), dst, ranges.iter().copied(), stores);
            Ok(())
        }
        Command::HostFunction { function, .. } => {
            catch_unwind(AssertUnwindSafe(function)).map_err(|_| failed("a host function panicked"))
        }
        other => Err(Error::new(ErrorKind::Unsupported, format!("the host cannot run {other:?}"))),
    }
}

fn on_host(memory: &dyn Memory) -> Result<&HostMemory> {
    (memory as &dyn Any).downcast_ref().ok_or_else(|| {
        let message = format!("a host stream cannot reach memory on {}", memory.device());
        Error::new(ErrorKind::InvalidArgument, message)
    })
}

impl Stream for HostStream {
    fn device(&self) -> DeviceId {
        DeviceId::HOST
    }

    fn submit(&self, command: Command, deadline: Deadline) -> Result<Sequence, Refused<Command>> {
        let depth = limits::STREAM_DEPTH.max();
        let (mut state, has_room) =
            self.lock_when(deadline, |state| (state.waiting.len() as u64) < depth);
        if let Some(error) = state.ended.clone() {
            return Err(Refused::new(error, command));
        }
        if !has_room {
            let message = format!("the stream still holds {depth} commands at the deadline");
            return Err(Refused::new(Error::new(ErrorKind::Timeout, message), command));
        }
        state.waiting.push_back(command);
        state.submitted.0 += 1;
        self.0.changed.notify_all();
        Ok(state.submitted)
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

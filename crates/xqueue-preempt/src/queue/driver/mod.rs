//! Carries out what the log decides.
//!
//! There is one lock, and it is never held over a call to the stream. Whichever thread finds a task
//! does it, so an idle queue launches on its submitter's thread, with no wake-up on the way. The
//! [`worker`] does the rest.

mod meters;
mod waits;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use xlane_core::{
    Command, Deadline, Error, ErrorKind, Event, Refused, Result, Sequence, Stream, limits,
};

use super::job::{Flags, Job, Status, Work, run_callback};
use super::log::{Activity, Log, Role, Task};
use crate::sync::{Condvar, Mutex, MutexGuard};

/// The longest wait on a stream or an event, neither of which can be told that it no longer matters.
const SLICE: Duration = Duration::from_millis(2);

type Guard<'a> = MutexGuard<'a, State>;
/// Told, with no lock held, when the queue's activity may have changed.
type Watcher = Box<dyn Fn(&Queue) + Send + Sync>;

pub(crate) struct Queue {
    stream: Arc<dyn Stream>,
    state: Mutex<State>,
    /// For callers, and for the worker.
    changed: Condvar,
    needed: Condvar,
    watcher: Option<Watcher>,
    /// A deadline that has passed, kept so that a launch need not read the clock.
    at_once: Deadline,
}

struct State {
    log: Log,
    /// A caller sleeps until the first unlaunched job is past this.
    wake_after: u64,
    /// What the watcher was last told of.
    announced: (Activity, Option<u64>),
    /// How many callers are waiting on the stream. Each notes what it finds, and calls the worker.
    watching: u32,
    is_closing: bool,
}

impl State {
    /// The activity, and the job that waits for an event.
    fn news(&self) -> (Activity, Option<u64>) {
        (self.log.activity(), self.log.awaited().map(|(number, _)| number))
    }
}

impl Queue {
    pub(crate) fn new(stream: Arc<dyn Stream>, log: Log, watcher: Option<Watcher>) -> Self {
        let state = State {
            log,
            wake_after: u64::MAX,
            announced: Default::default(),
            watching: 0,
            is_closing: false,
        };
        let (changed, needed, at_once) =
            (Condvar::default(), Condvar::default(), Deadline::after(Duration::ZERO));
        Self { stream, state: Mutex::new(state), changed, needed, watcher, at_once }
    }

    pub(crate) fn stream(&self) -> &dyn Stream {
        &*self.stream
    }

    pub(crate) fn submit(
        &self,
        work: Work,
        flags: Flags,
        deadline: Deadline,
    ) -> Result<Sequence, Refused<Work>> {
        let (mut state, depth) = (self.state.lock(), limits::STREAM_DEPTH.max());
        while state.log.backlog() >= depth && state.log.ended.is_none() {
            if deadline.has_passed() {
                let message =
                    format_args!("the queue still holds {depth} commands at the deadline");
                return Err(Refused::new(Error::new(ErrorKind::Timeout, message), work));
            }
            // To be woken for each free place would cost the launcher a system call for each.
            let worthwhile = state.log.first_unlaunched() + depth / 4;
            state = self.sleep_until_past(state, worthwhile, deadline.min(Deadline::after(SLICE)));
        }
        if let Some(error) = &state.log.ended {
            return Err(Refused::new(error.clone(), work));
        }
        let sequence = Sequence(state.log.submitted + 1);
        match work {
            Work::Command(command)
                if let Some(number) = state.log.begin_direct_launch(&command, flags) =>
            {
                drop(state);
                state = self.launch(number, flags, command);
                self.end_task(&mut state);
            }
            work => state.log.push(work, flags),
        }
        let backlog = self.advance(state, Role::Caller).log.backlog();
        // The window may only seem full. Ever fewer looks cost little if it really is.
        if backlog.is_power_of_two() {
            drop(self.look(u64::MAX));
        }
        Ok(sequence)
    }

    pub(crate) fn wait(&self, Sequence(number): Sequence, deadline: Deadline) -> Result<()> {
        self.await_end(number, deadline)?.log.endings.outcome(number)
    }

    pub(crate) fn wait_all(&self, deadline: Deadline) -> Result<()> {
        let last = self.state.lock().log.submitted;
        self.await_end(last, deadline)?.log.endings.check_through(last)
    }

    pub(crate) fn status(&self, Sequence(number): Sequence) -> Result<Status> {
        self.look(number).log.status(number)
    }

    pub(crate) fn completed(&self) -> Sequence {
        self.look(u64::MAX).log.completed()
    }

    pub(crate) fn threshold(&self) -> usize {
        self.state.lock().log.threshold()
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.state.lock().log.is_drained()
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.state.lock().log.is_stopped()
    }

    /// What the queue is doing, and the event that it waits for, if that holds it up.
    pub(crate) fn activity(&self) -> (Activity, Option<Arc<dyn Event>>) {
        let mut state = self.state.lock();
        // Things may have moved on since the watcher was called, and this is what it will pass on.
        state.announced = state.news();
        (state.log.activity(), state.log.awaited().map(|(_, event)| event.clone()))
    }

    pub(crate) fn suspend(&self, deadline: Deadline) -> Result<()> {
        self.change(deadline, |log| log.is_suspended = true)
    }

    pub(crate) fn resume(&self) {
        let mut state = self.state.lock();
        state.log.is_suspended = false;
        drop(self.advance(state, Role::Caller));
    }

    pub(crate) fn resume_and_drop(&self, deadline: Deadline) -> Result<()> {
        // Suspended first, so that what can be recalled is dropped too.
        self.suspend(deadline)?;
        self.change(deadline, |log| log.drop_through = log.drop_through.max(log.submitted))?;
        self.resume();
        Ok(())
    }

    pub(crate) fn abort(&self, deadline: Deadline) -> Result<()> {
        let mut state = self.state.lock();
        state
            .log
            .ended
            .get_or_insert_with(|| Error::new(ErrorKind::Cancelled, "the queue was aborted"));
        state.log.drop_through = u64::MAX;
        let last = self.advance(state, Role::Caller).log.submitted;
        self.stream.abort(deadline)?;
        let stuck = |_| Error::new(ErrorKind::Stuck, "a command is still running after the abort");
        self.await_end(last, deadline).map(drop).map_err(stuck)
    }

    /// A scheduler's suspension, which is apart from the owner's. This waits for nothing.
    pub(crate) fn hold(&self, is_held: bool) {
        let mut state = self.state.lock();
        state.log.is_held = is_held;
        drop(self.drive(state, Role::Scheduler));
    }

    /// Has the worker run what is left, and then return.
    pub(crate) fn close(&self) {
        self.state.lock().is_closing = true;
        self.resume();
        self.needed.notify_all();
    }

    /// Applies `change`, and waits until the stream has been told what follows from it.
    fn change(&self, deadline: Deadline, change: impl FnOnce(&mut Log)) -> Result<()> {
        let mut state = self.state.lock();
        change(&mut state.log);
        loop {
            state = self.advance(state, Role::Caller);
            if state.log.is_settled() {
                return Ok(());
            }
            if deadline.has_passed() {
                return Err(Error::new(ErrorKind::Timeout, "a launch is still under way"));
            }
            state = self.sleep_until_past(state, 0, deadline);
        }
    }

    /// Does what can be done now, and keeps the watcher told.
    fn advance<'a>(&'a self, mut state: Guard<'a>, role: Role) -> Guard<'a> {
        // Told first, so that the scheduler is clearing the way while the command is launched.
        state = self.announce_news(state).0;
        loop {
            match self.announce_news(self.drive(state, role)) {
                (relocked, true) => state = relocked,
                (state, false) => return state,
            }
        }
    }

    /// Tells the watcher if there is news, and says whether there was.
    fn announce_news<'a>(&'a self, mut state: Guard<'a>) -> (Guard<'a>, bool) {
        if !self.has_news(&state) {
            return (state, false);
        }
        state.announced = state.news();
        drop(state);
        self.announce();
        (self.state.lock(), true)
    }

    fn has_news(&self, state: &State) -> bool {
        self.watcher.is_some() && state.announced != state.news()
    }

    fn announce(&self) {
        self.watcher.iter().for_each(|watcher| watcher(self));
    }

    fn drive<'a>(&'a self, mut state: Guard<'a>, role: Role) -> Guard<'a> {
        while let Some(task) = state.log.begin_task(role) {
            drop(state);
            state = self.perform(task);
            self.end_task(&mut state);
        }
        if role != Role::Worker
            && (state.log.needs_worker() || state.is_closing || self.has_news(&state))
        {
            self.needed.notify_all();
        }
        state
    }

    fn end_task(&self, state: &mut State) {
        state.log.end_task();
        if state.log.first_unlaunched() > state.wake_after {
            state.wake_after = u64::MAX;
            self.changed.notify_all();
        }
    }

    /// Does `task`, and only then takes the lock, to note what came of it.
    fn perform(&self, task: Task) -> Guard<'_> {
        match task {
            Task::Launch(Job { number, flags, work: Work::Command(command) }) => {
                return self.launch(number, flags, command);
            }
            Task::Launch(Job { number, flags, work: Work::Callback(callback) }) => {
                let (sequences, outcome) = run_callback(callback, &*self.stream);
                let mut state = self.state.lock();
                sequences.into_iter().for_each(|it| state.log.note_launched(number, flags, it));
                outcome.unwrap_or_else(|error| state.log.note_failed(number, error));
                return state;
            }
            Task::Recall { first, may_restart } => {
                let commands = self.stream.recall(first, may_restart);
                let mut state = self.state.lock();
                state.log.note_recalled(commands);
                return state;
            }
            // It parks when it can. One that restarts commands instead has nothing to park.
            Task::Park => drop(self.stream.park(self.at_once)),
            Task::Unpark => self.stream.unpark(),
            Task::Discard(jobs, why) => jobs.into_iter().for_each(|job| job.abandon(&why)),
        }
        self.state.lock()
    }

    fn launch(&self, number: u64, flags: Flags, command: Command) -> Guard<'_> {
        let launched = self.stream.submit(command, self.at_once);
        let mut state = self.state.lock();
        match launched {
            Ok(sequence) => state.log.note_launched(number, flags, sequence),
            Err(Refused { error, value, .. }) => {
                state.log.note_refused(Job { number, flags, work: Work::Command(value) }, error);
            }
        }
        state
    }
}

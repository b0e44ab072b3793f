//! A device that runs a command only when the test says so. It cannot pause one, so at level 3 it
//! stops a command that has begun, and hands it back.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use xlane_core::{DeviceId, YieldPoint};
use xqueue_preempt::{
    Command, Deadline, Error, ErrorKind, Level, Refused, Result, Sequence, Stream,
};

use crate::support::eventually;

#[derive(Default)]
pub(crate) struct Puppet {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
pub(crate) struct State {
    waiting: VecDeque<Command>,
    completed: u64,
    has_begun: bool,
    /// How many times a command has begun, and how many have been submitted.
    pub(crate) beginnings: u64,
    pub(crate) launches: u64,
    pub(crate) most_in_flight: usize,
    /// The commands that somebody has blocked on.
    pub(crate) awaited: Vec<u64>,
    /// How to refuse launches.
    pub(crate) refusal: Option<ErrorKind>,
}

impl Puppet {
    pub(crate) fn new() -> Arc<Self> {
        Arc::default()
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.state().waiting.len()
    }

    /// Begins the next command, once there is one.
    pub(crate) fn begin(&self) {
        eventually(|| self.in_flight() > 0);
        let mut state = self.state();
        state.beginnings += u64::from(!std::mem::replace(&mut state.has_begun, true));
    }

    /// Runs `count` commands to their end.
    pub(crate) fn run(&self, count: u32) {
        for _ in 0..count {
            self.begin();
            let mut state = self.state();
            let Some(Command::HostFunction { function, .. }) = state.waiting.pop_front() else {
                panic!()
            };
            function.run(self).unwrap();
            (state.completed, state.has_begun) = (state.completed + 1, false);
            self.changed.notify_all();
        }
    }
}

impl YieldPoint for Puppet {
    fn pass(&self) -> Result<()> {
        Ok(())
    }
}

impl Stream for Puppet {
    fn device(&self) -> DeviceId {
        DeviceId::new("puppet", 0)
    }

    fn submit(&self, command: Command, _: Deadline) -> Result<Sequence, Refused<Command>> {
        let mut state = self.state();
        if let Some(kind) = state.refusal {
            return Err(Refused::new(Error::new(kind, "the puppet refuses"), command));
        }
        state.waiting.push_back(command);
        state.launches += 1;
        state.most_in_flight = state.most_in_flight.max(state.waiting.len());
        Ok(Sequence(state.completed + state.waiting.len() as u64))
    }

    fn completed(&self) -> Sequence {
        Sequence(self.state().completed)
    }

    /// As a flushed hardware queue does, it reports success for a command that was taken back.
    fn wait(&self, Sequence(number): Sequence, deadline: Deadline) -> Result<()> {
        let mut state = self.state();
        state.awaited.push(number);
        let is_open = |it: &mut State| {
            (1..=it.waiting.len() as u64).contains(&number.saturating_sub(it.completed))
        };
        match self.changed.wait_timeout_while(state, deadline.remaining(), is_open).unwrap() {
            (_state, result) if result.timed_out() => {
                Err(Error::new(ErrorKind::Timeout, "not yet"))
            }
            _ => Ok(()),
        }
    }

    fn abort(&self, _: Deadline) -> Result<()> {
        Err(Error::new(ErrorKind::Stuck, "the puppet never stops"))
    }

    fn level(&self) -> Level {
        Level::Three
    }

    fn recall(&self, Sequence(first): Sequence, may_restart: bool) -> Vec<Command> {
        let mut state = self.state();
        let untouchable = usize::from(state.has_begun && !may_restart);
        let kept = (first.saturating_sub(state.completed + 1) as usize).max(untouchable);
        state.has_begun &= kept > 0;
        self.changed.notify_all();
        state.waiting.drain(kept..).collect()
    }
}

impl fmt::Debug for Puppet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Puppet")
    }
}

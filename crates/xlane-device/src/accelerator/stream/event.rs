//! An event on an accelerator: the name of one command in one stream.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};
use xlane_core::{Deadline, DeviceId, Error, ErrorKind, Event, Result, Sequence};

use super::Shared;
use super::queue::Marker;
use crate::accelerator::invalid;

pub(in crate::accelerator) struct DeviceEvent {
    device: DeviceId,
    stage: Mutex<Stage>,
    changed: Condvar,
}

#[derive(Clone)]
enum Stage {
    New,
    /// Its record is being issued.
    Claimed,
    Placed(Arc<Shared>, Sequence),
    Settled(Result<()>),
}

impl DeviceEvent {
    pub(in crate::accelerator) fn new(device: DeviceId) -> Self {
        Self { device, stage: Mutex::new(Stage::New), changed: Condvar::new() }
    }

    pub(super) fn of(event: &dyn Event) -> Option<&Self> {
        (event as &dyn Any).downcast_ref()
    }

    pub(super) fn claim(&self) -> Result<()> {
        let mut stage = self.stage.lock();
        if !matches!(*stage, Stage::New) {
            return Err(invalid("the event is already recorded"));
        }
        *stage = Stage::Claimed;
        Ok(())
    }

    pub(super) fn place(&self, stream: Arc<Shared>, sequence: Sequence) {
        *self.stage.lock() = Stage::Placed(stream, sequence);
        self.changed.notify_all();
    }

    pub(super) fn settle(&self, outcome: Result<()>) {
        *self.stage.lock() = Stage::Settled(outcome);
    }

    pub(super) fn wait_until_placed(&self, deadline: Deadline) -> Result<()> {
        let mut stage = self.stage.lock();
        let unplaced = |stage: &mut Stage| matches!(stage, Stage::New | Stage::Claimed);
        self.changed.wait_while_until(&mut stage, unplaced, deadline.instant());
        if unplaced(&mut stage) {
            return Err(Error::new(ErrorKind::Timeout, "the event has not been recorded"));
        }
        Ok(())
    }

    /// The marker that `follower` must wait for, if any. Should the event fail, `follower` is ended.
    pub(super) fn follow(&self, follower: &Arc<Shared>) -> Result<Option<Arc<Marker>>> {
        let (stream, sequence) = match self.stage() {
            Stage::Placed(stream, _) if Arc::ptr_eq(&stream, follower) => return Ok(None),
            Stage::Placed(stream, sequence) => (stream, sequence),
            Stage::Settled(outcome) => return outcome.map(|()| None),
            Stage::New | Stage::Claimed => return Err(invalid("the event has not been recorded")),
        };
        let mut state = stream.state.lock();
        let Some(position) = sequence.0.checked_sub(state.completed.0 + 1) else { return Ok(None) };
        if let Some(error) = stream.ended.get().filter(|_| state.frozen) {
            return Err(error.clone());
        }
        let record = &mut state.in_flight[position as usize];
        let marker = record.marker.clone()?;
        record.followers.push(Arc::downgrade(follower));
        Ok(Some(marker))
    }

    fn stage(&self) -> Stage {
        self.stage.lock().clone()
    }

    fn outcome(&self) -> Result<bool> {
        match self.stage() {
            Stage::Settled(outcome) => outcome.map(|()| true),
            _ => Ok(false),
        }
    }
}

impl Event for DeviceEvent {
    fn device(&self) -> DeviceId {
        self.device
    }

    fn is_complete(&self) -> Result<bool> {
        if let Stage::Placed(stream, _) = self.stage() {
            stream.poll();
        }
        self.outcome()
    }

    fn wait(&self, deadline: Deadline) -> Result<()> {
        self.wait_until_placed(deadline)?;
        match self.stage() {
            Stage::Placed(stream, sequence) => stream.wait(sequence, deadline),
            _ => self.outcome().map(drop),
        }
    }

    fn abandon(&self, error: Error) {
        let mut stage = self.stage.lock();
        if matches!(*stage, Stage::New) {
            *stage = Stage::Settled(Err(error));
            self.changed.notify_all();
        }
    }
}

impl fmt::Debug for DeviceEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceEvent(on {})", self.device)
    }
}

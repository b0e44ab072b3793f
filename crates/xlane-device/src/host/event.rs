//! An event on the host.

use std::any::Any;

use parking_lot::{Condvar, Mutex};
use xlane_core::{Deadline, DeviceId, Error, ErrorKind, Event, Result};

#[derive(Debug, Default)]
pub(super) struct HostEvent {
    stage: Mutex<Stage>,
    changed: Condvar,
}

#[derive(Debug, Default, PartialEq)]
enum Stage {
    #[default]
    New,
    /// Its record is in a stream.
    Claimed,
    Settled(Result<()>),
}

impl HostEvent {
    pub(super) fn of(event: &dyn Event) -> Result<&Self> {
        (event as &dyn Any).downcast_ref().ok_or_else(|| {
            let message = format!("a host stream cannot use an event of {}", event.device());
            Error::new(ErrorKind::InvalidArgument, message)
        })
    }

    pub(super) fn claim(&self) -> Result<()> {
        let mut stage = self.stage.lock();
        if *stage != Stage::New {
            return Err(Error::new(ErrorKind::InvalidArgument, "the event is already recorded"));
        }
        *stage = Stage::Claimed;
        self.changed.notify_all();
        Ok(())
    }

    /// Undoes a claim, for a record that has been recalled.
    pub(super) fn unclaim(&self) {
        *self.stage.lock() = Stage::New;
    }

    pub(super) fn wait_until_claimed(&self, deadline: Deadline) -> Result<()> {
        let mut stage = self.stage.lock();
        self.changed.wait_while_until(&mut stage, |it| *it == Stage::New, deadline.instant());
        if *stage == Stage::New {
            return Err(Error::new(ErrorKind::Timeout, "the event has not been recorded"));
        }
        Ok(())
    }

    /// Completes or fails the event, and passes `result` on.
    pub(super) fn settle(&self, result: Result<()>) -> Result<()> {
        *self.stage.lock() = Stage::Settled(result.clone());
        self.changed.notify_all();
        result
    }
}

impl Event for HostEvent {
    fn device(&self) -> DeviceId {
        DeviceId::HOST
    }

    fn is_complete(&self) -> Result<bool> {
        match &*self.stage.lock() {
            Stage::Settled(result) => result.clone().map(|()| true),
            _ => Ok(false),
        }
    }

    fn wait(&self, deadline: Deadline) -> Result<()> {
        let mut stage = self.stage.lock();
        let unsettled = |stage: &mut Stage| !matches!(stage, Stage::Settled(_));
        self.changed.wait_while_until(&mut stage, unsettled, deadline.instant());
        match &*stage {
            Stage::Settled(result) => result.clone(),
            _ => Err(Error::new(ErrorKind::Timeout, "the event is still pending")),
        }
    }

    fn abandon(&self, error: Error) {
        let mut stage = self.stage.lock();
        if *stage == Stage::New {
            *stage = Stage::Settled(Err(error));
            self.changed.notify_all();
        }
    }
}

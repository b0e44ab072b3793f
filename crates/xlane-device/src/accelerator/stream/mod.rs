//! A stream on an accelerator.
//!
//! It has no thread. `submit` hands a command straight to the driver, with a marker behind it, and
//! whoever waits retires the commands whose markers the device has passed. Only a stream that is
//! ended or dropped with work in flight gets a thread, to see that work out.

mod event;
mod host_function;
#[expect(unsafe_code)]
mod issue;
mod progress;
#[expect(unsafe_code)]
mod queue;
mod stop;

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, OnceLock, Weak};
use std::thread::JoinHandle;
use std::time::Instant;

pub(super) use event::DeviceEvent;
use host_function::HostCall;
pub(super) use host_function::in_host_function;
use parking_lot::{Condvar, Mutex};
use queue::{Marker, Queue};
use xlane_core::{
    Command, Deadline, Device, DeviceId, Error, ErrorKind, Priority, Refused, Result, Sequence,
    Stream,
};

use super::Accelerator;

pub(super) struct DeviceStream(Arc<Shared>);

struct Shared {
    /// Never held over a call to the driver, nor while a command is dropped.
    state: Mutex<State>,
    changed: Condvar,
    /// Held by the one thread that is retiring commands.
    retiring: Mutex<()>,
    /// Why the stream runs nothing more. It is set with `state` locked.
    ended: OnceLock<Error>,
    queue: Arc<Queue>,
}

#[derive(Default)]
struct State {
    /// The commands after `completed`, in order.
    in_flight: VecDeque<InFlight>,
    /// A thread is handing a command to the driver, which is not yet among those in flight.
    issuing: bool,
    submitted: Sequence,
    completed: Sequence,
    /// When the first command in flight was first seen to be pending, or was last asked about.
    silent_since: Option<Instant>,
    /// The thread that stops the stream, once it has ended with work in flight.
    stopper: Option<JoinHandle<()>>,
    /// No command will complete any more, and the followers have been told.
    frozen: bool,
    /// The driver has been asked to discard the work.
    discarded: bool,
}

struct InFlight {
    /// What the device passes once the command is done, or why it will never be done.
    marker: Result<Arc<Marker>>,
    /// The streams that wait for this command, which is the record of an event.
    followers: Vec<Weak<Shared>>,
    load: Load,
}

/// What must be kept until the device has finished with a command.
#[derive(Default)]
struct Load {
    command: Option<Command>,
    host_call: Option<Arc<HostCall>>,
    /// The marker of another stream, which must not be recorded again while this one needs it.
    awaited: Option<Arc<Marker>>,
}

impl State {
    fn is_quiet(&self) -> bool {
        !self.issuing && self.in_flight.is_empty()
    }
}

impl Load {
    /// Lets go of a command that has ended with `outcome`.
    fn finish(self, outcome: Result<()>) {
        if let Some(Command::Record { event, .. }) = &self.command
            && let Some(event) = DeviceEvent::of(&**event)
        {
            event.settle(outcome);
        }
    }
}

impl DeviceStream {
    pub(super) fn create(device: &Accelerator, priority: Priority) -> Result<Self> {
        Ok(Self(Arc::new(Shared {
            state: Mutex::default(),
            changed: Condvar::new(),
            retiring: Mutex::default(),
            ended: OnceLock::new(),
            queue: Arc::new(Queue::create(device, priority)?),
        })))
    }
}

impl Stream for DeviceStream {
    fn device(&self) -> DeviceId {
        self.0.queue.device.id()
    }

    fn submit(&self, command: Command, deadline: Deadline) -> Result<Sequence, Refused<Command>> {
        self.0.submit(command, deadline)
    }

    fn completed(&self) -> Sequence {
        self.0.poll();
        self.0.state.lock().completed
    }

    fn wait(&self, sequence: Sequence, deadline: Deadline) -> Result<()> {
        self.0.wait(sequence, deadline)
    }

    fn abort(&self, deadline: Deadline) -> Result<()> {
        self.0.poll();
        self.0.end(Error::new(ErrorKind::Cancelled, "the stream was aborted"));
        if self.0.lock_when(deadline, State::is_quiet).is_quiet() {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Stuck, "a command is still running after the abort"))
    }
}

impl Drop for DeviceStream {
    fn drop(&mut self) {
        self.0.abandon();
    }
}

impl fmt::Debug for DeviceStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceStream(on {})", self.device())
    }
}

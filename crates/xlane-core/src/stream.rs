use std::any::Any;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Command, Deadline, DeviceId, Error, ErrorKind, Refused, Result};

/// Which work goes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Priority {
    /// Throughput matters. It gives way to urgent work, but never starves.
    #[default]
    Bulk,
    /// Latency matters.
    Urgent,
}

/// A command's position in its stream. The first is 1, and 0 comes before them all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Sequence(pub u64);

/// How far into its work a stream can be preempted. Each level includes those below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Level {
    /// It can be given nothing more. What it has, it runs.
    One = 1,
    /// Commands that have not started can be [recalled](Stream::recall).
    Two = 2,
    /// The running command can be [parked](Stream::park), or else restarted.
    Three = 3,
}

/// An in-order queue of commands: the only way to run work on a device.
///
/// The first failure, or an abort, ends the stream: later commands are dropped unrun, and waiting
/// for them gives that error. Dropping a stream lets the commands in it finish.
pub trait Stream: Send + Sync + fmt::Debug {
    /// The device that runs the commands.
    fn device(&self) -> DeviceId;

    /// Queues `command`, waiting until `deadline` for room. A refusal hands the command back, and
    /// leaves the stream as it was.
    fn submit(&self, command: Command, deadline: Deadline) -> Result<Sequence, Refused<Command>>;

    /// The last command that has completed, as have all before it. This only rises.
    fn completed(&self) -> Sequence;

    /// Waits until command `sequence` has ended and let go of its memory.
    ///
    /// After a [`Timeout`](crate::ErrorKind::Timeout) the command is still pending, and after
    /// [`Stuck`](crate::ErrorKind::Stuck) it may still be running. With any other result it has let go.
    fn wait(&self, sequence: Sequence, deadline: Deadline) -> Result<()>;

    /// Drops the waiting commands, and waits for the running one to let go of its memory.
    ///
    /// If it has not by `deadline`, the error is [`Stuck`](crate::ErrorKind::Stuck).
    fn abort(&self, deadline: Deadline) -> Result<()>;

    /// How far the stream can be preempted.
    fn level(&self) -> Level {
        Level::One
    }

    /// Takes back, in order, the commands from `first` on that have not started. Their sequence
    /// numbers go to the next commands submitted, so only a stream's sole user should call this.
    ///
    /// With `may_restart`, a stream that cannot park may also stop the running command and hand it
    /// back, to be run again from its start.
    fn recall(&self, _first: Sequence, _may_restart: bool) -> Vec<Command> {
        Vec::new()
    }

    /// Whether the running command is only [waiting](YieldPoint::rest), and leaves the device free.
    fn is_resting(&self) -> bool {
        false
    }

    /// If the stream runs its commands on a thread, and the caller shares that thread's core, moves
    /// the caller to another. This is for a thread that is going to wake often.
    #[doc(hidden)]
    fn keep_off_core(&self) {}

    /// Starts no more commands, and holds the running one at its next [`YieldPoint`], until
    /// [`unpark`](Self::unpark), an abort, or the stream's drop. Nothing is lost or run twice.
    ///
    /// It returns once none of the stream's work is running. After a [`Timeout`](ErrorKind::Timeout)
    /// the stream still parks, as soon as it can. Only a stream of [`Level::Three`] can park.
    fn park(&self, _deadline: Deadline) -> Result<()> {
        let message = format_args!("a stream of {} cannot be parked", self.device());
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    /// Continues from where [`park`](Self::park) stopped. Otherwise it does nothing.
    fn unpark(&self) {}
}

/// Where work that runs on the host gives way to its stream.
pub trait YieldPoint: Sync {
    /// Waits while the stream is [parked](Stream::park). It fails if the work must stop, as after
    /// an abort, and the work should then return that error. Otherwise it costs a few nanoseconds.
    fn pass(&self) -> Result<()>;

    /// Gives the device up until the next [`pass`](Self::pass), for work that is about to wait for
    /// something else, such as its peers. It fails as `pass` does.
    fn rest(&self) -> Result<()> {
        self.pass()
    }
}

/// A point in a stream, which other streams and the host can wait for.
///
/// It is [recorded](Command::record) once, and is not complete before that, so it can be handed
/// out ahead of the work that it stands for. If its stream ends first, it fails with that error.
pub trait Event: Any + Send + Sync + fmt::Debug {
    /// The device whose streams can use the event.
    fn device(&self) -> DeviceId;

    /// Whether the event is complete. This never waits.
    fn is_complete(&self) -> Result<bool>;

    /// Waits until the event is complete. After a [`Timeout`](crate::ErrorKind::Timeout) it may
    /// still become so.
    fn wait(&self, deadline: Deadline) -> Result<()>;

    /// Fails the event with `error`, unless a stream has its record. This is for whoever drops a
    /// record that was never run, so that nobody waits for it in vain.
    fn abandon(&self, error: Error);
}

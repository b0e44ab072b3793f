use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{CopyRange, Deadline, DeviceId, Memory, Refused, Result, limits, span};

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

/// Work for a [`Stream`]. It owns all that it uses, and lets go once it has ended.
#[non_exhaustive]
pub enum Command {
    /// Made by [`Command::copy`], so its ranges are in bounds.
    #[non_exhaustive]
    Copy {
        /// The memory to read.
        src: Arc<dyn Memory>,
        /// The memory to write.
        dst: Arc<dyn Memory>,
        /// What to copy, in no particular order.
        ranges: Vec<CopyRange>,
    },
    /// Made by [`Command::host_function`].
    #[non_exhaustive]
    HostFunction {
        /// What to run.
        function: Box<dyn FnOnce() + Send>,
    },
}

impl Command {
    /// A batch of copies. The ranges are checked here, once, for every back end.
    pub fn copy(
        src: Arc<dyn Memory>,
        dst: Arc<dyn Memory>,
        ranges: Vec<CopyRange>,
    ) -> Result<Self> {
        limits::PIECES.check(ranges.len() as u64)?;
        let (src_size, dst_size) = (src.size(), dst.size());
        for range in &ranges {
            span(range.src, range.len, src_size)?;
            span(range.dst, range.len, dst_size)?;
        }
        Ok(Self::Copy { src, dst, ranges })
    }

    /// A function that the host runs after all earlier commands.
    ///
    /// It holds up the stream, and must not allocate, free, submit or wait on the device.
    pub fn host_function(function: impl FnOnce() + Send + 'static) -> Self {
        Self::HostFunction { function: Box::new(function) }
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Copy { src, dst, ranges } => {
                write!(f, "Copy({} ranges, {src:?} to {dst:?})", ranges.len())
            }
            Self::HostFunction { .. } => f.write_str("HostFunction"),
        }
    }
}

/// An in-order queue of commands: the only way to run work on a device.
///
/// The first failure, or an abort, ends the stream: later commands are dropped unrun, and waiting
/// for them gives that error. Dropping a stream lets the commands in it finish.
pub trait Stream: Send + Sync + fmt::Debug {
    /// The device that runs the commands.
    fn device(&self) -> DeviceId;

    /// Queues `command`, waiting until `deadline` for room. A refusal hands the command back.
    fn submit(&self, command: Command, deadline: Deadline) -> Result<Sequence, Refused<Command>>;

    /// The last command that has completed, as have all before it. This only rises.
    fn completed(&self) -> Sequence;

    /// Waits until command `sequence` has ended and let go of its memory.
    ///
    /// After a [`Timeout`](crate::ErrorKind::Timeout) the command is still pending.
    fn wait(&self, sequence: Sequence, deadline: Deadline) -> Result<()>;

    /// Drops the waiting commands, and waits for the running one to let go of its memory.
    ///
    /// If it has not by `deadline`, the error is [`Stuck`](crate::ErrorKind::Stuck).
    fn abort(&self, deadline: Deadline) -> Result<()>;
}

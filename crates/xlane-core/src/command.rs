use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use crate::{CopyRange, DeviceId, Event, Memory, Result, YieldPoint, limits, span};

/// What a [`Command::HostFunction`] runs.
// The mutex is never locked. It makes a command `Sync`, as an error that hands one back must be.
pub struct HostFunction(Mutex<Boxed>);

type Boxed = Box<dyn FnOnce(&dyn YieldPoint) -> Result<()> + Send>;

impl HostFunction {
    /// Runs it. This is for streams to call.
    #[inline]
    pub fn run(self, yield_point: &dyn YieldPoint) -> Result<()> {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)(yield_point)
    }
}

impl fmt::Debug for HostFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("HostFunction")
    }
}

/// Work for a [`Stream`](crate::Stream). It owns all that it uses, and lets go once it has ended.
#[non_exhaustive]
pub enum Command {
    /// Made by [`Command::copy`].
    #[non_exhaustive]
    Copy {
        /// The memory to read.
        src: Arc<dyn Memory>,
        /// The memory to write.
        dst: Arc<dyn Memory>,
        /// What to copy, in no particular order.
        ranges: Vec<CopyRange>,
    },
    /// Made by [`Command::fill`].
    #[non_exhaustive]
    Fill {
        /// The memory to write.
        dst: Arc<dyn Memory>,
        /// Which of its bytes.
        range: Range<u64>,
        /// What each becomes.
        byte: u8,
    },
    /// Made by [`Command::host_function`] or [`Command::try_host_function`].
    #[non_exhaustive]
    HostFunction {
        /// What to run.
        function: HostFunction,
    },
    /// Made by [`Command::record`].
    #[non_exhaustive]
    Record {
        /// The event to complete.
        event: Arc<dyn Event>,
    },
    /// Made by [`Command::wait_for`].
    #[non_exhaustive]
    WaitFor {
        /// The event to wait for.
        event: Arc<dyn Event>,
    },
    /// Made by a back end's kernel, with [`Command::launch`].
    #[non_exhaustive]
    Launch {
        /// The kernel and its arguments.
        launch: Box<dyn Launch>,
    },
}

/// A kernel with its arguments. A stream runs only those that its own back end made.
pub trait Launch: Any + Send + Sync + fmt::Debug {
    /// The device on which the kernel is loaded.
    fn device(&self) -> DeviceId;
}

impl Command {
    /// A batch of copies, if all of `ranges` are in bounds.
    pub fn copy(
        src: Arc<dyn Memory>,
        dst: Arc<dyn Memory>,
        ranges: Vec<CopyRange>,
    ) -> Result<Self> {
        Self::Copy { src, dst, ranges }.checked()
    }

    /// Sets every byte in `range` of `dst` to `byte`.
    pub fn fill(dst: Arc<dyn Memory>, range: Range<u64>, byte: u8) -> Result<Self> {
        Self::Fill { dst, range, byte }.checked()
    }

    /// A function that the host runs after all earlier commands.
    ///
    /// It holds up the stream, and must not allocate, free, submit or wait on the device.
    pub fn host_function(function: impl FnOnce() + Send + 'static) -> Self {
        Self::try_host_function(|_| {
            function();
            Ok(())
        })
    }

    /// A [host function](Self::host_function) whose error ends the stream. One that takes long
    /// passes its [`YieldPoint`] often, and so learns of an abort.
    ///
    /// From [`wait`](crate::Stream::wait), `Timeout` and `Stuck` mean that a command has not ended.
    /// So if the function returns either, the stream's error has the kind `Device`.
    pub fn try_host_function(
        function: impl FnOnce(&dyn YieldPoint) -> Result<()> + Send + 'static,
    ) -> Self {
        Self::HostFunction { function: HostFunction(Mutex::new(Box::new(function))) }
    }

    /// Completes `event` after all earlier commands. An event can be recorded once.
    pub fn record(event: Arc<dyn Event>) -> Self {
        Self::Record { event }
    }

    /// Holds later commands back until `event` is complete. If the event fails, so does this.
    ///
    /// Submitting it waits, until the deadline, for the event's `record` to be submitted.
    pub fn wait_for(event: Arc<dyn Event>) -> Self {
        Self::WaitFor { event }
    }

    /// Runs a kernel.
    pub fn launch(launch: impl Launch) -> Self {
        Self::Launch { launch: Box::new(launch) }
    }

    /// Checks that the command keeps within its memory. The fields can be changed after it is
    /// made, so a stream checks again.
    pub fn check(&self) -> Result<()> {
        match self {
            Self::Copy { src, dst, ranges } => {
                limits::PIECES.check(ranges.len() as u64)?;
                let (src_size, dst_size) = (src.size(), dst.size());
                for range in ranges {
                    span(range.src, range.len, src_size)?;
                    span(range.dst, range.len, dst_size)?;
                }
            }
            Self::Fill { dst, range, .. } => {
                span(range.start, range.end.wrapping_sub(range.start), dst.size())?;
            }
            _ => {}
        }
        Ok(())
    }

    fn checked(self) -> Result<Self> {
        self.check().map(|()| self)
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Copy { src, dst, ranges } => {
                write!(f, "Copy({} ranges, {src:?} to {dst:?})", ranges.len())
            }
            Self::Fill { dst, range, byte } => write!(f, "Fill({range:?} of {dst:?} with {byte})"),
            Self::HostFunction { function } => function.fmt(f),
            Self::Record { event } => write!(f, "Record({event:?})"),
            Self::WaitFor { event } => write!(f, "WaitFor({event:?})"),
            Self::Launch { launch } => launch.fmt(f),
        }
    }
}

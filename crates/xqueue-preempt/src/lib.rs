//! Preemptible queues. An [`XQueue`] stands in front of a device's stream and feeds it a few
//! commands at a time, so that it can be paused for more urgent work.
//!
//! It is itself a [`Stream`], so copies, kernels and collectives become preemptible by being handed
//! one. This crate has no device of its own: take streams from `xlane-device`, or implement yours.
//!
//! ```
//! use std::time::Duration;
//! use xlane_device::host::Unit;
//! use xqueue_preempt::{Builtin, Command, Deadline, Hints, Scheduler, Stream, XQueue};
//!
//! let (unit, scheduler) = (Unit::new(), Scheduler::new(Builtin::HighestPriority)?);
//! let queue = |priority| {
//!     let builder = XQueue::builder().scheduler(&scheduler);
//!     builder.hints(Hints::new().priority(priority)).wrap(unit.create_stream()?)
//! };
//! let (bulk, urgent) = (queue(0)?, queue(1)?);
//!
//! let deadline = Deadline::after(Duration::from_secs(60));
//! for _ in 0..100 {
//!     bulk.submit(Command::host_function(|| std::thread::sleep(Duration::from_micros(100))), deadline)?;
//! }
//! // This does not wait for the hundred.
//! urgent.wait(urgent.submit(Command::host_function(|| ()), deadline)?, deadline)?;
//! bulk.close(deadline)?;
//! # Ok::<(), xqueue_preempt::Error>(())
//! ```

#![forbid(unsafe_code)]

mod builder;
mod hints;
#[cfg(feature = "machine")]
pub mod machine;
mod policy;
mod queue;
mod scheduler;
mod sync;
mod xqueue;

pub use builder::XQueueBuilder;
pub use hints::Hints;
pub use policy::{Builtin, Decision, Policy, QueueId, QueueState};
pub use queue::{Flags, Status, Window};
pub use scheduler::Scheduler;
#[cfg(not(feature = "machine"))]
pub use xlane_core::metrics;
pub use xlane_core::{
    Command, Deadline, Device, DeviceId, Error, ErrorKind, Event, Level, Refused, Result, Sequence,
    Stream, YieldPoint,
};
#[cfg(feature = "machine")]
pub use xlane_net::metrics;
pub use xqueue::XQueue;

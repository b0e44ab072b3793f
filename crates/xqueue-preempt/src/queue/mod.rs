//! One queue, knowing nothing of schedulers: its [`log`] of commands decides what is to be done, and
//! its [`driver`] does that to the stream.

mod driver;
mod endings;
mod job;
mod log;
mod window;

pub(crate) use driver::Queue;
pub(crate) use job::Work;
pub use job::{Flags, Status};
pub(crate) use log::{Activity, Log};
pub use window::Window;

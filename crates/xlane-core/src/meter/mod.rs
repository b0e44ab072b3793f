//! How xlane's own crates contribute to the [metrics](crate::metrics).
//!
//! Each keeps its counts where it needs them anyway, and [enrols](enrol) a function that writes them
//! on a [`Sheet`]. That runs only when somebody asks, so no data path meets a lock of this module.

mod instruments;
mod roll;
mod sheet;

pub use instruments::{Errors, Histogram};
pub(crate) use roll::collect;
pub use roll::{Enrolled, admit, enrol};
pub use sheet::{Metric, Sheet};

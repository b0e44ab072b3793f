//! The stand-in for ACL: where it is, how to steer it, and what it saw.
//!
//! Its state belongs to the process, so a test runs its body in a child, where
//! `XLANE_ACL_LIBRARY` names the stand-in:
//!
//! ```no_run
//! use xlane_tests::stand_in::{self, Control};
//!
//! stand_in::isolated(|| {
//!     stand_in::set(Control::FailTask(1));
//!     // Open a device, and copy.
//!     assert_eq!(stand_in::report().injected, 1);
//! }); // Fails if a rule was broken or anything was leaked.
//! ```
//!
//! To run another program on the stand-in, or to use the one for [`CUDA`], make a [`Session`].

mod elf;
#[expect(unsafe_code)]
mod face;
mod isolation;
mod peer;
mod session;

use std::path::Path;

pub use device_sim::Report;
pub use device_sim::control::{Control, Stall};
pub use device_sim::memory::GARBAGE;
pub use elf::KernelObject;
pub use face::{ACL, CUDA, Face, acl, hixl};
pub use isolation::{Outcome, isolated};
pub(crate) use peer::is_peer;
pub use peer::{Channel, Peer};
pub use session::Session;

/// The path of the library.
pub fn library() -> &'static Path {
    ACL.library()
}

/// Steers the stand-in in this process.
pub fn set(control: Control) {
    ACL.set(control);
}

/// What the stand-in has seen in this process.
pub fn report() -> Report {
    ACL.report()
}

/// The violations in this process since the last call, which then no longer count against it.
pub fn take_violations() -> Vec<String> {
    ACL.take_violations()
}

//! A strict simulation of accelerators, for tests. It knows no vendor's interface: a *face* is a
//! shared library that exports one, keeps its handles and contexts, and chooses its error codes.
//!
//! | Module | Its job |
//! | --- | --- |
//! | [`memory`] | Addresses that the host cannot touch, and the bytes behind them |
//! | [`share`] | The same bytes in another process |
//! | [`stream`] | Work that runs later, in order, on a thread |
//! | [`kernel`] | What a kernel does, by its name |
//! | [`control`] | Faults, stalls, rates and the seed |
//! | [`ledger`] | Calls, violations and live resources |
//!
//! All state is static, so each face that is loaded has a machine of its own. A face invokes
//! [`face!`] once, and begins each of its functions with `start()` and [`ledger::count_call`].

pub mod control;
mod error;
#[expect(unsafe_code)]
pub mod face;
pub mod kernel;
pub mod ledger;
pub mod memory;
mod report;
pub mod share;
pub mod stream;

pub use error::{Error, Kind, Result};
pub use report::Report;

/// The number of a device, which is the same in every process.
pub type Device = u32;

//! What the tests are written in.

mod checks;
mod footprint;
mod launch;
pub(crate) mod layout;
pub(crate) mod namespaces;
mod pair;
mod route;

pub(crate) use std::time::{Duration, Instant};

pub(crate) use checks::*;
pub(crate) use footprint::*;
pub(crate) use hixl_exec::{Access, ErrorKind, Path, Priority, Transport, limits};
pub(crate) use launch::*;
pub(crate) use macro_rules_attribute::apply;
pub(crate) use pair::{Pair, Side};
pub(crate) use route::Route;
pub(crate) use xlane_tests::Pattern::{Blank, Later, Reused, Sent};
pub(crate) use xlane_tests::stand_in::{Control, Stall};
pub(crate) use xlane_tests::*;

pub(crate) const KIB: u64 = 1 << 10;
pub(crate) const MIB: u64 = 1 << 20;
pub(crate) const GIB: u64 = 1 << 30;

/// The size of most tests' regions: many chunks, and more than any pipe holds.
pub(crate) const SIZE: u64 = 8 * MIB;
/// A timeout that is not meant to pass.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
/// A timeout that is meant to pass.
pub(crate) const BRIEF: Duration = Duration::from_millis(50);

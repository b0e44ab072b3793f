//! The protocols that work on shared words with no lock.
//!
//! These files name their atomics through `sync` and use nothing else of the crate, so that
//! `tests/loom.rs` can compile the very same source against loom's.

pub(crate) mod attendance;
pub(crate) mod generation;
pub(crate) mod ring;

use std::sync::atomic as sync;

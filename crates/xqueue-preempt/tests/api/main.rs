//! Queues over host streams, and over a device that the tests move by hand.

mod failures;
mod levels;
#[cfg(feature = "machine")]
mod machine;
mod puppet;
mod rules;
mod scheduling;
mod stress;
mod support;

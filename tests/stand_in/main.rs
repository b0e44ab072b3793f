//! The stand-in for ACL is itself tested: a check that cannot fail would prove nothing.
//!
//! Most tests make a mistake, see it refused and recorded, and then make the same call correctly.

#![expect(unsafe_code, reason = "the tests call C functions, often wrongly on purpose")]

#[macro_use]
mod support;

mod batches;
mod contexts;
mod controls;
mod fabric;
mod kernels;
mod memory;
mod observed;
mod sharing;
mod streams;
mod virtual_memory;

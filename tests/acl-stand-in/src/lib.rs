//! A stand-in for `libacl_rt.so`, with two simulated `Ascend910B1` devices. Tests reach it through
//! `xlane_tests::stand_in`. The same file stands in for `libcann_hixl.so`.
//!
//! It is stricter than hardware: a call that breaks a rule of ACL's is refused, and recorded as a
//! violation. It is not hardware, and shows nothing about speed.
//!
//! # What is known, and what was chosen
//!
//! The codes in the self-tests' `observed` module were seen on the real runtime. Every other code
//! is our choice. Where ACL's documents are silent, it takes the reading that is harder on a caller:
//!
//! - A stream is used only with its own context current.
//! - A failure that stops a context stops it for good, and its streams discard their work.
//! - An event that its stream discarded reads as not ready for ever.
//! - A host function may make no call at all.
//! - Device memory is aligned to 64 bytes and no more.
//! - A process imports a key once, and never one of its own.
//! - The limits on IPC memory from another device hold for virtual memory too.
//!
//! Two choices are kind. Imported memory outlives its owner. And a call that gives something back
//! still does so when it is failed on request, so that any leak is the caller's own; a retry then
//! succeeds.

#![expect(unsafe_code, reason = "every module exports C functions")]

mod all_gather;
mod argument;
mod batch;
mod call;
mod callback;
mod context;
mod copy;
mod device;
mod elf;
mod event;
mod hixl;
mod ipc;
mod kernel;
mod launch;
mod memory;
mod notify;
mod process;
mod runtime;
mod stream;
mod virtual_memory;

/// What every module of functions needs.
mod prelude {
    pub(crate) use acl_sys::*;
    pub(crate) use device_sim::Device;
    pub(crate) use device_sim::ledger::Live;
    pub(crate) use macro_rules_attribute::apply;

    pub(crate) use crate::argument::{Array, ConstPointer, Out, Pointer};
    pub(crate) use crate::call::{Failure, Result, export, require};
    pub(crate) use crate::runtime::{Runtime, runtime};
}

device_sim::face!("ACL_STAND_IN");

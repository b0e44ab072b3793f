//! The stand-in for ACL is itself tested: a check that cannot fail would prove nothing.

#![expect(unsafe_code, reason = "the tests call C functions, often wrongly on purpose")]

#[macro_use]
mod support;

mod controls;

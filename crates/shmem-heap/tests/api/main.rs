//! The interface, with ranks as threads: each has its own instance and mappings, as a process does.
//! Most tests run twice: with the ranks on one host, and told that they are on several.

mod allocation;
mod collectives;
mod hosts;
mod life;
mod locks;
mod mistakes;
mod operations;
mod reference;
mod support;
mod teams;

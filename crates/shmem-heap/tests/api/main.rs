//! The interface, with ranks as threads: each has its own instance and mappings, as a process does.

mod allocation;
mod collectives;
mod life;
mod locks;
mod mistakes;
mod operations;
mod reference;
mod support;
mod teams;

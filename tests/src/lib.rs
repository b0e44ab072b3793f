//! Real processes for xlane's tests to freeze, kill and restart.
//!
//! A [`Node`] is a child process that holds one engine. Each of its methods is a typed command,
//! sent to the child's standard input and answered on its standard output. The tests themselves
//! are in `conformance/`.

mod commands;
mod frame;
mod node;
mod pattern;
mod server;
pub mod stand_in;
mod vocabulary;

pub use node::Node;
pub use pattern::Pattern;
pub use server::serve;
pub use vocabulary::*;

//! Real processes for xlane's tests to freeze, kill and restart.
//!
//! A [`Node`] is a child process that holds one engine. Each of its methods is a typed command,
//! sent to the child's standard input and answered on its standard output. The tests themselves
//! are in `conformance/`.

mod commands;
mod frame;
pub mod hosts;
mod node;
mod pattern;
mod server;
pub mod stand_in;
mod vocabulary;

pub use node::Node;
pub use pattern::Pattern;
pub use server::serve;
pub use vocabulary::*;

/// Says why a test checks nothing on this host, past the test runner's capture of output.
pub fn skip(why: impl std::fmt::Display) {
    let test = std::thread::current();
    let line = format!("\nSKIPPED {}: {why}\n", test.name().unwrap_or("a test"));
    std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).unwrap();
}

//! How xlane's processes find and trust each other: [addresses](Address), a shared [`Secret`],
//! and framed [connections](Connection) that have proved it in both directions. The ranks of a
//! job meet in a [`rendezvous`].
//!
//! The proof keeps strangers out. It does not encrypt what follows.

#![forbid(unsafe_code)]

mod address;
mod connection;
pub mod descriptors;
mod handshake;
pub mod rendezvous;
mod secret;
mod server;
mod socket;

pub use address::Address;
pub use connection::Connection;
pub use secret::{Secret, random};
pub use server::{Listener, Server};

//! How xlane's processes find and trust each other: [addresses](Address), a shared [`Secret`],
//! and framed [connections](Connection) that have proved it in both directions. The ranks of a
//! job meet in a [`rendezvous`].
//!
//! The proof keeps strangers out. What follows is encrypted only if the secret
//! [asks for TLS](Secret::with_tls), which takes the `tls` feature.

#![forbid(unsafe_code)]

mod address;
mod connection;
pub mod descriptors;
mod encryption;
mod handshake;
pub mod rendezvous;
mod secret;
mod server;
mod socket;
#[cfg_attr(not(feature = "tls"), path = "tls/absent.rs")]
mod tls;

pub use address::Address;
pub use connection::Connection;
pub use secret::{Secret, random};
pub use server::{Listener, Server};
pub use tls::TlsSession;

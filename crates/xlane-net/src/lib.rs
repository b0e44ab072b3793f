//! How xlane's processes find and trust each other: [addresses](Address), and a shared [`Secret`]
//! that every connection proves in both directions. To have the ranks of a job meet and exchange
//! what they need to start, use a [`rendezvous`]. The endpoint for [`metrics`] is here too.
//!
//! The proof keeps strangers out. What follows is encrypted only if the secret
//! [asks for TLS](Secret::with_tls), which takes the `tls` feature.

#![forbid(unsafe_code)]

mod address;
mod connection;
#[doc(hidden)]
pub mod descriptors;
mod encryption;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzz;
mod handshake;
pub mod metrics;
pub mod rendezvous;
mod secret;
mod server;
mod socket;
#[cfg_attr(not(feature = "tls"), path = "tls/absent.rs")]
mod tls;

pub use address::Address;
#[doc(hidden)]
pub use connection::Connection;
pub use secret::Secret;
#[doc(hidden)]
pub use secret::random;
#[doc(hidden)]
pub use server::{Listener, Server};
#[doc(hidden)]
pub use tls::TlsSession;
pub use xlane_core::{Deadline, Error, ErrorKind, Rank, Result};

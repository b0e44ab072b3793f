//! What an engine has registered, and who may reach it.

mod backing;
mod bounds;
mod grant;
mod node;
mod region;
mod registry;
mod words;

pub(crate) use backing::{Backing, Held, Reach, Site};
pub(crate) use bounds::Bounds;
pub use grant::{Grant, RemoteRegion};
pub(crate) use node::{Node, Watch};
pub use region::{Region, Registered};
pub(crate) use registry::Registry;
pub(crate) use words::{Key, PeerWords, Word};

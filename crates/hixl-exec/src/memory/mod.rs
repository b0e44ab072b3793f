//! What an engine has registered, and who may reach it.

mod bounds;
mod grant;
mod node;
mod region;
mod registry;
mod words;

pub(crate) use bounds::Bounds;
pub use grant::{Grant, RemoteRegion};
pub(crate) use node::{Held, Node, Watch};
pub use region::{Region, Registered};
pub(crate) use registry::Registry;
pub(crate) use words::{Key, PeerWords, Word};

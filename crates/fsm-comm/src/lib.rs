//! Typed KV caches between prefill and decode workers.
//!
//! Each worker makes a [`Cluster`] on its [`Engine`], gives it its [`Cache`]s, and links it with
//! its peers. It then moves blocks and layers, not bytes. A [`Lease`] keeps blocks for a peer, and
//! says when they may be used again; each request ends in one [`Report`] at each end, which lists
//! the blocks that cannot be trusted.
//!
//! ```
//! use std::time::Duration;
//!
//! use fsm_comm::{
//!     CacheId, CacheSpec, Cluster, ClusterId, DType, Engine, Key, LeaseEnd, Remote, Role, Tensor,
//! };
//!
//! # fn main() -> fsm_comm::Result<()> {
//! let timeout = Duration::from_secs(30);
//! let kv = Tensor::new(DType::BF16, 8, 128);
//! let spec = CacheSpec::paged(4, [kv, kv], 64, 16);
//! # let builder = Engine::builder().secret(fsm_comm::Secret::new("doc test")?);
//! # let (engine, other_engine) = (builder.clone().build()?, builder.build()?);
//!
//! // The prefill worker computes two blocks, and offers them.
//! let prefill = Cluster::new(&engine, ClusterId(1), Role::Prompt)?;
//! let computed = prefill.alloc(CacheId(0), spec.clone())?;
//! computed.write_block(3, 0, 7, &[42; 32768])?;
//! let lease = prefill.offer(Key::request("chat-1"), computed.blocks([7, 2]), timeout)?;
//!
//! // The decode worker pulls them into blocks of its own.
//! let decode = Cluster::new(&other_engine, ClusterId(2), Role::Decoder)?;
//! let cache = decode.alloc(CacheId(0), spec)?;
//! let peer = decode.link(prefill.address(), timeout)?;
//! let offered = Remote::key(peer, Key::request("chat-1"));
//! decode.pull(offered, cache.blocks([0, 1]), timeout)?.wait()?;
//! assert_eq!(cache.read_block(3, 0, 0)?, [42; 32768]);
//!
//! // The prefill worker hears that its blocks are free.
//! assert_eq!(lease.wait(timeout)?.end, LeaseEnd::Released);
//! # Ok(())
//! # }
//! ```

#![forbid(unsafe_code)]

mod cluster;
mod driver;
mod error;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzz;
mod layout;
pub mod limits;
mod machine;
mod meters;
mod names;
mod report;
#[cfg(test)]
mod simulation;
mod stats;
mod wire;

pub use cluster::{
    Cache, Cluster, ClusterBuilder, Events, Exposed, Layers, Lease, LeaseTerms, Location, Options,
    Part, RegionRange, Remote, Transfer, View,
};
pub use error::{Error, Fault, Result};
pub use hixl_exec::{self, Access, Address, Engine, Path, Region, Secret, metrics, xlane_device};
pub use layout::{CacheSpec, Order, Strides, Tensor};
pub use names::{CacheId, ClusterId, Key, RequestId, Role};
pub use report::{
    Event, LeaseEnd, LeaseReport, LinkInfo, LinkState, Operation, Receipt, Report, Request,
};
pub use stats::{LinkStats, Phase, PhaseStats};
pub use xlane_core::{DType, Device, ErrorKind, Priority};

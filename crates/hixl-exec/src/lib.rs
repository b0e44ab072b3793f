//! One-sided, batched transfers between registered regions of memory.
//!
//! An [`Engine`] listens on one port and registers [`Region`]s. A [`Peer`] is a link to another
//! engine, over shared memory where that works and TCP otherwise. Reads and writes move lists of
//! [`Piece`]s, with no help from the other side's own code. An [`Executor`] runs batches of them
//! over many ranks. A region is in host memory, or [on an accelerator](Engine::alloc_on).
//!
//! ```
//! use std::time::Duration;
//! use hixl_exec::{Access, Engine, Options, Piece};
//!
//! # let builder = Engine::builder().secret(hixl_exec::Secret::new("doc test")?);
//! # let (prefill, decode) = (builder.clone().build()?, builder.build()?);
//! # /*
//! let (prefill, decode) = (Engine::builder().build()?, Engine::builder().build()?);
//! # */
//! let timeout = Duration::from_secs(5);
//! let cache = prefill.alloc("kv", 1 << 20, Access::READ)?;
//! cache.write_at(4096, b"keys and values")?;
//!
//! let blocks = decode.register("blocks", vec![0u8; 15], Access::empty())?;
//! let peer = decode.connect(prefill.address(), timeout)?;
//! let remote = peer.region("kv", timeout)?;
//! let pieces = [Piece { local: 0, remote: 4096, len: 15 }];
//! peer.read(&blocks, &remote, &pieces, Options::new(timeout).notify("request 7"))?;
//!
//! assert_eq!(blocks.close()?, b"keys and values");
//! assert_eq!(prefill.notifications(timeout)[0].payload, b"request 7");
//! # Ok::<(), hixl_exec::Error>(())
//! ```
//!
//! Done means arrived; nothing lands after a transfer has ended; every request is answered and
//! every wait has a deadline. `docs/promises.md` in the repository states all eight promises.

mod calls;
#[doc(hidden)]
pub mod checkup;
mod device;
mod engine;
mod executor;
mod fabric;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzz;
mod gate;
mod link;
mod lockfree;
mod mail;
mod memory;
mod meters;
mod options;
mod outcome;
mod peer;
mod pending;
mod plan;
mod runtime;
mod stats;
mod transfer;
mod wakers;
mod wire;

pub use engine::{Engine, EngineBuilder};
pub use executor::{Executor, ExecutorBuilder, RankInfo, Summary, Task, TaskError};
#[doc(hidden)]
pub use link::Attending;
pub use mail::{Channel, Message};
pub use memory::{Grant, Region, Registered, RemoteRegion};
pub use options::{Access, CallerPath, DevicePath, Options, Path, Piece, Receipt, Transport};
pub use peer::Peer;
pub use pending::Pending;
pub use stats::Stats;
pub use xlane_core::{
    CopyRange, Device, DeviceId, Error, ErrorKind, Memory, Priority, Rank, Refused, Result, limits,
};
pub use xlane_device;
pub use xlane_device::hixl::{Endpoint as HixlEndpoint, Protocol as HixlProtocol};
pub use xlane_device::host::HostMemory;
pub use xlane_net::{Address, Secret, metrics};

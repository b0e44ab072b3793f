//! A symmetric heap: every rank of a job holds the same arrays, and reads and writes the others'
//! without their help. A rank that dies is named in an error, and the rest can carry on.
//!
//! ```
//! use shmem_heap::{Compare, Heap, Op, Rank, Signal};
//!
//! // Under `xlane run -n 4` there are four of these. With no launcher, there is one.
//! let heap = Heap::builder().build()?;
//! let inbox = heap.host().calloc::<f32>(3)?;
//! let arrived = heap.host().calloc::<u64>(1)?;
//!
//! let next = Rank((heap.rank().0 + 1) % heap.ranks());
//! heap.put_signal(&inbox, &[1.0, 2.0, 3.0], &arrived, Signal::Set(1), next)?;
//! heap.wait_until(&arrived, Compare::Eq(1))?;
//!
//! let mut largest = [0.0; 3];
//! heap.world().all_reduce(&inbox, &mut largest, Op::Max)?;
//! assert_eq!(largest, [1.0, 2.0, 3.0]);
//! heap.finalize()?;
//! # Ok::<(), shmem_heap::Error>(())
//! ```

#![cfg_attr(not(feature = "network"), allow(dead_code))]

mod allocation;
mod atomic;
mod buffer;
mod collective;
mod control;
mod device;
mod element;
mod heap;
mod hosts;
mod instance;
mod lock;
#[cfg_attr(not(feature = "network"), path = "network/absent.rs")]
mod network;
mod patience;
mod rma;
mod start;
mod stop;
mod streams;
mod symmetric;
mod table;
mod team;
mod waiting;
mod windows;

pub use allocation::Allocator;
#[doc(hidden)]
pub use atomic::Atomics;
pub use atomic::{Atomic, Word};
pub use buffer::{Source, Target};
pub use collective::{Collective, Op};
pub use element::Element;
pub use half::{bf16, f16};
pub use heap::{Heap, Reach, Space};
#[cfg(feature = "network")]
pub use hixl_exec::{self, EngineBuilder};
#[cfg(all(fuzzing, feature = "network"))]
#[doc(hidden)]
pub use network::fuzz;
pub use rma::{Signal, Strides};
pub use start::{HeapBuilder, Sharing};
pub use symmetric::{Slice, Symmetric};
pub use team::Team;
#[doc(hidden)]
pub use team::Yielding;
pub use waiting::{Compare, Waiting};
pub use xlane_core::{DType, Error, ErrorKind, Rank, Refused, Result, limits};
pub use xlane_device;
pub use xlane_device::host::{View, ViewMut};
pub use xlane_net::rendezvous::{Job, UniqueId};
pub use xlane_net::{Address, Secret};

/// An instance's life, step by step. Each step consumes the one before it, so none can be skipped
/// or repeated. [`HeapBuilder::build`] and [`Heap::finalize`] take them all at once.
///
/// ```
/// let bound = shmem_heap::Heap::builder().bind()?;
/// let heap = bound.reserve()?.allocate()?.map()?.probe()?.publish()?;
/// heap.remove()?.release()?.finalize();
/// # Ok::<(), shmem_heap::Error>(())
/// ```
///
/// ```compile_fail,E0599
/// let bound = shmem_heap::Heap::builder().bind()?;
/// bound.reserve()?.map()?; // There is nothing to map yet.
/// # Ok::<(), shmem_heap::Error>(())
/// ```
pub mod life {
    pub use crate::start::{Allocated, Bound, Mapped, Probed, Reserved};
    pub use crate::stop::{Released, Removed};
}

#[cold]
fn invalid(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

//! Python's memory as a region of an engine.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use hixl_exec::{Access, Engine, HostMemory, Region};
use parking_lot::Mutex;
use pyo3::prelude::*;
use xlane_core::{DeviceId, Memory};
use xlane_device::Accelerator;

use super::array::{Array, Owner};
use super::pools;
use crate::errors::{Failure, Result};

/// A name for a region that no peer is meant to look up.
pub(crate) fn hidden_name() -> String {
    static MADE: AtomicU64 = AtomicU64::new(0);
    format!("xlane-py/{}", MADE.fetch_add(1, Ordering::Relaxed))
}

/// A region over some arrays, which it keeps until nothing can touch them through it.
pub(crate) struct Registration {
    region: Region,
    /// What `region` is a view of, if it covers only part of a pool.
    pool: Option<Region>,
    arrays: Mutex<Vec<Array>>,
}

impl Registration {
    /// `arrays` are on one device, in the order of their addresses, and each reaches the next.
    pub(crate) fn new(
        py: Python<'_>,
        engine: &Engine,
        name: &str,
        arrays: Vec<Array>,
        access: Access,
    ) -> Result<Self> {
        let first = &arrays[0];
        let extent = Self::joined_extent(&arrays)?;
        let (len, from) =
            (extent.end - extent.start, |start: u64| extent.start - start..extent.end - start);
        let pool = pools::holding(py, &extent).filter(|_| first.device == DeviceId::HOST);
        let own = match &*first.owner {
            Owner::Region(address, region) if address == engine.address() => Some(region.get()?),
            _ => None,
        };
        let (region, pool) = py.detach(|| -> Result<_> {
            let start = |region: &Region| region.as_ptr().expose_provenance() as u64;
            let device = xlane_device::open(first.device)?;
            Ok(match (own.filter(|own| from(start(own)).end <= own.len()), pool) {
                (Some(own), _) => (own.view(name, from(start(own)), access)?, None),
                (_, Some(pool)) if pool.size() == len => {
                    (engine.register_on(&device, name, pool, access)?, None)
                }
                (_, Some(pool)) => {
                    let whole =
                        engine.register_on(&device, &hidden_name(), pool, Access::empty())?;
                    (whole.view(name, from(start(&whole)), access)?, Some(whole))
                }
                _ if first.device == DeviceId::HOST => {
                    let start =
                        NonNull::new(std::ptr::with_exposed_provenance_mut(extent.start as usize));
                    // SAFETY: the arrays together cover the bytes, which are writable, and `self`
                    // keeps them until the region is closed. Rust holds no reference to them.
                    let memory = unsafe {
                        HostMemory::from_raw_parts(
                            start.unwrap_or(NonNull::dangling()),
                            len as usize,
                        )
                    };
                    (engine.register_memory(name, memory, access)?, None)
                }
                _ => {
                    let owners: Vec<Arc<Owner>> =
                        arrays.iter().map(|array| array.owner.clone()).collect();
                    // SAFETY: the owners keep the bytes allocated.
                    let memory = unsafe {
                        Accelerator::of(&*device)?.borrow_memory(extent.start, len, owners)?
                    };
                    (engine.register_on(&device, name, memory, access)?, None)
                }
            })
        })?;
        Ok(Self { region, pool, arrays: Mutex::new(arrays) })
    }

    /// The safety of a registration rests on there being no gap in this.
    fn joined_extent(arrays: &[Array]) -> Result<Range<u64>> {
        let mut joined = arrays[0].extent()?;
        for array in arrays {
            let extent = array.extent()?;
            assert!(
                array.device == arrays[0].device
                    && (joined.start..=joined.end).contains(&extent.start)
            );
            joined.end = joined.end.max(extent.end);
        }
        if joined.is_empty() { Err(Failure::invalid("the memory has 0 bytes")) } else { Ok(joined) }
    }

    pub(crate) fn region(&self) -> &Region {
        &self.region
    }

    /// `None` once it is closed.
    pub(crate) fn first_array(&self) -> Option<Array> {
        self.arrays.lock().first().cloned()
    }

    /// Call it without the interpreter lock.
    pub(crate) fn close(&self) -> hixl_exec::Result<()> {
        let arrays = std::mem::take(&mut *self.arrays.lock());
        let closed = self.pool.as_ref().unwrap_or(&self.region).close_shared();
        if closed.is_err() {
            // A copy is stuck, and may yet write them.
            std::mem::forget(arrays);
        }
        closed
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::error!("cannot close a region: {error}");
        }
    }
}

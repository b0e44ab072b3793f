//! Knows pooled memory again when it comes back as someone else's array, so that peers can map it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use hixl_exec::HostMemory;
use parking_lot::Mutex;
use pyo3::prelude::*;
use xlane_core::{DeviceId, Memory};

use super::array::{Array, Owner};

/// By address. It is locked only under the interpreter lock, so a fork never finds it locked.
static POOLS: Mutex<BTreeMap<u64, Weak<HostMemory>>> = Mutex::new(BTreeMap::new());

pub(super) fn adopt(_attached: Python<'_>, pool: HostMemory) -> Array {
    let (address, len, pool) = (pool.address(), pool.size(), Arc::new(pool));
    let mut pools = POOLS.lock();
    pools.retain(|_, pool| pool.strong_count() > 0);
    pools.insert(address, Arc::downgrade(&pool));
    Array::of_bytes(Arc::new(Owner::Other(Box::new(pool))), DeviceId::HOST, address, len)
}

/// The pool that all of `extent` lies in.
pub(super) fn holding(_attached: Python<'_>, extent: &Range<u64>) -> Option<Arc<HostMemory>> {
    let pools = POOLS.lock();
    let pool = pools.range(..=extent.start).next_back()?.1.upgrade()?;
    (extent.end <= pool.address() + pool.size()).then_some(pool)
}

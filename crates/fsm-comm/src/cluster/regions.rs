//! The regions behind caches, and those that are exposed as they are.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use hixl_exec::{Access, Region};

use super::{Cluster, REGION_PREFIX};
use crate::Result;
use crate::driver::{Driver, Memory};
use crate::machine::StoreId;

/// A name that no other region of this crate has.
pub(super) fn fresh_name(of: impl fmt::Display) -> String {
    static MADE: AtomicU64 = AtomicU64::new(0);
    format!("{REGION_PREFIX}/{of}/{}", MADE.fetch_add(1, Ordering::Relaxed))
}

/// All of `region` under another handle, which closes with it.
pub(super) fn alias(region: &Region, of: impl fmt::Display) -> Result<Region> {
    Ok(region.view(&fresh_name(of), 0..region.len(), Access::empty())?)
}

/// An entry in the machine, and the regions that it stands for. However long requests keep those,
/// closing this closes them, in the caller's thread and before it returns.
pub(super) struct Store {
    pub(super) driver: Arc<Driver>,
    pub(super) id: StoreId,
    pub(super) regions: Arc<[Memory]>,
}

impl Store {
    pub(super) fn close(&mut self) -> Result<()> {
        if !self.regions.is_empty() {
            self.driver.call(|machine, _| machine.remove_store(self.id));
        }
        Ok(std::mem::take(&mut self.regions)
            .iter()
            .map(|region| region.close_shared())
            .fold(Ok(()), Result::and)?)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::error!("cannot close a cache's memory: {error}");
        }
    }
}

/// A region that peers may name in [ranges](crate::Remote::ranges). Dropping it closes it to them.
#[must_use = "the region is hidden again when this is dropped"]
pub struct Exposed {
    name: String,
    store: Store,
}

impl Exposed {
    /// Fails the requests that use the region. Once this succeeds, none of them touches it again.
    pub fn close(mut self) -> Result<()> {
        self.store.close()
    }
}

impl fmt::Debug for Exposed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Exposed({:?})", self.name)
    }
}

impl Cluster {
    /// Lets peers name [ranges](crate::Remote::ranges) of a region of this engine, by its name.
    /// Unlike a cache's blocks, its bytes are not guarded against other requests.
    pub fn expose(&self, region: &Region, access: Access) -> Result<Exposed> {
        let (name, memory) = (region.name().to_owned(), Arc::new(alias(region, "exposed")?));
        let id = self
            .driver
            .call(|machine, _| machine.expose(&name, memory.clone(), region.len(), access))?;
        Ok(Exposed {
            name,
            store: Store { driver: self.driver.clone(), id, regions: [memory].into() },
        })
    }
}

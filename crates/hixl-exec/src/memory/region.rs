use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, Range};
use std::sync::Arc;

use xlane_core::{Error, ErrorKind, Result};
use xlane_device::host::{HostMemory, ViewMut};

use super::{Grant, Node};
use crate::Access;

/// Named memory that transfers can use, and that peers can look up. Dropping it closes it.
///
/// A peer or a pending transfer may change the bytes at any time, so they are reached by copying,
/// never by reference.
pub struct Region {
    pub(crate) node: Arc<Node>,
}

#[expect(clippy::len_without_is_empty, reason = "a region is never empty")]
impl Region {
    /// The name by which peers look the region up.
    pub fn name(&self) -> &str {
        self.node.name.as_deref().unwrap_or_default()
    }

    /// The region's size in bytes.
    pub fn len(&self) -> u64 {
        self.node.bounds.size
    }

    /// The address of the first byte, which is valid until the region is closed.
    pub fn as_ptr(&self) -> *mut u8 {
        // The provenance was exposed when the memory was registered.
        std::ptr::with_exposed_provenance_mut(self.node.place.address as usize)
    }

    /// Copies the bytes at `offset` into `out`.
    pub fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.with(offset, out.len(), |bytes| ViewMut::from(out).copy_from(bytes.view()))
    }

    /// Copies `bytes` into the region at `offset`.
    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.with(offset, bytes.len(), |place| place.copy_from(bytes.into()))
    }

    fn with(&self, offset: u64, len: usize, action: impl FnOnce(ViewMut<'_>)) -> Result<()> {
        if !self.node.bounds.allow(offset, len as u64) {
            return Err(self.node.bounds.refusal(offset, len as u64));
        }
        self.node.hold().map(|held| action(held.view().slice(offset, len as u64)))
    }

    /// Registers `range` of this region again, under its own `name` and with its own `access`.
    ///
    /// Its offsets count from the start of `range`. Views may overlap and nest. Closing one
    /// leaves the others open; closing this region closes them all.
    pub fn view(&self, name: &str, range: Range<u64>, access: Access) -> Result<Region> {
        self.node.view(name, range, access).map(|node| Self { node })
    }

    /// Lets whoever is given the grant's [ticket](Grant::ticket) reach `ranges`, whatever this
    /// region's own access is. The grant's offsets are this region's.
    pub fn grant(
        &self,
        ranges: impl IntoIterator<Item = Range<u64>>,
        access: Access,
    ) -> Result<Grant> {
        self.node.grant(ranges.into_iter(), access).map(|node| Grant { node })
    }

    /// Closes the region, with its views and grants, and fails the transfers that use them.
    ///
    /// It does not wait for any peer. Once it succeeds, nothing more lands in the memory, and no
    /// peer accepts what is stored there afterwards.
    pub fn close(self) -> Result<()> {
        self.node.close().map(drop)
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if let Err(error) = self.node.close() {
            tracing::error!(region = self.name(), "cannot close: {error}");
        }
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Region({:?}, {} bytes)", self.name(), self.len())
    }
}

/// A [`Region`] that owns the caller's buffer, and gives it back when it is closed.
pub struct Registered<B> {
    region: Region,
    buffer: PhantomData<fn() -> B>,
}

impl<B: 'static> Registered<B> {
    pub(crate) fn new(region: Region) -> Self {
        Self { region, buffer: PhantomData }
    }

    /// [Closes](Region::close) the region, and returns the buffer.
    pub fn close(self) -> Result<B> {
        let memory = self.region.node.close()?.and_then(Arc::into_inner);
        memory.and_then(HostMemory::into_buffer).ok_or_else(|| {
            Error::new(ErrorKind::Stuck, "a copy still holds the buffer, and will free it")
        })
    }
}

impl<B> Deref for Registered<B> {
    type Target = Region;

    fn deref(&self) -> &Region {
        &self.region
    }
}

impl<B> fmt::Debug for Registered<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.region.fmt(f)
    }
}

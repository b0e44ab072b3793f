use std::marker::PhantomData;
use std::ops::{Deref, Range};
use std::sync::Arc;
use std::{fmt, iter};

use xlane_core::{CopyRange, DeviceId, Error, ErrorKind, Result};

use super::{Backing, Grant, Held, Node};
use crate::Access;
use crate::device::Trip;
use crate::plan::Plan;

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

    /// Where the memory is.
    pub fn device(&self) -> DeviceId {
        self.node.site.device()
    }

    /// The address of the first byte, which is valid until the region is closed. On an
    /// accelerator it is for that device's kernels, and the host cannot dereference it.
    pub fn as_ptr(&self) -> *mut u8 {
        // The provenance was exposed when the memory was registered.
        std::ptr::with_exposed_provenance_mut(self.node.place.address as usize)
    }

    /// Copies the bytes at `offset` into `out`.
    pub fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.with(offset, out.len(), |held, plan| held.pack(Trip::OWNERS, plan, out))
    }

    /// Copies `bytes` into the region at `offset`.
    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.with(offset, bytes.len(), |held, plan| held.unpack(Trip::OWNERS, plan, bytes))
    }

    fn with(
        &self,
        offset: u64,
        len: usize,
        copy: impl FnOnce(Held<'_>, &Plan) -> Result<()>,
    ) -> Result<()> {
        let (bounds, len) = (&self.node.bounds, len as u64);
        if !bounds.allow(offset, len) {
            return Err(bounds.refusal(offset, len));
        }
        let range = iter::once(CopyRange { src: offset, dst: offset, len });
        copy(self.node.hold()?, &Plan::new(range, bounds, bounds)?).inspect_err(|why| {
            if why.kind() == ErrorKind::Stuck {
                self.node.condemn();
            }
        })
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
    /// peer accepts what is stored there afterwards. Device memory that a peer has imported is
    /// [quarantined](crate::Stats::quarantined_bytes), and freed once the peer lets go or exits.
    pub fn close(self) -> Result<()> {
        self.close_shared()
    }

    /// [Closes](Self::close) a region that other threads still hold. Their calls then fail as
    /// [`Revoked`](ErrorKind::Revoked).
    #[doc(hidden)]
    pub fn close_shared(&self) -> Result<()> {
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
        let buffer = |backing| match backing {
            Backing::Host { memory, .. } => Arc::into_inner(memory)?.into_buffer(),
            Backing::Device(_) => None,
        };
        self.region.node.close()?.and_then(buffer).ok_or_else(|| {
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

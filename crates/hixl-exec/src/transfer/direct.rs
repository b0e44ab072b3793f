//! Sources that the destination's owner can copy from by itself, with no help from their owner.

use std::io;
use std::sync::Arc;

use arrayvec::ArrayVec;
use xlane_core::{Capabilities, Error, ErrorKind, Result, span};
use xlane_device::host::{MAX_VECTORS, Stores, ViewMut, copy_ranges, read_process};

use super::Spec;
use crate::device::{End, Station, Trip};
use crate::link::{Import, Link, Neighbour, Pool, peer_gone};
use crate::lockfree::generation::guarded;
use crate::memory::{Key, Node};
use crate::plan::{Plan, Ranges};
use crate::wire::{Home, Life, Place};
use crate::{CallerPath, DevicePath, Path};

/// `process_vm_readv` pays for each piece, and the ring for a second copy of each byte. The ring
/// is the faster on `small`, and the call on `r1`; this mean length of a piece lies between them.
/// A device that cannot batch makes the same trade against staging.
const LARGE_PIECE: u64 = 16 << 10;
/// So few pieces cost less than waking the peer would.
const FEW_PIECES: u64 = 16;

pub(super) enum Direct {
    Local { node: Arc<Node>, by_device: bool },
    Pooled { pool: Arc<Pool>, offset: u64, size: u64, grants: Grants },
    Process { process: Process, address: u64, grants: Grants },
    Imported { import: Arc<Import>, offset: u64, size: u64, grants: Grants, is_required: bool },
}

/// The peer's words that must all stay live for a copy to be good.
pub(super) struct Grants {
    neighbour: Arc<Neighbour>,
    link: Key,
    region: Key,
    write: Option<Key>,
}

pub(super) struct Process {
    pid: u32,
    life: Life,
    life_address: u64,
}

impl Direct {
    pub(super) fn local(node: Arc<Node>, dst: &Spec) -> Self {
        let (from, to) = (&node.site, &dst.node.site);
        let by_device = from.backend() == to.backend()
            && match (from.station(), to.station()) {
                (Some(_), Some(station)) => suits_device(station, &dst.plan),
                (from, to) => from.or(to).is_some(),
            };
        Self::Local { node, by_device }
    }

    /// The fastest direct way to the `size` bytes at `place`, if any beats the lanes.
    pub(super) fn choose(
        link: &Link,
        dst: &Spec,
        (place, size): (Place, u64),
        (region, write): (Key, Option<Key>),
    ) -> Option<Self> {
        let Place { address, offset, home } = place;
        let grants = Grants { neighbour: link.neighbour()?, link: link.peer_key, region, write };
        if let Home::Device(owner) = home {
            let (station, path) = (dst.node.site.station()?, link.core.device_path);
            let is_required = path == DevicePath::Ipc;
            let suits =
                is_required || (path == DevicePath::Auto && suits_device(station, &dst.plan));
            let import = suits.then(|| link.import(owner, station))??;
            return Some(Self::Imported { import, offset, size, grants, is_required });
        }
        if let Home::Pool(pool) = home
            && let Some(pool) = grants.neighbour.pool(pool)
            && span(offset, size, pool.view().len()).is_ok()
        {
            return Some(Self::Pooled { pool, offset, size, grants });
        }
        let suits = match link.core.caller_path {
            CallerPath::Auto => affords_a_call_each(&dst.plan),
            preferred => preferred == CallerPath::CrossMemory,
        };
        let pid = grants.neighbour.readable_process().filter(|_| suits)?;
        let process = Process { pid, life: link.peer.life, life_address: link.peer.life_address };
        address.checked_add(size)?;
        Some(Self::Process { process, address, grants })
    }

    pub(super) fn path(&self) -> Path {
        match self {
            Self::Local { .. } => Path::Local,
            Self::Pooled { .. } => Path::Pooled,
            Self::Process { .. } => Path::CrossMemory,
            Self::Imported { .. } => Path::Ipc,
        }
    }

    /// The station of a source that is this engine's own device memory.
    pub(super) fn station(&self) -> Option<&Arc<Station>> {
        if let Self::Local { node, .. } = self { node.site.station() } else { None }
    }

    pub(super) fn import(&self) -> Option<&Arc<Import>> {
        if let Self::Imported { import, .. } = self { Some(import) } else { None }
    }

    /// Whether to try [`copy_by`](Self::copy_by), which needs no staging.
    pub(super) fn is_for_device(&self) -> bool {
        matches!(self, Self::Local { by_device: true, .. } | Self::Imported { .. })
    }

    /// Copies a chunk to the host. `Ok(false)` means that it cannot be, so the lanes have to.
    #[inline]
    pub(super) fn copy_to(
        &self,
        trip: Trip<'_>,
        dst: ViewMut<'_>,
        ranges: impl Ranges,
        stores: Stores,
    ) -> Result<bool> {
        match self {
            Self::Local { node, .. } => {
                node.hold()?.copy_to(trip, dst, ranges, stores).map(|()| true)
            }
            Self::Pooled { pool, offset, size, grants } => {
                let copy = || copy_ranges(pool.view().slice(*offset, *size), dst, ranges, stores);
                guarded(|| grants.check(), copy).map(|()| true)
            }
            Self::Process { process, address, grants } => {
                let copy = || process.read(*address, ranges, dst);
                Ok(guarded(|| grants.check(), copy)?.unwrap_or_else(|cause| {
                    tracing::debug!("process_vm_readv failed, so using the ring: {cause}");
                    if matches!(
                        cause.kind(),
                        io::ErrorKind::PermissionDenied | io::ErrorKind::Unsupported
                    ) {
                        grants.neighbour.deny_cross_memory();
                    }
                    false
                }))
            }
            // Drivers do not copy between the host and another device's import.
            Self::Imported { .. } => Ok(false),
        }
    }

    /// Has a device copy a chunk straight to `dst`. `Ok(false)` means that it cannot.
    pub(super) fn copy_by(
        &self,
        station: &Station,
        trip: Trip<'_>,
        dst: &End<'_>,
        ranges: impl Ranges,
    ) -> Result<bool> {
        let (copied, may_fall_back) = match self {
            Self::Local { node, .. } => {
                (station.copy(trip, [&node.hold()?.end(), dst], ranges), true)
            }
            Self::Imported { import, offset, size, grants, is_required } => {
                let tenant = match import.opened() {
                    Ok(tenant) => tenant,
                    Err(why) if *is_required => return grants.check().and(Err(why)),
                    Err(_) => return grants.check().map(|()| false),
                };
                span(*offset, *size, tenant.memory().size())?;
                let src = End { tenant, start: *offset, latch: None };
                let copied = guarded(|| grants.check(), || station.copy(trip, [&src, dst], ranges));
                // A killed owner revokes nothing, and its driver may hand the memory out again.
                if grants.neighbour.is_gone() {
                    return Err(peer_gone());
                }
                (copied?, !is_required)
            }
            Self::Pooled { .. } | Self::Process { .. } => return Ok(false),
        };
        match copied {
            Err(why) if why.kind() == ErrorKind::Unsupported && may_fall_back => Ok(false),
            copied => copied.map(|()| true),
        }
    }
}

fn affords_a_call_each(plan: &Plan) -> bool {
    let pieces = plan.ranges().len() as u64;
    pieces <= FEW_PIECES || plan.bytes() / pieces >= LARGE_PIECE
}

fn suits_device(station: &Station, plan: &Plan) -> bool {
    let can_batch = station.device.capabilities().contains(Capabilities::BATCHED_DEVICE_COPIES);
    can_batch || affords_a_call_each(plan)
}

impl Grants {
    #[inline]
    fn check(&self) -> Result<()> {
        let live = |key| self.neighbour.words.is_live(key);
        let (kind, message) = if !live(self.link) {
            (ErrorKind::Disconnected, "the peer has closed the link")
        } else if !live(self.region) {
            (ErrorKind::Revoked, "the source region was closed, or its grant revoked")
        } else if !self.write.is_none_or(live) {
            (ErrorKind::Revoked, "the source was withdrawn in flight")
        } else {
            return Ok(());
        };
        Err(Error::new(kind, message))
    }
}

impl Process {
    /// Says whether the whole chunk was read, and from the right process. The peer's life comes
    /// last in the same call, since its process id may have passed to another.
    fn read(&self, address: u64, ranges: impl Ranges, dst: ViewMut<'_>) -> io::Result<bool> {
        let mut life = [0; size_of::<Life>()];
        let life_at = self.life_address..self.life_address.saturating_add(life.len() as u64);
        let remote = ranges.clone().map(|at| address + at.src..address + at.src + at.len);
        let mut local = ArrayVec::<_, MAX_VECTORS>::new();
        local.extend(ranges.map(|at| dst.slice(at.dst, at.len)));
        local.push((&mut life[..]).into());
        let read = read_process(self.pid, remote.chain([life_at]), &local)?;
        let wanted: u64 = local.into_iter().map(|part| part.view().len()).sum();
        Ok(read == wanted && life == self.life.to_le_bytes())
    }
}

//! Sources that the destination's owner can copy from by itself, with no help from their owner.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use arrayvec::ArrayVec;
use xlane_core::{Error, ErrorKind, Result, span};
use xlane_device::host::{MAX_VECTORS, Stores, ViewMut, copy_ranges, read_process};

use super::Job;
use crate::gate::Gate;
use crate::link::{Link, Neighbour, Pool};
use crate::lockfree::generation::guarded;
use crate::memory::{Key, Node};
use crate::plan::{Chunk, Plan};
use crate::wire::{Life, Place};
use crate::{CallerPath, Path};

/// `process_vm_readv` pays for each piece, and the ring for a second copy of each byte. The ring
/// is the faster on `small`, and the call on `r1`; this mean length of a piece lies between them.
const CROSS_MEMORY_PIECE: u64 = 16 << 10;
/// So few pieces cost less than waking the peer would.
const FEW_PIECES: u64 = 16;

pub(super) enum Direct {
    Local(Arc<Node>),
    Pooled { pool: Arc<Pool>, offset: u64, size: u64, grants: Grants },
    Process { process: Process, address: u64, grants: Grants },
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
    /// The fastest direct way to the `size` bytes at `place`, if any beats the lanes.
    pub(super) fn choose(
        link: &Link,
        plan: &Plan,
        (place, size): (Place, u64),
        (region, write): (Key, Option<Key>),
    ) -> Option<Self> {
        let grants = Grants { neighbour: link.neighbour()?, link: link.peer_key, region, write };
        if let Some((pool, offset)) = place.pool
            && let Some(pool) = grants.neighbour.pool(pool)
            && span(offset, size, pool.view().len()).is_ok()
        {
            return Some(Self::Pooled { pool, offset, size, grants });
        }
        let pieces = plan.ranges().len() as u64;
        let suits = match link.core.caller_path {
            CallerPath::Auto => pieces <= FEW_PIECES || plan.bytes() / pieces >= CROSS_MEMORY_PIECE,
            preferred => preferred == CallerPath::CrossMemory,
        };
        let pid = grants.neighbour.readable_process().filter(|_| suits)?;
        let process = Process { pid, life: link.peer.life, life_address: link.peer.life_address };
        place.address.checked_add(size)?;
        Some(Self::Process { process, address: place.address, grants })
    }

    pub(super) fn path(&self) -> Path {
        match self {
            Self::Local(_) => Path::Local,
            Self::Pooled { .. } => Path::Pooled,
            Self::Process { .. } => Path::CrossMemory,
        }
    }

    /// Copies one chunk. `Ok(false)` means that the kernel would not, so the lanes have to.
    pub(super) fn copy(&self, plan: &Plan, chunk: Chunk, dst: ViewMut<'_>) -> Result<bool> {
        let (ranges, stores) = (plan.ranges_of(chunk), Stores::for_size(plan.bytes()));
        match self {
            Self::Local(node) => {
                copy_ranges(node.hold()?.view().view(), dst, ranges, stores);
                Ok(true)
            }
            Self::Pooled { pool, offset, size, grants } => {
                let copy = || copy_ranges(pool.view().slice(*offset, *size), dst, ranges, stores);
                guarded(|| grants.check(), copy).map(|()| true)
            }
            Self::Process { process, address, grants } => {
                let copy = || process.read(*address, plan, chunk, dst);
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
        }
    }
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
    fn read(&self, address: u64, plan: &Plan, chunk: Chunk, dst: ViewMut<'_>) -> io::Result<bool> {
        let mut life = [0; size_of::<Life>()];
        let life_at = self.life_address..self.life_address.saturating_add(life.len() as u64);
        let remote = plan.ranges_of(chunk).map(|at| address + at.src..address + at.src + at.len);
        let mut local = ArrayVec::<_, MAX_VECTORS>::new();
        local.extend(plan.ranges_of(chunk).map(|at| dst.slice(at.dst, at.len)));
        local.push((&mut life[..]).into());
        let read = read_process(self.pid, remote.chain([life_at]), &local)?;
        drop(local);
        Ok(read == chunk.len + life.len() as u64 && life == self.life.to_le_bytes())
    }
}

/// Asks for the whole job on the lanes instead.
type Fallback = Box<dyn FnOnce(&Job) + Send + Sync>;

/// A fetch from a direct source, which the movers share chunk by chunk.
pub(crate) struct DirectJob {
    pub(crate) job: Arc<Job>,
    /// Closed before falling back, so that no direct chunk lands on top of the lanes' bytes.
    source: Gate<(Direct, Fallback)>,
    copied: AtomicU64,
}

impl DirectJob {
    pub(super) fn new(
        job: Arc<Job>,
        source: Direct,
        fallback: impl FnOnce(&Job) + Send + Sync + 'static,
    ) -> Self {
        Self { job, source: Gate::new((source, Box::new(fallback))), copied: AtomicU64::new(0) }
    }

    pub(crate) fn copy(&self, chunk: Chunk) {
        let (job, Some(source)) = (&self.job, self.source.enter()) else { return };
        let copied = job.hold().and_then(|held| source.0.copy(&job.plan, chunk, held.view()));
        let path = source.0.path();
        drop(source);
        match copied {
            Ok(true) => job.count(&self.copied, chunk.len, path),
            Ok(false) => match self.source.close_with(|source| source) {
                Ok(source) => source.into_iter().for_each(|(_, fall_back)| fall_back(job)),
                Err(stuck) => job.end(Err(stuck)),
            },
            Err(why) => job.end(Err(why)),
        }
    }
}

impl AsRef<Job> for DirectJob {
    fn as_ref(&self) -> &Job {
        &self.job
    }
}

//! What lies where in the control memory.

use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use xlane_core::{Memory, Rank, Result, limits};
use xlane_device::host::{HostMemory, Reservation, ViewMut};

use super::Bell;
use super::lifeline::Lifeline;

/// The version of this layout, and of what ranks tell each other.
pub(crate) const VERSION: u64 = 3;
pub(crate) const TEAMS: usize = limits::TEAMS.max() as usize;
/// What a post can carry in its own cache line.
pub(crate) const INLINE_BYTES: u64 = 32;
/// One staging buffer. A team has two on each rank, so one fills while the other is read.
pub(crate) const STAGE_BYTES: u64 = 512 << 10;

const DESK_BYTES: u64 = (size_of::<Desk>() as u64).next_multiple_of(1 << 16);
const RANK_BYTES: u64 = DESK_BYTES + 2 * TEAMS as u64 * STAGE_BYTES;

/// Keeps a value clear of its neighbours, even with a prefetcher that fetches lines in pairs.
#[repr(C, align(128))]
pub(crate) struct Apart<T>(pub(crate) T);

/// What one rank shows the others. It starts as zeros.
#[repr(C)]
pub(crate) struct Desk {
    /// Rung when this rank's symmetric memory is written.
    pub(crate) data_bell: Apart<Bell>,
    /// Rung when a step of one of its teams can end. With one bell, a rank asleep in a barrier
    /// would cost every put a system call.
    pub(crate) team_bell: Apart<Bell>,
    pub(crate) lifeline: Apart<Lifeline>,
    pub(crate) roll: Roll,
    /// For each seat, the posts of its even and odd steps.
    pub(crate) posts: [[Post; 2]; TEAMS],
}

/// Which teams a rank is in.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct Roll {
    /// The key of the last team that it had no seat for.
    pub(crate) declined: AtomicU64,
    /// The last rank whose loss has failed one of its calls, plus one.
    mourned: AtomicU32,
    /// For each seat, the key of its team and the rank's standing in it.
    pub(crate) seats: [AtomicU64; TEAMS],
}

impl Default for Roll {
    fn default() -> Self {
        let (declined, mourned) = Default::default();
        Self { declined, mourned, seats: [const { AtomicU64::new(0) }; TEAMS] }
    }
}

impl Roll {
    pub(crate) fn mourned(&self) -> Option<Rank> {
        self.mourned.load(Acquire).checked_sub(1).map(Rank)
    }

    pub(crate) fn mourn(&self, rank: Rank) {
        self.mourned.store(rank.0.wrapping_add(1), Release);
    }
}

/// One rank's word in one step of a team: a single cache line.
#[repr(C, align(128))]
pub(crate) struct Post {
    /// Names the team and the step. Stored last, with `Release`, to announce the rest.
    pub(crate) tag: AtomicU64,
    pub(crate) header: [AtomicU64; 3],
    pub(crate) payload: [AtomicU64; INLINE_BYTES as usize / 8],
}

const _: () = assert!(size_of::<Post>() == 128 && size_of::<Desk>() == 68_096);

/// The control memory, mapped.
#[derive(Debug)]
pub(crate) struct Control(HostMemory);

impl Control {
    pub(crate) fn create(ranks: u32) -> Result<HostMemory> {
        HostMemory::shared_sparse(u64::from(ranks) * RANK_BYTES)
    }

    pub(crate) fn map(file: BorrowedFd<'_>, ranks: u32) -> Result<Self> {
        Reservation::new(u64::from(ranks) * RANK_BYTES, 1)?.import_writable(file).map(Self)
    }

    #[inline]
    pub(crate) fn desk(&self, rank: Rank) -> &Desk {
        let bytes = self.0.view().slice(u64::from(rank.0) * RANK_BYTES, DESK_BYTES);
        // SAFETY: the bytes are in a writable mapping that lives as long as `self`, and start on a
        // page. A desk is atomics and cells throughout, for which any bytes are valid.
        unsafe { &*bytes.as_ptr().cast() }
    }

    /// The payload of `post`, which is on one of the desks, as bytes.
    #[inline]
    pub(crate) fn payload(&self, post: &Post) -> ViewMut<'_> {
        self.bytes(post.payload.as_ptr().addr() as u64 - self.0.address(), INLINE_BYTES)
    }

    #[inline]
    pub(crate) fn stage(&self, rank: Rank, seat: usize, parity: usize) -> ViewMut<'_> {
        let among_the_ranks = (2 * seat + parity) as u64 * STAGE_BYTES;
        self.bytes(u64::from(rank.0) * RANK_BYTES + DESK_BYTES + among_the_ranks, STAGE_BYTES)
    }

    #[inline]
    fn bytes(&self, offset: u64, len: u64) -> ViewMut<'_> {
        self.0.view_mut().expect("control memory is mapped for writing").slice(offset, len)
    }
}

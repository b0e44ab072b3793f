//! The handles of teams and contexts.
//!
//! All contexts complete their operations together, so one has no state: it is its team's handle,
//! with a serial number above it to tell it from the others.

mod active_sets;

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use parking_lot::{MappedRwLockReadGuard, RwLock, RwLockReadGuard};
use shmem_heap::{Error, ErrorKind, Heap, Rank, Result, Team};

pub(crate) use self::active_sets::{ActiveSet, ActiveSets};
use crate::invalid;

/// Of the teams that the heap lets a rank be in, the rest are left for active sets.
const MOST_TEAMS: usize = 192;

/// A `shmem_team_t`: a slot, counted from 1, and above it how often that slot was used before.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct TeamHandle(u64);

impl TeamHandle {
    pub(crate) const INVALID: Self = Self(0);
    pub(crate) const WORLD: Self = Self(1);
    const SHARED: Self = Self(2);

    fn new(slot: usize, generation: u16) -> Self {
        Self(u64::from(generation) << 16 | (slot as u64 + 1))
    }

    fn slot(self) -> usize {
        usize::from(self.0 as u16).wrapping_sub(1)
    }
}

/// A `shmem_ctx_t`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Context(u64);

impl Context {
    pub(crate) const INVALID: Self = Self(0);

    #[inline]
    pub(crate) fn team(self) -> TeamHandle {
        TeamHandle(u64::from(self.0 as u32))
    }
}

/// A `shmem_team_config_t`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Config {
    num_contexts: c_int,
}

pub(crate) struct Entry {
    pub(crate) team: Team,
    pub(crate) config: Config,
}

/// The ranks of a team's members, which splits always leave evenly spaced. It fits in one word, so
/// that an operation on a context takes no lock.
#[derive(Clone, Copy)]
struct Numbering {
    generation: u16,
    first: u16,
    stride: i16,
    /// 0 while the slot is empty.
    size: u16,
}

impl Numbering {
    fn of(team: &Team, generation: u16) -> Self {
        let (members, size) = (team.members(), team.ranks() as u16);
        let first = members[0].0 as u16;
        let stride = members.get(1).map_or(0, |second| second.0 as i16 - first as i16);
        Self { generation, first, stride, size }
    }

    fn pack(self) -> u64 {
        let fields = [self.generation, self.first, self.stride as u16, self.size];
        fields.iter().fold(0, |word, &field| word << 16 | u64::from(field))
    }

    #[inline]
    fn unpack(word: u64) -> Self {
        let [generation, first, stride, size] = [48, 32, 16, 0].map(|at| (word >> at) as u16);
        Self { generation, first, stride: stride as i16, size }
    }
}

#[derive(Default)]
struct Slot {
    numbering: AtomicU64,
    entry: RwLock<Option<Entry>>,
}

pub(crate) struct Teams {
    slots: [Slot; MOST_TEAMS],
    world_size: u32,
    contexts_made: AtomicU32,
}

impl Teams {
    /// The two predefined teams. Collective.
    pub(crate) fn new(heap: &Heap) -> Result<Self> {
        let slots = std::array::from_fn(|_| Slot::default());
        let teams = Self { slots, world_size: heap.ranks(), contexts_made: AtomicU32::new(0) };
        // A team must be evenly spaced. PEs that a launcher has scattered have one each.
        let (near, alone) = (heap.neighbours(), [heap.rank()]);
        let is_even = near.windows(3).all(|it| it[1].0 - it[0].0 == it[2].0 - it[1].0);
        for team in [heap.world().clone(), heap.team_of(if is_even { near } else { &alone })?] {
            teams.insert(Entry { team, config: Config::default() })?;
        }
        Ok(teams)
    }

    pub(crate) fn insert(&self, new: Entry) -> Result<TeamHandle> {
        for (index, slot) in self.slots.iter().enumerate() {
            let Numbering { generation, size, .. } =
                Numbering::unpack(slot.numbering.load(Acquire));
            if size == 0
                && let Some(mut entry) = slot.entry.try_write()
                && entry.is_none()
            {
                slot.numbering.store(Numbering::of(&new.team, generation).pack(), Release);
                *entry = Some(new);
                return Ok(TeamHandle::new(index, generation));
            }
        }
        let message = format_args!("a PE is in {MOST_TEAMS} teams already; destroy one");
        Err(Error::new(ErrorKind::LimitExceeded, message))
    }

    pub(crate) fn remove(&self, handle: TeamHandle) -> Result<()> {
        match handle {
            TeamHandle::INVALID => return Ok(()),
            TeamHandle::WORLD | TeamHandle::SHARED => {
                return Err(invalid("a predefined team cannot be destroyed"));
            }
            _ => {}
        }
        let (slot, old) = self.slot(handle)?;
        let mut entry = slot.entry.write();
        let empty = Numbering { generation: old.generation.wrapping_add(1), size: 0, ..old };
        slot.numbering.store(empty.pack(), Release);
        *entry = None;
        Ok(())
    }

    pub(crate) fn get(&self, handle: TeamHandle) -> Result<MappedRwLockReadGuard<'_, Entry>> {
        let entry = self.slot(handle)?.0.entry.read();
        RwLockReadGuard::try_map(entry, Option::as_ref).map_err(|_| no_such_team(handle))
    }

    pub(crate) fn new_context(&self, team: TeamHandle) -> Result<Context> {
        self.slot(team)?;
        let serial = self.contexts_made.fetch_add(1, Relaxed) % u32::MAX + 1;
        Ok(Context(u64::from(serial) << 32 | team.0))
    }

    /// The rank of the PE that is number `pe` in `context`.
    #[inline(always)]
    pub(crate) fn rank(&self, context: Context, pe: c_int) -> Result<Rank> {
        match context.team() {
            TeamHandle::WORLD => member(pe, self.world_size),
            _ => self.rank_in_team(context, pe),
        }
    }

    fn rank_in_team(&self, context: Context, pe: c_int) -> Result<Rank> {
        if context == Context::INVALID {
            return Err(invalid("the context is SHMEM_CTX_INVALID"));
        }
        let found = self.slot(context.team()).map_err(|error| error.context("in this context"));
        let (_, Numbering { first, stride, size, .. }) = found?;
        member(pe, size.into())?;
        Ok(Rank((i32::from(first) + pe * i32::from(stride)) as u32))
    }

    #[inline]
    fn slot(&self, handle: TeamHandle) -> Result<(&Slot, Numbering)> {
        let slot = self.slots.get(handle.slot());
        slot.map(|slot| (slot, Numbering::unpack(slot.numbering.load(Acquire))))
            .filter(|(_, now)| now.size > 0 && u64::from(now.generation) == handle.0 >> 16)
            .ok_or_else(|| no_such_team(handle))
    }
}

/// `pe`, if a team of `size` has such a member.
#[inline]
pub(crate) fn member(pe: c_int, size: u32) -> Result<Rank> {
    if (pe as u32) < size { Ok(Rank(pe as u32)) } else { Err(no_such_pe(pe, size)) }
}

#[cold]
fn no_such_pe(pe: c_int, size: u32) -> Error {
    invalid(format_args!("there is no PE {pe} among {size}"))
}

#[cold]
fn no_such_team(handle: TeamHandle) -> Error {
    invalid(match handle {
        TeamHandle::INVALID => "the team is SHMEM_TEAM_INVALID",
        _ => "the team was destroyed, or never made",
    })
}

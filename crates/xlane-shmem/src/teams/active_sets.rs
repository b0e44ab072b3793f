//! The deprecated active sets, each of which becomes a team when it is first used.

use std::ffi::c_int;
use std::fmt;
use std::sync::OnceLock;

use parking_lot::Mutex;
use shmem_heap::{Heap, Op, Rank, Result, Team};

use crate::invalid;

/// Sets past these are formed anew for each call.
const MOST_KEPT: usize = 48;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct ActiveSet {
    start: c_int,
    log_stride: c_int,
    size: c_int,
}

impl ActiveSet {
    fn members(self, heap: &Heap) -> Result<Vec<Rank>> {
        let stride = if self.size == 1 { 1 } else { 1_i64 << self.log_stride.clamp(0, 31) };
        let rank = |place: c_int| i64::from(self.start) + i64::from(place) * stride;
        let pes = heap.ranks();
        if self.start.min(self.log_stride) < 0 || self.size < 1 || rank(self.size - 1) >= pes.into()
        {
            return Err(invalid(format_args!("{self} does not lie among {pes} PEs")));
        }
        let members = Vec::from_iter((0..self.size).map(|place| Rank(rank(place) as u32)));
        match members.contains(&heap.rank()) {
            true => Ok(members),
            false => Err(invalid(format_args!("this PE is not in {self}"))),
        }
    }
}

impl fmt::Display for ActiveSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { start, log_stride, size } = self;
        write!(f, "the active set (PE_start {start}, logPE_stride {log_stride}, PE_size {size})")
    }
}

pub(crate) struct ActiveSets {
    kept: [OnceLock<(ActiveSet, Team)>; MOST_KEPT],
    free_places: Mutex<Vec<usize>>,
}

impl Default for ActiveSets {
    fn default() -> Self {
        let free_places = Mutex::new((0..MOST_KEPT).rev().collect());
        Self { kept: [const { OnceLock::new() }; MOST_KEPT], free_places }
    }
}

impl ActiveSets {
    /// Runs `work` on the team of `set`. Collective over the set.
    #[inline]
    pub(crate) fn with<T>(
        &self,
        heap: &Heap,
        set: ActiveSet,
        work: impl FnOnce(&Team) -> Result<T>,
    ) -> Result<T> {
        let everyone = ActiveSet { start: 0, log_stride: 0, size: heap.ranks() as c_int };
        let formed;
        let team = if set == everyone {
            heap.world()
        } else if let Some((_, team)) =
            self.kept.iter().flat_map(OnceLock::get).find(|it| it.0 == set)
        {
            team
        } else {
            formed = self.form(heap, set)?;
            &formed
        };
        work(team)
    }

    /// Every member keeps the team, or none does: otherwise only some would come to form it again.
    #[cold]
    fn form(&self, heap: &Heap, set: ActiveSet) -> Result<Team> {
        let team = heap.team_of(&set.members(heap)?)?;
        let (place, mut all_have_room) = (self.free_places.lock().pop(), [0]);
        team.all_reduce(&[u8::from(place.is_some())], &mut all_have_room, Op::Min)?;
        match place {
            Some(place) if all_have_room == [1] => drop(self.kept[place].set((set, team.clone()))),
            unused => self.free_places.lock().extend(unused),
        }
        Ok(team)
    }
}

//! Which of its seats a rank gives to which team.
//!
//! Each member picks a seat for itself, and shows the team's key on it, where the others find it.
//! So a team needs no parent to form, and its members need no common free seat.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use xlane_core::{Error, ErrorKind, Rank, Result, limits};

use crate::control::{Desk, TEAMS};
use crate::instance::Instance;

/// Names one team among all that an instance ever has. Its low bits are clear, for a [`Standing`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Key(pub(super) u64);

/// A member's standing in a team.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Open = 1,
    /// It has dropped the team, between calls.
    Closed = 2,
    /// It gave up in the middle of a call, and may have reused what it had offered.
    Broken = 3,
}

impl Key {
    const STANDING: u64 = 3;

    /// The key that follows from `facts`, which every member knows, and `members`.
    pub(super) fn derive(facts: [u64; 3], members: &[Rank]) -> Self {
        let mut hasher = blake3::Hasher::new();
        for word in facts.into_iter().chain(members.iter().map(|rank| rank.0.into())) {
            hasher.update(&word.to_le_bytes());
        }
        let mut bytes = [0; 8];
        hasher.finalize_xof().fill(&mut bytes);
        // The top bit tells it from memory that has never been written.
        Self((u64::from_le_bytes(bytes) | 1 << 63) & !Self::STANDING)
    }

    pub(super) fn show(self, desk: &Desk, seat: usize, standing: Standing) {
        desk.seats[seat].store(self.0 | standing as u64, Release);
    }

    /// The standing on `seat`, if that still has this key.
    #[inline]
    pub(super) fn standing(self, desk: &Desk, seat: usize) -> Option<Standing> {
        match desk.seats[seat].load(Acquire) ^ self.0 {
            1 => Some(Standing::Open),
            2 => Some(Standing::Closed),
            3 => Some(Standing::Broken),
            _ => None,
        }
    }

    pub(super) fn find(self, desk: &Desk) -> Option<usize> {
        (0..TEAMS).find(|&seat| self.standing(desk, seat).is_some())
    }
}

#[derive(Debug, Default)]
pub(crate) struct Seats {
    taken: Vec<Seat>,
    /// How often each list of members has been made a team without a parent.
    formed: HashMap<u64, u64>,
}

#[derive(Debug)]
struct Seat {
    key: Key,
    members: Arc<[Rank]>,
    in_use: bool,
}

impl Seats {
    pub(crate) fn members(&self, seat: usize) -> Option<&[Rank]> {
        self.taken.get(seat).filter(|seat| seat.in_use).map(|seat| &*seat.members)
    }

    /// The key of the next team of `members`, which each of them works out alike.
    pub(super) fn next_key(&mut self, members: &[Rank]) -> Key {
        let formed = self.formed.entry(Key::derive([0; 3], members).0).or_default();
        *formed += 1;
        Key::derive([0, *formed, 0], members)
    }

    pub(super) fn claim(
        &mut self,
        instance: &Instance,
        key: Key,
        members: Arc<[Rank]>,
    ) -> Result<usize> {
        let reusable = self.taken.iter().position(|seat| seat.is_reusable(instance));
        let (index, seat) =
            (reusable.unwrap_or(self.taken.len()), Seat { key, members, in_use: true });
        match self.taken.get_mut(index) {
            Some(old) => *old = seat,
            None if index < TEAMS => self.taken.push(seat),
            None => {
                instance.desk().declined.store(key.0, Release);
                return Err(no_seat(instance.rank));
            }
        }
        key.show(instance.desk(), index, Standing::Open);
        Ok(index)
    }

    pub(super) fn vacate(&mut self, seat: usize) {
        self.taken[seat].in_use = false;
    }
}

impl Seat {
    /// A member that is still in the team may still be reading this seat's last post.
    fn is_reusable(&self, instance: &Instance) -> bool {
        let is_in = |&rank: &Rank| {
            let desk = instance.control.desk(rank);
            let standing = self.key.find(desk).and_then(|seat| self.key.standing(desk, seat));
            standing == Some(Standing::Open) && instance.fate(rank).is_none()
        };
        !self.in_use && !self.members.iter().any(is_in)
    }
}

pub(super) fn no_seat(rank: Rank) -> Error {
    let most = limits::TEAMS.max();
    let message = format_args!(
        "rank {rank} is at the limit of {most} teams; one counts until all its members drop it"
    );
    Error::new(ErrorKind::LimitExceeded, message)
}

//! Which of its seats a rank gives to which team.
//!
//! Each member picks a seat for itself, and shows the team's key on it, where the others find it.
//! So a team needs no parent to form, and its members need no common free seat.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use serde::{Deserialize, Serialize};
use xlane_core::{Error, ErrorKind, Rank, Result, limits};

use crate::control::{Fate, Roll, TEAMS};
use crate::instance::Instance;

/// Names one team among all that an instance ever has. Its low bits are clear, for a [`Standing`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

    /// What announces the team's posts in `step`.
    #[inline]
    pub(super) fn tag(self, step: u64) -> u64 {
        self.0.wrapping_add(step)
    }

    pub(super) fn on_seat(self, seat: usize, standing: Standing) -> Entry {
        Entry::Seat { seat, word: self.0 | standing as u64 }
    }

    /// The standing on `seat`, if that still has this key.
    #[inline]
    pub(super) fn standing(self, roll: &Roll, seat: usize) -> Option<Standing> {
        match roll.seats[seat].load(Acquire) ^ self.0 {
            1 => Some(Standing::Open),
            2 => Some(Standing::Closed),
            3 => Some(Standing::Broken),
            _ => None,
        }
    }

    pub(super) fn find(self, roll: &Roll) -> Option<usize> {
        (0..TEAMS).find(|&seat| self.standing(roll, seat).is_some())
    }
}

/// A change to a rank's [`Roll`].
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Entry {
    Seat { seat: usize, word: u64 },
    Declined(u64),
    Mourned(Rank),
}

impl Entry {
    /// Gives nothing if there is no such seat.
    pub(crate) fn write_on(self, roll: &Roll) -> Option<()> {
        match self {
            Self::Seat { seat, word } => roll.seats.get(seat)?.store(word, Release),
            Self::Declined(key) => roll.declined.store(key, Release),
            Self::Mourned(rank) => roll.mourn(rank),
        }
        Some(())
    }

    /// Writes it on this rank's roll, wherever `members` read that.
    pub(super) fn show(self, instance: &Instance, members: &[Rank]) {
        self.write_on(&instance.desk().roll);
        instance.network.iter().for_each(|network| network.announce(members, self));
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
        let (index, seat) = (
            reusable.unwrap_or(self.taken.len()),
            Seat { key, members: members.clone(), in_use: true },
        );
        match self.taken.get_mut(index) {
            Some(old) => *old = seat,
            None if index < TEAMS => self.taken.push(seat),
            None => {
                Entry::Declined(key.0).show(instance, &members);
                return Err(no_seat(instance.rank));
            }
        }
        key.on_seat(index, Standing::Open).show(instance, &members);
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
            let roll = instance.roll(rank);
            let standing = self.key.find(roll).and_then(|seat| self.key.standing(roll, seat));
            // One on another host may only be cut off, and have yet to relay a post.
            let is_gone = |fate| fate == Fate::Left || !instance.hosts.is_far(rank);
            standing == Some(Standing::Open) && !instance.fate(rank).is_some_and(is_gone)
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

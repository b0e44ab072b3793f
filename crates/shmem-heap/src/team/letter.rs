//! One member's word in one step, as a value that can be posted on any host.

use std::sync::atomic::Ordering::{Relaxed, Release};

use serde::{Deserialize, Serialize};

use super::Payload;
use super::seats::{Key, Standing};
use crate::control::{Desk, Roll};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Letter {
    pub(super) key: Key,
    /// The seat that the sender gave the team.
    pub(crate) seat: usize,
    pub(super) step: u64,
    pub(super) header: [u64; 3],
    pub(super) payload: Payload,
}

impl Letter {
    #[inline]
    pub(crate) fn parity(&self) -> usize {
        self.step as usize % 2
    }

    /// Writes it on the sender's `desk`.
    #[inline]
    pub(crate) fn post_on(&self, desk: &Desk) {
        let post = &desk.posts[self.seat][self.parity()];
        post.payload.iter().zip(self.payload).for_each(|(word, value)| word.store(value, Relaxed));
        post.header.iter().zip(self.header).for_each(|(word, value)| word.store(value, Relaxed));
        post.tag.store(self.key.tag(self.step), Release);
    }

    /// Whether the member with this `roll`, which gave the team `seat`, is still in it.
    pub(crate) fn is_wanted_by(&self, roll: &Roll, seat: usize) -> bool {
        self.key.standing(roll, seat) == Some(Standing::Open)
    }
}

//! What ranks and their hub say to each other.

use serde::{Deserialize, Serialize};
use xlane_core::{Error, Rank};

pub(super) const FORMAT: &str = "the rendezvous";
/// Sent alone, ahead of [`Hello`], so that any release can read it.
pub(super) const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) struct Hello {
    /// Tells this meeting from another at the same address.
    pub(crate) meeting: u128,
    pub(crate) rank: Rank,
    pub(crate) ranks: u32,
}

/// A rank's share of one round.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Gather(Vec<u8>),
    /// From `root`, a descriptor follows.
    Descriptor {
        root: Rank,
    },
    /// The rank's deadline has passed, and it wants to know who is late.
    GiveUp,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    /// Every rank has joined.
    Welcome,
    /// The hub is holding another meeting. This one may come next.
    NotNow,
    /// The next ranks' parts. More follow until all have come.
    Parts(Vec<Vec<u8>>),
    /// A descriptor follows.
    Descriptor,
    /// The meeting is over.
    Failed(Error),
}

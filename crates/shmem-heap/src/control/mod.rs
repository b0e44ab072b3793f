//! The memory through which the ranks on a host coordinate: one sparse file, with a [`Desk`] and
//! some staging buffers for each rank. Only its rank writes to either, but for bells and deaths.
//! A rank on another host has them too, for the posts that are relayed here.

mod bell;
#[expect(unsafe_code)]
mod layout;
#[expect(unsafe_code)]
mod lifeline;

pub(crate) use bell::Bell;
pub(crate) use layout::{Control, Desk, INLINE_BYTES, Post, Roll, STAGE_BYTES, TEAMS, VERSION};
pub(crate) use lifeline::{Fate, Keeper};

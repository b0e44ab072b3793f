//! Reaching the ranks on other hosts, through a transfer engine of the heap's own.
//!
//! Every two ranks have a link. What is small travels as a message, which the receiver acts on as it
//! arrives; what is large is one of the engine's transfers.

mod attention;
mod collectives;
mod connect;
#[cfg(fuzzing)]
pub mod fuzz;
#[expect(unsafe_code)]
mod loan;
mod memory;
mod news;
mod pulls;
mod remote;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

pub(crate) use attention::Attention;
pub(crate) use connect::Settings;
use hixl_exec::{Channel, Engine, Peer};
use parking_lot::Mutex;
pub(crate) use pulls::Pulls;
pub(crate) use remote::Remote;
use serde::Serialize;
use serde::de::DeserializeOwned;
use xlane_core::{Error, ErrorKind, Rank, Result};
use xlane_device::host::{View, ViewMut};

use self::collectives::Scratch;
use self::memory::Exposed;
use self::news::Newsroom;
use self::remote::{Directory, Started};
use crate::control::Fate;

/// Teams have a channel to themselves, so that puts never use up their room.
const TEAM_TAG: u8 = 129;
const MEMORY_TAG: u8 = 130;

#[derive(Debug)]
pub(crate) struct Network {
    engine: Engine,
    /// By rank, with none for this one.
    peers: Box<[Option<Peer>]>,
    far: Box<[Rank]>,
    team_channel: Channel,
    memory_channel: Channel,
    newsroom: Arc<Newsroom>,
    exposed: Exposed,
    directory: Directory,
    started: Started,
    /// Numbers the regions that come and go, each of which needs a name.
    temporaries: AtomicU64,
    spare_scratch: Mutex<Vec<Scratch>>,
}

impl Network {
    fn peer(&self, rank: Rank) -> &Peer {
        self.peers[rank.index()].as_ref().expect("a rank does not go by the network to itself")
    }

    /// What became of a far `rank`, if it is gone. One whose link is lost counts as dead.
    pub(crate) fn fate(&self, rank: Rank) -> Option<Fate> {
        // Asked first, since a rank says that it leaves and then hangs up.
        let is_lost = self.peer(rank).check().is_err();
        if self.newsroom.has_left(rank) { Some(Fate::Left) } else { is_lost.then_some(Fate::Died) }
    }

    /// Says why something between this rank and `rank` has failed.
    #[cold]
    fn blame(&self, rank: Rank, error: Error) -> Error {
        let gone = |how| Error::new(ErrorKind::Disconnected, how);
        match self.peer(rank).check() {
            Ok(()) => error.context(format_args!("rank {rank}")),
            Err(_) if self.newsroom.has_left(rank) => gone(format!("rank {rank} left the job")),
            Err(why) => gone(format!("rank {rank} died, or is cut off: {why}")),
        }
    }

    /// Leaves the job: tells the far ranks, and hangs up.
    pub(crate) fn leave(&self) {
        self.say_farewell();
        self.conceal();
        self.engine.close();
        self.spare_scratch.lock().clear();
    }
}

/// A message: its `head` in postcard, and then `bytes` as they are.
fn encode(head: &impl Serialize, bytes: View<'_>) -> Vec<u8> {
    let len = bytes.len() as usize;
    let message = postcard::to_extend(head, Vec::with_capacity(128 + len));
    let mut message = message.expect("a head always encodes into a vector");
    let start = message.len();
    message.resize(start + len, 0);
    ViewMut::from(&mut message[start..]).copy_from(bytes);
    message
}

fn decode<T: DeserializeOwned>(message: &[u8]) -> Result<(T, &[u8])> {
    postcard::take_from_bytes(message).map_err(garbled)
}

fn nothing() -> View<'static> {
    View::from(&[][..])
}

#[cold]
fn garbled(what: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Protocol, format_args!("a rank sent a bad message: {what}"))
}

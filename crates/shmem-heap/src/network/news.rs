//! What ranks tell those on other hosts about their teams, which near ones read off their desks.
//!
//! A rank's [`Roll`] goes to each far member, which keeps a copy of its own. Its posts go to one
//! [relay](crate::team::Route) on each host, which writes them to the control memory there.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::fence;
use std::time::Duration;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use xlane_core::{Rank, Result};
use xlane_device::host::View;

use super::{Attention, Network, decode, encode, garbled, nothing};
use crate::control::{Control, Roll, STAGE_BYTES, TEAMS};
use crate::hosts::Hosts;
use crate::team::{Entry, Letter};

/// Only a rank that has read nothing for a long while has no room for these few bytes.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub(super) enum News {
    Roll(Entry),
    /// What the sender has staged comes after it.
    Post {
        letter: Letter,
        relays_seat: usize,
    },
    Farewell,
}

/// Where the news from far ranks arrives.
#[derive(Debug)]
pub(super) struct Newsroom {
    me: Rank,
    near: Box<[Rank]>,
    control: Arc<Control>,
    /// By rank, with none for those that are near.
    files: Box<[Option<Box<File>>]>,
    /// Read while a post is being relayed.
    relaying: RwLock<()>,
}

/// What is known of one far rank.
#[derive(Debug, Default)]
struct File {
    roll: Roll,
    has_left: AtomicBool,
}

impl Newsroom {
    pub(super) fn new(me: Rank, ranks: u32, hosts: &Hosts, control: Arc<Control>) -> Self {
        let files = (0..ranks).map(|rank| hosts.is_far(Rank(rank)).then(Box::default)).collect();
        Self { me, near: hosts.near.clone(), control, files, relaying: RwLock::default() }
    }

    fn file(&self, rank: Rank) -> Option<&File> {
        self.files.get(rank.index())?.as_deref()
    }

    pub(super) fn has_left(&self, rank: Rank) -> bool {
        self.file(rank).is_some_and(|file| file.has_left.load(Acquire))
    }

    pub(super) fn take_in(&self, message: &[u8]) -> Result<()> {
        let ((from, news), staged) = decode::<(Rank, News)>(message)?;
        let file = self.file(from).ok_or_else(|| garbled("it is on no other host"))?;
        let to_wake = match news {
            News::Roll(entry) => {
                entry.write_on(&file.roll).ok_or_else(|| garbled("there is no such seat"))?;
                &[self.me]
            }
            News::Post { letter, relays_seat } => {
                self.relay(from, &letter, relays_seat, staged)?;
                &*self.near
            }
            News::Farewell => {
                file.has_left.store(true, Release);
                &[self.me]
            }
        };
        // Pairs with arming a bell, as when a near rank posts.
        fence(SeqCst);
        to_wake.iter().for_each(|&rank| self.control.desk(rank).team_bell.0.ring());
        Ok(())
    }

    fn relay(&self, from: Rank, letter: &Letter, own_seat: usize, staged: &[u8]) -> Result<()> {
        if letter.seat.max(own_seat) >= TEAMS || staged.len() as u64 > STAGE_BYTES {
            return Err(garbled("a post does not fit on a desk"));
        }
        let _relaying = self.relaying.read();
        // Once this rank is out of the team, the sender may give its seat to another.
        if letter.is_wanted_by(&self.control.desk(self.me).roll, own_seat) {
            let stage = self.control.stage(from, letter.seat, letter.parity());
            stage.slice(0, staged.len() as u64).copy_from(staged.into());
            letter.post_on(self.control.desk(from));
        }
        Ok(())
    }
}

impl Network {
    /// This rank's copy of the roll of a far `rank`.
    pub(crate) fn roll(&self, rank: Rank) -> &Roll {
        &self.newsroom.file(rank).expect("a far rank has a file").roll
    }

    /// Tells the far ones among `members` of an `entry` that this rank has made on its roll.
    pub(crate) fn announce(&self, members: &[Rank], entry: Entry) {
        // After this, no post of a team that this rank has withdrawn from is still being relayed.
        drop(self.newsroom.relaying.write());
        self.tell(members, News::Roll(entry));
    }

    pub(super) fn say_farewell(&self) {
        if let Some(rank) = self.newsroom.control.desk(self.newsroom.me).roll.mourned() {
            self.tell(&self.far, News::Roll(Entry::Mourned(rank)));
        }
        self.tell(&self.far, News::Farewell);
    }

    fn tell(&self, ranks: &[Rank], news: News) {
        let message = encode(&(self.newsroom.me, news), nothing());
        for &rank in ranks.iter().filter(|&&rank| self.newsroom.file(rank).is_some()) {
            // A rank that cannot be told is gone, or will time out.
            let _ = self.team_channel.send(self.peer(rank), &message, PATIENCE);
        }
    }
}

impl Attention<'_> {
    /// Sends this rank's post, with what it has `staged`, to the `relay` that has the team on
    /// `relays_seat`.
    pub(crate) fn send_post(
        &mut self,
        (relay, relays_seat): (Rank, usize),
        letter: Letter,
        staged: View<'_>,
        timeout: Duration,
    ) -> Result<()> {
        let network = self.network;
        let message = encode(&(network.newsroom.me, News::Post { letter, relays_seat }), staged);
        let send = |timeout| network.team_channel.send(network.peer(relay), &message, timeout);
        let sent = send(Duration::ZERO).or_else(|_| {
            self.rest();
            send(timeout)
        });
        // The wait for a relay that is gone names it, and any rank that it went because of.
        sent.or_else(|why| network.fate(relay).map(drop).ok_or_else(|| network.blame(relay, why)))
    }
}

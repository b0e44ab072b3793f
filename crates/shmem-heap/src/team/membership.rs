//! Being in a team: joining it, and leaving.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::atomic::fence;
use std::time::Duration;

use parking_lot::Mutex;
use xlane_core::{Error, Rank, Result};

use super::Route;
use super::distance::Distance;
use super::seats::{Entry, Key, Standing, no_seat};
use super::turn::Turn;
use crate::instance::Instance;
use crate::patience::Awaited;

#[derive(Debug)]
pub(crate) struct Membership {
    pub(super) claim: Claim,
    /// This rank's place among the members.
    pub(super) index: usize,
    /// The seat that each member gave the team.
    pub(super) seats: Box<[usize]>,
    /// Present if the members are on several hosts.
    pub(super) route: Option<Route>,
    pub(super) progress: Mutex<Progress>,
}

#[derive(Debug, Default)]
pub(super) struct Progress {
    /// How many steps this rank has posted.
    pub(super) steps: u64,
    /// Why this rank gave up in the middle of one, after which it is out of step for good.
    pub(super) broken: Option<Error>,
    pub(super) distance: Distance,
}

/// This rank's seat for a team, given up on drop.
#[derive(Debug)]
pub(super) struct Claim {
    pub(super) instance: Arc<Instance>,
    pub(super) key: Key,
    pub(super) members: Arc<[Rank]>,
    pub(super) seat: usize,
}

impl Claim {
    pub(super) fn new(instance: Arc<Instance>, key: Key, members: Arc<[Rank]>) -> Result<Self> {
        let seat = instance.seats.lock().claim(&instance, key, members.clone());
        ring(&instance, &members);
        Ok(Self { seat: seat?, instance, key, members })
    }

    /// Waits until every member has claimed a seat.
    pub(super) fn join(self, timeout: Duration) -> Result<Membership> {
        let (instance, mut seats) = (&self.instance, Vec::new());
        let search = Search { claim: &self, seats: &mut seats };
        instance.wait(&instance.desk().team_bell.0, timeout, search)?;
        instance.note_change();
        Ok(self.with_seats(seats))
    }

    fn with_seats(self, seats: Vec<usize>) -> Membership {
        let index = self.members.iter().take_while(|&&rank| rank != self.instance.rank).count();
        let route = Route::new(&self.instance.hosts, &self.members, index);
        Membership { claim: self, index, seats: seats.into(), route, progress: Mutex::default() }
    }

    /// Tells the members that this rank takes no further step.
    pub(super) fn withdraw(&self, standing: Standing) {
        let roll = &self.instance.desk().roll;
        if self.key.standing(roll, self.seat) == Some(Standing::Open) {
            if let Some(rank) = roll.mourned() {
                Entry::Mourned(rank).show(&self.instance, &self.members);
            }
            self.key.on_seat(self.seat, standing).show(&self.instance, &self.members);
        }
        ring(&self.instance, &self.members);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if !self.instance.is_inherited() {
            self.withdraw(Standing::Closed);
            self.instance.seats.lock().vacate(self.seat);
            self.instance.note_change();
        }
    }
}

/// Wakes those of `members` that sleep on a team.
#[inline]
pub(super) fn ring(instance: &Instance, members: &[Rank]) {
    // Pairs with arming a bell: either the sleeper sees our store, or we see that it sleeps.
    fence(SeqCst);
    for &member in members {
        instance.control.desk(member).team_bell.0.ring();
    }
}

struct Search<'a> {
    claim: &'a Claim,
    seats: &'a mut Vec<usize>,
}

impl Search<'_> {
    fn missing(&self) -> impl Iterator<Item = Rank> + Clone {
        let Claim { instance, key, members, .. } = self.claim;
        members.iter().copied().filter(|&rank| key.find(instance.roll(rank)).is_none())
    }
}

impl Awaited for Search<'_> {
    type Output = ();

    fn poll(&mut self) -> Option<()> {
        let Claim { instance, key, members, .. } = self.claim;
        for &member in &members[self.seats.len()..] {
            self.seats.push(key.find(instance.roll(member))?);
        }
        Some(())
    }

    fn check(&mut self) -> Result<()> {
        let Claim { instance, key, .. } = self.claim;
        instance.check_alive(self.missing())?;
        let has_declined = |&rank: &Rank| instance.roll(rank).declined.load(Acquire) == key.0;
        self.missing().find(has_declined).map_or(Ok(()), |rank| Err(no_seat(rank)))
    }

    fn describe(&mut self) -> String {
        format!("{} to join a team", Rank::list(self.missing()))
    }
}

impl Membership {
    /// The world is every rank's first team, so its seats are known without a search.
    pub(crate) fn of_world(instance: Arc<Instance>) -> Self {
        let (members, ranks) = (Arc::from_iter(instance.everyone()), instance.ranks as usize);
        let key = instance.seats.lock().next_key(&members);
        for &rank in members.iter().filter(|&&rank| instance.hosts.is_far(rank)) {
            key.on_seat(0, Standing::Open).write_on(instance.roll(rank));
        }
        Claim::new(instance, key, members).expect("a first seat is free").with_seats(vec![0; ranks])
    }

    /// Takes the team for one call. Other threads of this rank wait their turn.
    #[inline]
    pub(crate) fn begin(&self, timeout: Duration) -> Result<Turn<'_>> {
        let progress = self.progress.lock();
        match &progress.broken {
            Some(error) => Err(error.clone().context("an earlier call of this team failed")),
            None => Ok(Turn::new(self, progress, timeout)),
        }
    }
}

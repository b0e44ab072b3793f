//! Teams: some of the ranks, in an order, with collective calls of their own.

mod distance;
mod letter;
mod membership;
mod route;
mod seats;
mod signature;
mod turn;
mod yielding;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use letter::Letter;
use membership::Claim;
pub(crate) use membership::Membership;
pub(crate) use route::Route;
use seats::Key;
pub(crate) use seats::{Entry, Seats};
pub(crate) use signature::{Call, ElementType, Signature, disagreement};
pub(crate) use turn::{Payload, Turn};
use xlane_core::{Rank, Result};
pub use yielding::Yielding;

use crate::windows::Windows;
use crate::{Heap, invalid};

/// This rank's place in a team. Clones are the same team, which it leaves with the last of them.
///
/// Members make a team's calls in the same order. If they disagree, or one's arguments are wrong,
/// all get that error, and the team lives on. After a timeout or the loss of a member it is of no
/// further use. Different teams are independent, and may be used by different threads at once.
#[derive(Clone, Debug)]
pub struct Team {
    membership: Arc<Membership>,
    pub(crate) windows: Arc<Windows>,
    timeout: Duration,
}

impl Heap {
    /// The team of `members`, in that order. This is collective over them alone, so it is how
    /// [survivors](Self::survivors) carry on.
    pub fn team_of(&self, members: &[Rank]) -> Result<Team> {
        let mut seen = vec![false; self.ranks() as usize];
        for &rank in members {
            self.instance.check_rank(rank)?;
            if std::mem::replace(&mut seen[rank.index()], true) {
                return Err(invalid(format_args!("rank {rank} is listed twice in a team")));
            }
        }
        if !seen[self.rank().index()] {
            return Err(invalid(format_args!(
                "rank {} is not in the team it asks for",
                self.rank()
            )));
        }
        let key = self.instance.seats.lock().next_key(members);
        self.world().sibling(Claim::new(self.instance.clone(), key, members.into())?)
    }
}

impl Team {
    pub(crate) fn new(membership: Membership, windows: Arc<Windows>, timeout: Duration) -> Self {
        Self { membership: Arc::new(membership), windows, timeout }
    }

    pub(crate) fn into_membership(self) -> Arc<Membership> {
        self.membership
    }

    /// This rank's place in the team, counted from zero.
    #[inline]
    pub fn rank(&self) -> Rank {
        Rank(self.membership.index as u32)
    }

    /// The number of members.
    #[inline]
    pub fn ranks(&self) -> u32 {
        self.members().len() as u32
    }

    /// Each member's rank in the heap, in the team's order.
    #[inline]
    pub fn members(&self) -> &[Rank] {
        &self.membership.claim.members
    }

    /// The place in `other` of this team's `member`, if it is in both.
    pub fn translate(&self, member: Rank, other: &Self) -> Option<Rank> {
        let rank = self.members().get(member.index())?;
        other.members().iter().position(|it| it == rank).map(|place| Rank(place as u32))
    }

    /// How long a wait for a member may last.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// The same team, whose waits give up after `timeout`.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// Waits until every member has called this. What each put before it, blocking, all then see.
    #[inline]
    pub fn barrier(&self) -> Result<()> {
        self.step(Ok(Signature::of(Call::Barrier)))
    }

    /// The team of `size` members, from `start` on and `stride` apart; `None` for the others.
    pub fn split_strided(&self, start: Rank, stride: i32, size: u32) -> Result<Option<Self>> {
        let place = |index: u32| i64::from(start.0) + i64::from(index) * i64::from(stride);
        let is_inside = |place| (0..i64::from(self.ranks())).contains(&place);
        let members = if size == 0 || (stride == 0 && size > 1) {
            Err(invalid(format_args!("{size} members, {stride} apart, are no team")))
        } else if !is_inside(place(0)) || !is_inside(place(size - 1)) {
            let (ranks, last) = (self.ranks(), place(size - 1));
            Err(invalid(format_args!("members {start} to {last} are not all among {ranks}")))
        } else {
            Ok([Vec::from_iter((0..size).map(|index| place(index) as usize))])
        };
        let [team] = self.split(Signature::split_strided(start.0, stride, size), members)?;
        Ok(team)
    }

    /// Lays the members out in rows of `columns`, and gives this rank's row and its column. The
    /// last row may be short.
    pub fn split_2d(&self, columns: u32) -> Result<(Self, Self)> {
        let (me, size) = (self.rank().index(), self.ranks() as usize);
        let members = match columns.min(self.ranks()) as usize {
            0 => Err(invalid("a row cannot have 0 columns")),
            width => {
                let (first, column) = (me - me % width, (me % width..size).step_by(width));
                Ok([Vec::from_iter(first..size.min(first + width)), column.collect()])
            }
        };
        let [row, column] = self.split(Signature::split_2d(columns), members)?;
        Ok(row.zip(column).expect("a member is in its own row and column"))
    }

    /// Makes those of the teams, given as places in this one, that have this rank in them.
    fn split<const N: usize>(
        &self,
        call: Signature,
        teams: Result<[Vec<usize>; N]>,
    ) -> Result<[Option<Self>; N]> {
        let (parent, mut turn) = (&self.membership.claim, self.begin()?);
        let mut claims = [const { None }; N];
        let claimed = teams.and_then(|teams| {
            for (axis, places) in teams.iter().enumerate() {
                if places.contains(&self.membership.index) {
                    let members = Arc::from_iter(places.iter().map(|&it| parent.members[it]));
                    let key = Key::derive([parent.key.0, turn.steps(), axis as u64], &members);
                    claims[axis] = Some(Claim::new(parent.instance.clone(), key, members)?);
                }
            }
            Ok(call)
        });
        turn.step(claimed)?;
        let mut teams = [const { None }; N];
        for (team, claim) in teams.iter_mut().zip(claims) {
            *team = claim.map(|claim| self.sibling(claim)).transpose()?;
        }
        Ok(teams)
    }

    /// Another team of the same heap, with the same timeout.
    fn sibling(&self, claim: Claim) -> Result<Self> {
        Ok(Self::new(claim.join(self.timeout)?, self.windows.clone(), self.timeout))
    }

    #[inline]
    pub(crate) fn begin(&self) -> Result<Turn<'_>> {
        self.membership.begin(self.timeout)
    }

    #[inline]
    pub(crate) fn step(&self, call: Result<Signature>) -> Result<()> {
        self.begin()?.step(call)
    }
}

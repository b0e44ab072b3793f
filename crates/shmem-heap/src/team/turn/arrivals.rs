//! Waiting for the members' posts, and knowing when one will never come.

use xlane_core::{Error, Rank, Result, YieldPoint};

use super::Turn;
use crate::control::Fate;
use crate::patience::Awaited;
use crate::team::seats::Standing;

pub(super) struct Arrivals<'t, 'a> {
    turn: &'t Turn<'a>,
    seen: usize,
}

impl<'t, 'a> Arrivals<'t, 'a> {
    #[inline]
    pub(super) fn new(turn: &'t Turn<'a>) -> Self {
        Self { turn, seen: 0 }
    }

    fn missing(&self) -> impl Iterator<Item = usize> + Clone {
        (self.seen..self.turn.size()).filter(|&member| !self.turn.has_arrived(member))
    }
}

impl Awaited for Arrivals<'_, '_> {
    type Output = ();

    #[inline]
    fn poll(&mut self) -> Option<()> {
        while self.seen < self.turn.size() {
            self.turn.has_arrived(self.seen).then(|| self.seen += 1)?;
        }
        Some(())
    }

    fn check(&mut self) -> Result<()> {
        let turn = self.turn;
        turn.yield_point.map_or(Ok(()), YieldPoint::rest)?;
        // It may have posted just before it went.
        let lost = |member| turn.who_failed(member).filter(|_| !turn.has_arrived(member));
        self.missing().find_map(lost).map_or(Ok(()), |member| Err(turn.withdrawal(member)))
    }

    fn describe(&mut self) -> String {
        let late = Rank::list(self.missing().map(|member| self.turn.rank_of(member)));
        format!("{late} to reach {}", self.turn.signature(self.turn.me()))
    }
}

impl Turn<'_> {
    pub(super) fn is_out(&self, member: usize) -> bool {
        self.instance.fate(self.rank_of(member)).is_some()
            || self.standing(member) != Some(Standing::Open)
    }

    /// Whose going means that the post of `member` will not come, unless it is here already.
    fn who_failed(&self, member: usize) -> Option<usize> {
        let relay = self.team.route.as_ref().and_then(|route| route.relay_of(member));
        let has_failed = || {
            self.instance.fate(self.rank_of(member)) == Some(Fate::Died)
                || self.standing(member) == Some(Standing::Broken)
        };
        // One that has left in good order may have sent a post that its relay has yet to read.
        let awaited = relay.filter(|&relay| relay != self.me() && !has_failed()).unwrap_or(member);
        self.is_out(awaited).then(|| if self.is_out(member) { member } else { awaited })
    }

    /// Why `member` takes no further step. If some member is gone, that is the likely cause.
    pub(super) fn withdrawal(&self, member: usize) -> Error {
        let rank = self.rank_of(member);
        let gone = self.instance.check_alive(self.team.claim.members.iter().copied());
        gone.err().unwrap_or_else(|| {
            let why = match self.standing(member) {
                Some(Standing::Broken) => "gave up waiting in a call of",
                _ => "has dropped",
            };
            self.instance.disconnected(format!("rank {rank} {why} this team"))
        })
    }
}

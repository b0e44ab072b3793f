//! A team's calls, for code that makes them in a stream's commands.

use std::fmt;

use xlane_core::limits::Limit;
use xlane_core::{DType, Error, Result, YieldPoint};

use super::{Call, ElementType, Signature, Team, Turn, disagreement};
use crate::control::STAGE_BYTES;
use crate::{Collective, Source, Target};

const DESCRIPTION_BYTES: Limit = Limit::new(STAGE_BYTES, "bytes in the description of a call");

/// A [`Team`] whose calls pass a [`YieldPoint`] at each step and while they wait. If that fails, so
/// does the call, and the other members' too.
#[derive(Clone, Copy)]
pub struct Yielding<'a> {
    team: &'a Team,
    yield_point: Option<&'a dyn YieldPoint>,
}

impl Team {
    /// This team, for a host function that was given `yield_point`.
    #[doc(hidden)]
    pub fn yielding<'a>(&'a self, yield_point: Option<&'a dyn YieldPoint>) -> Yielding<'a> {
        Yielding { team: self, yield_point }
    }

    /// See [`Yielding::agree_on`].
    #[doc(hidden)]
    pub fn agree_on(&self, call: Result<String>) -> Result<()> {
        self.yielding(None).agree_on(call)
    }

    /// Makes no further call, because of `error`. The members that wait for this one fail at once.
    #[doc(hidden)]
    pub fn withdraw(&self, error: Error) {
        if let Ok(mut turn) = self.begin() {
            turn.give_up(error);
        }
    }
}

impl<'a> Yielding<'a> {
    /// The team itself.
    pub fn team(self) -> &'a Team {
        self.team
    }

    /// See [`Team::barrier`].
    pub fn barrier(self) -> Result<()> {
        self.begin()?.step(Ok(Signature::of(Call::Barrier)))
    }

    /// See [`Team::run`].
    pub fn run<'b>(
        self,
        collective: Collective,
        dtype: DType,
        src: impl Into<Source<'b, u8>>,
        dst: impl Into<Target<'b, u8>>,
    ) -> Result<()> {
        let element = ElementType { dtype: Some(dtype), size: dtype.size() };
        self.team.untyped(self.begin()?, collective, element, src.into().0, dst.into().0)
    }

    /// A barrier that begins a call of your own. It fails on every member unless all describe the
    /// `call` alike, and none passes an error.
    pub fn agree_on(self, call: Result<String>) -> Result<()> {
        let mut turn = self.begin()?;
        let call = call.and_then(|call| DESCRIPTION_BYTES.check(call.len() as u64).map(|()| call));
        let call = call.map_err(|error| turn.fail(error))?;
        turn.step_with_bytes(Signature::of(Call::Described), call.as_bytes())?;

        let description = |member| turn.bytes(member).to_vec();
        if (0..turn.size()).all(|member| description(member) == call.as_bytes()) {
            return Ok(());
        }
        let text = |member| String::from_utf8_lossy(&description(member)).into_owned();
        Err(disagreement((0..turn.size()).map(|member| (turn.rank_of(member), text(member)))))
    }

    /// A barrier for members that read each other's memory. It also fails if one has given up,
    /// since that one was free to change what this one has read.
    pub fn confirm_reads(self) -> Result<()> {
        let mut turn = self.begin()?;
        turn.confirm_reads()?;
        turn.step(Ok(Signature::of(Call::Done)))
    }

    fn begin(self) -> Result<Turn<'a>> {
        let mut turn = self.team.begin()?;
        turn.yield_point = self.yield_point;
        Ok(turn)
    }
}

impl fmt::Debug for Yielding<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Yielding").field(self.team).finish()
    }
}

//! How the members of a team on several hosts get at each other's large buffers.
//!
//! In the first step each member shows a grant on its buffers, and the last tells it that all have
//! finished with them. One that gives up revokes its grants, so nobody takes what it reuses.

use std::sync::Arc;

use hixl_exec::{Access, Grant, Pending, Piece, Receipt, Region};
use serde::{Deserialize, Serialize};
use xlane_core::{CopyRange, Rank, Result};
use xlane_device::host::{Stores, View, ViewMut, copy_ranges};

use super::loan::Loan;
use super::{Network, garbled};
use crate::symmetric::Segment;
use crate::team::{Call, Route, Signature, Turn};
use crate::windows::Windows;

/// Where the others find one of a member's buffers.
#[derive(Default, Serialize, Deserialize)]
struct Listing {
    ticket: Vec<u8>,
    /// Where it starts in the ticket's region.
    start: u64,
    /// Its segment and offset, if it is symmetric.
    symmetric: Option<(u8, u64)>,
}

#[derive(Clone, Copy)]
pub(super) enum Side {
    Source,
    Destination,
}

/// One of this member's buffers, as the engine has it. The grant is revoked first.
struct Shown<'a> {
    _grant: Grant,
    memory: Registration<'a>,
}

enum Registration<'a> {
    Symmetric(Arc<Region>, u64),
    Lent(Loan<'a>),
}

impl Registration<'_> {
    fn place(&self) -> (&Region, u64) {
        match self {
            Self::Symmetric(region, start) => (region, *start),
            Self::Lent(loan) => (loan, 0),
        }
    }
}

pub(super) type Reads = Vec<(Rank, Pending<Receipt>)>;

/// One exchange, between its first step and its last.
pub(crate) struct Pulls<'t, 'a> {
    pub(super) turn: &'t mut Turn<'a>,
    pub(super) network: &'a Network,
    pub(super) route: &'a Route,
    windows: &'a Windows,
    src: View<'t>,
    pub(super) dst: ViewMut<'t>,
    shown: [Option<Shown<'t>>; 2],
    /// For each member, by [`Side`].
    listings: Vec<[Listing; 2]>,
}

impl<'t, 'a> Pulls<'t, 'a> {
    /// Has the members agree on `signature`. Nothing that the others read of `src` is in `dst`.
    pub(crate) fn open(
        turn: &'t mut Turn<'a>,
        (network, route, windows): (&'a Network, &'a Route, &'a Windows),
        signature: Signature,
        (src, dst): (View<'t>, ViewMut<'t>),
    ) -> Result<Self> {
        let show = |bytes: View<'t>, lend: &dyn Fn() -> Result<Loan<'t>>| {
            if bytes.is_empty() {
                return Ok((None, Listing::default()));
            }
            let memory = match network.exposed.locate(bytes) {
                Some((region, start)) => Registration::Symmetric(region, start),
                None => Registration::Lent(lend()?),
            };
            let (region, start) = memory.place();
            let grant = region.grant(std::iter::once(start..start + bytes.len()), Access::READ)?;
            let extent = windows.locate(bytes.as_ptr().addr(), bytes.len());
            let symmetric = extent.map(|it| (it.segment.0, it.offset));
            let listing = Listing { ticket: grant.ticket(), start, symmetric };
            Ok((Some(Shown { _grant: grant, memory }), listing))
        };
        let both = show(src, &|| network.lend(src))
            .and_then(|first| Ok((first, show(dst.view(), &|| network.lend_mut(dst))?)));
        let (source, destination) = both.map_err(|error| turn.fail(error))?;
        let listed = postcard::to_stdvec(&[source.1, destination.1]);
        turn.step_with_bytes(signature, &listed.expect("a listing encodes into a vector"))?;

        let listing = |member| postcard::from_bytes(&turn.bytes(member).to_vec()).map_err(garbled);
        let listings = (0..turn.size()).map(listing).collect::<Result<_>>();
        let (listings, shown) = (listings.map_err(|e| turn.give_up(e))?, [source.0, destination.0]);
        Ok(Self { turn, network, route, windows, src, dst, shown, listings })
    }

    pub(super) fn run(mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        work(&mut self).map_err(|error| self.turn.fall_out(error))?;
        self.turn.confirm_reads()?;
        self.turn.step(Ok(Signature::of(Call::Done)))
    }

    /// Copies `ranges` of a member's buffer to the destination, or adds to `reads` what will.
    pub(super) fn pull(
        &self,
        member: usize,
        side: Side,
        ranges: &[CopyRange],
        reads: &mut Reads,
    ) -> Result<()> {
        let destination = &self.shown[Side::Destination as usize];
        let Some(into) = destination.as_ref().filter(|_| ranges.iter().any(|it| it.len > 0)) else {
            return Ok(());
        };
        let Some(whole) = self.mapped(member, side) else {
            return self.read(member, side, into.memory.place(), ranges).map(|it| reads.push(it));
        };
        let stores = Stores::for_size(self.dst.view().len());
        for &range in ranges {
            let (from, to) = (within(whole, range.src, range.len)?, self.dst.slice(range.dst, 0));
            if from.as_ptr() != to.view().as_ptr() {
                copy_ranges(whole, self.dst, std::iter::once(range), stores);
            }
        }
        Ok(())
    }

    /// A member's buffer, if this process can read it where it lies.
    pub(super) fn mapped(&self, member: usize, side: Side) -> Option<View<'_>> {
        if member == self.turn.me() {
            return Some([self.src, self.dst.view()][side as usize]);
        }
        let (segment, offset) = self.listings[member][side as usize].symmetric?;
        self.windows.offered(Segment(segment), self.turn.rank_of(member), offset)
    }

    pub(super) fn read(
        &self,
        member: usize,
        side: Side,
        (into, at): (&Region, u64),
        ranges: &[CopyRange],
    ) -> Result<(Rank, Pending<Receipt>)> {
        let (rank, timeout) = (self.turn.rank_of(member), self.turn.timeout());
        let (peer, Listing { ticket, start, .. }) =
            (self.network.peer(rank), &self.listings[member][side as usize]);
        let piece = |it: &CopyRange| Piece {
            local: at + it.dst,
            remote: start.saturating_add(it.src),
            len: it.len,
        };
        let pieces = Vec::from_iter(ranges.iter().map(piece));
        let started = peer
            .redeem(ticket, timeout)
            .and_then(|it| peer.start_read(into, &it, &pieces, timeout));
        Ok((rank, started.map_err(|error| self.network.blame(rank, error))?))
    }

    pub(super) fn finish(&self, reads: &mut Reads) -> Result<()> {
        reads.drain(..).try_for_each(|(rank, read)| {
            read.wait().map(drop).map_err(|error| self.network.blame(rank, error))
        })
    }
}

/// A teammate is honest, but may not be correct.
pub(super) fn within(whole: View<'_>, offset: u64, len: u64) -> Result<View<'_>> {
    let is_inside = len == 0 || offset.checked_add(len).is_some_and(|end| end <= whole.len());
    let part = is_inside.then(|| whole.slice(offset.min(whole.len()), len));
    part.ok_or_else(|| garbled("it offers memory that it does not have"))
}

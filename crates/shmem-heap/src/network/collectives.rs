//! The large collectives of a team on several hosts, in which members pull what they need.
//!
//! In the first step each member shows a grant on its buffers, and the last tells it that all have
//! finished with them. One that gives up revokes its grants, so nobody takes what it reuses.

use std::sync::Arc;

use hixl_exec::{Access, Grant, Pending, Piece, Receipt, Region};
use serde::{Deserialize, Serialize};
use xlane_core::{CopyRange, Rank, Result};
use xlane_device::host::{HostMemory, Stores, View, ViewMut, copy_ranges};

use super::loan::Loan;
use super::{Network, garbled};
use crate::control::STAGE_BYTES;
use crate::symmetric::Segment;
use crate::team::{Call, Route, Signature, Turn};
use crate::windows::Windows;

/// Half of a reduction's scratch memory: one half fills while the other is reduced.
const SCRATCH_HALF: u64 = 4 << 20;
/// The most of each source that is reduced at a time, so that it is still in the cache.
const ROUND: u64 = 256 << 10;
/// The members of a host share the fetching in whole pages.
const PAGE: u64 = 4096;

const _: () = assert!(SCRATCH_HALF >= STAGE_BYTES, "an element of every member must fit");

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
enum Side {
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

type Reads = Vec<(Rank, Pending<Receipt>)>;

/// One exchange, between its first step and its last.
pub(crate) struct Pulls<'t, 'a> {
    turn: &'t mut Turn<'a>,
    network: &'a Network,
    route: &'a Route,
    windows: &'a Windows,
    src: View<'t>,
    dst: ViewMut<'t>,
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

    /// Copies each member's source to the offset and length that `place` gives for it.
    ///
    /// What is far crosses to this host once: each member here fetches a share, and then takes the
    /// rest from the others.
    pub(crate) fn gather(self, place: &dyn Fn(usize) -> (u64, u64)) -> Result<()> {
        self.run(|this| {
            let (me, route) = (this.turn.me(), this.route);
            let far = (0..this.turn.size()).filter(|&member| !route.is_near(member));
            let shares = shares(far.map(|member| (member, place(member).1)), route.near.len());
            let placed = |&(member, src, len): &(usize, u64, u64)| {
                (member, CopyRange { src, dst: place(member).0 + src, len })
            };
            let own = route.near.iter().zip(&shares).filter(|it| *it.0 == me).flat_map(|it| it.1);
            let whole = route.near.iter().map(|&member| placed(&(member, 0, place(member).1)));
            let mut reads = Reads::new();
            for (member, range) in own.map(placed).chain(whole) {
                this.pull(member, Side::Source, &[range], &mut reads)?;
            }
            this.finish(&mut reads)?;
            if !route.has_neighbours {
                return Ok(());
            }
            this.turn.step(Ok(Signature::of(Call::Done)))?;
            for (&neighbour, share) in route.near.iter().zip(&shares).filter(|it| *it.0 != me) {
                let in_place = |(_, it): (_, CopyRange)| CopyRange { src: it.dst, ..it };
                let ranges = Vec::from_iter(share.iter().map(placed).map(in_place));
                this.pull(neighbour, Side::Destination, &ranges, &mut reads)?;
            }
            this.finish(&mut reads)
        })
    }

    /// Copies this member's block, of `len` bytes, from every source.
    pub(crate) fn all_to_all(self, len: u64) -> Result<()> {
        self.run(|this| {
            let (me, size, mut reads) = (this.turn.me(), this.turn.size(), Reads::new());
            for member in (me + 1..size).chain(0..=me) {
                let range = CopyRange { src: me as u64 * len, dst: member as u64 * len, len };
                this.pull(member, Side::Source, &[range], &mut reads)?;
            }
            this.finish(&mut reads)
        })
    }

    /// Fills the destination with what `kernel` makes of every source's elements from `start` on.
    pub(crate) fn combine(
        self,
        (start, element): (u64, u64),
        kernel: &dyn Fn(&[View<'_>], ViewMut<'_>),
    ) -> Result<()> {
        self.run(|this| {
            let (size, len) = (this.turn.size(), this.dst.view().len());
            let room = (SCRATCH_HALF / size as u64).min(ROUND).max(element);
            let unit = if element * 64 <= room { element * 64 } else { element };
            let (slot, scratch) = (room - room % unit, this.network.take_scratch()?);
            let in_scratch = |member: usize, at: u64| CopyRange {
                src: start + at,
                dst: at / slot % 2 * SCRATCH_HALF + member as u64 * slot,
                len: slot.min(len.saturating_sub(at)),
            };
            let fetch = |this: &Self, at| {
                let unmapped = (0..size).filter(|&it| this.mapped(it, Side::Source).is_none());
                let read = |it| this.read(it, Side::Source, (&scratch.0, 0), &[in_scratch(it, at)]);
                unmapped.take_while(|_| at < len).map(read).collect::<Result<Reads>>()
            };
            let mut reads = fetch(this, 0)?;
            for at in (0..len).step_by(slot as usize) {
                let next = fetch(this, at + slot)?;
                this.finish(&mut std::mem::replace(&mut reads, next))?;
                let part = |member| {
                    let CopyRange { src, dst, len } = in_scratch(member, at);
                    match this.mapped(member, Side::Source) {
                        Some(whole) => within(whole, src, len),
                        None => Ok(scratch.1.view().slice(dst, len)),
                    }
                };
                let parts = (0..size).map(part).collect::<Result<Vec<_>>>()?;
                kernel(&parts, this.dst.slice(at, slot.min(len - at)));
                this.turn.give_way()?;
            }
            this.network.spare_scratch.lock().push(scratch);
            Ok(())
        })
    }

    fn run(mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        work(&mut self).map_err(|error| self.turn.fall_out(error))?;
        self.turn.confirm_reads()?;
        self.turn.step(Ok(Signature::of(Call::Done)))
    }

    /// Copies `ranges` of a member's buffer to the destination, or adds to `reads` what will.
    fn pull(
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
    fn mapped(&self, member: usize, side: Side) -> Option<View<'_>> {
        if member == self.turn.me() {
            return Some([self.src, self.dst.view()][side as usize]);
        }
        let (segment, offset) = self.listings[member][side as usize].symmetric?;
        self.windows.offered(Segment(segment), self.turn.rank_of(member), offset)
    }

    fn read(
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

    fn finish(&self, reads: &mut Reads) -> Result<()> {
        reads.drain(..).try_for_each(|(rank, read)| {
            read.wait().map(drop).map_err(|error| self.network.blame(rank, error))
        })
    }
}

/// Memory that the engine fills and a reduction reads.
pub(super) type Scratch = (Region, Arc<HostMemory>);

impl Network {
    fn take_scratch(&self) -> Result<Scratch> {
        self.spare_scratch.lock().pop().map(Ok).unwrap_or_else(|| {
            let memory = Arc::new(HostMemory::private(2 * SCRATCH_HALF)?);
            let (host, name) =
                (xlane_device::open(xlane_core::DeviceId::HOST)?, self.temporary_name());
            Ok((self.engine.register_on(&host, &name, memory.clone(), Access::empty())?, memory))
        })
    }
}

/// A teammate is honest, but may not be correct.
fn within(whole: View<'_>, offset: u64, len: u64) -> Result<View<'_>> {
    let is_inside = len == 0 || offset.checked_add(len).is_some_and(|end| end <= whole.len());
    let part = is_inside.then(|| whole.slice(offset.min(whole.len()), len));
    part.ok_or_else(|| garbled("it offers memory that it does not have"))
}

/// Cuts `sources`, each a member and its length, into `count` shares of about the same size. A
/// share is a list of a member, an offset in its source and a length.
fn shares(
    sources: impl Iterator<Item = (usize, u64)> + Clone,
    count: usize,
) -> Vec<Vec<(usize, u64, u64)>> {
    let total: u64 = sources.clone().map(|(_, len)| len).sum();
    let each = total.div_ceil(count as u64).next_multiple_of(PAGE);
    let (mut shares, mut given) = (vec![Vec::new(); count], 0);
    for (member, len) in sources {
        let mut at = 0;
        while at < len {
            let part = (len - at).min(each - given % each);
            shares[(given / each) as usize].push((member, at, part));
            (at, given) = (at + part, given + part);
        }
    }
    shares
}

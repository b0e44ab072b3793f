//! The large collectives of a team on several hosts, each as what a member [pulls](Pulls).

use std::sync::Arc;

use hixl_exec::{Access, Region};
use xlane_core::{CopyRange, DeviceId, Result};
use xlane_device::host::{HostMemory, View, ViewMut};

use super::Network;
use super::pulls::{Pulls, Reads, Side, within};
use crate::control::STAGE_BYTES;
use crate::team::{Call, Signature};

/// Half of a reduction's scratch memory: one half fills while the other is reduced.
const SCRATCH_HALF: u64 = 4 << 20;
/// The most of each source that is reduced at a time, so that it is still in the cache.
const ROUND: u64 = 256 << 10;
/// The members of a host share the fetching in whole pages.
const PAGE: u64 = 4096;

const _: () = assert!(SCRATCH_HALF >= STAGE_BYTES, "an element of every member must fit");

impl Pulls<'_, '_> {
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
}

/// Memory that the engine fills and a reduction reads.
pub(super) type Scratch = (Region, Arc<HostMemory>);

impl Network {
    fn take_scratch(&self) -> Result<Scratch> {
        self.spare_scratch.lock().pop().map(Ok).unwrap_or_else(|| {
            let memory = Arc::new(HostMemory::private(2 * SCRATCH_HALF)?);
            let (host, name) = (xlane_device::open(DeviceId::HOST)?, self.temporary_name());
            Ok((self.engine.register_on(&host, &name, memory.clone(), Access::empty())?, memory))
        })
    }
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

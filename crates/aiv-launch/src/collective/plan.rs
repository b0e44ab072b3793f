//! What a call on a device comes to: who reads which block of whose memory. Nothing here does it.
//!
//! Commands are made before the members meet, so each works out alone where the others' bytes lie.
//! The plan's description says all that it has assumed, and the members compare that.

use std::fmt::Write;

use shmem_heap::{Collective, Op};
use xlane_core::{DType, Error, ErrorKind, Rank, Result};

use super::{Buffer, Call};
use crate::invalid;

/// From here on, it pays for three or more members to reduce a share each and swap the results.
const SHARED_REDUCTION: u64 = 256 << 10;
/// Shares and rounds are multiples of this, so they keep whole elements and their alignment.
pub(super) const GRANULE: u64 = 64;

pub(super) struct Plan<'a> {
    pub(super) call: &'a Call,
    /// A copy within this member, before all else: from the first to the second.
    pub(super) prelude: Option<(Buffer, Buffer)>,
    pub(super) exchanges: Vec<Exchange>,
}

/// Every member offers a source that is cut into blocks, and reads the same block of the others'.
pub(super) struct Exchange {
    pub(super) src: Buffer,
    /// Where each member's source lies in its slice of the heap, unless the sources are staged.
    pub(super) direct: Option<Vec<u64>>,
    pub(super) blocks: usize,
    /// The length of a block. A source may end early.
    pub(super) stride: u64,
    /// Which block this member reads.
    pub(super) block: usize,
    pub(super) action: Action,
}

pub(super) enum Action {
    /// Each member's block goes to its own destination.
    Copy(Vec<Buffer>),
    Reduce(DType, Op, Buffer),
}

/// What a member knows of the team.
pub(super) struct Planner<'a> {
    pub(super) me: usize,
    pub(super) members: usize,
    /// This member's slice of the device heap.
    pub(super) slice: &'a Buffer,
}

impl Plan<'_> {
    pub(super) fn describe(&self) -> String {
        let mut text = self.call.to_string();
        for Exchange { direct, .. } in &self.exchanges {
            let _ = match direct.as_deref() {
                Some([first, .., last]) if first != last => {
                    write!(text, ", in place at symmetric offset {first}")
                }
                Some([first, ..]) => write!(text, ", from symmetric offset {first}"),
                _ => write!(text, ", staged"),
            };
        }
        text
    }
}

impl Planner<'_> {
    pub(super) fn plan<'c>(&self, call: &'c Call) -> Result<Plan<'c>> {
        let mut plan = Plan { call, prelude: None, exchanges: Vec::new() };
        let Call { collective: Some(collective), dtype, src, dst, .. } = call else {
            return Ok(plan);
        };
        let (members, size) = (self.members as u64, dtype.size());
        if let Some(bytes) = [src.len, dst.len].into_iter().find(|bytes| bytes % size != 0) {
            return Err(invalid(format_args!("{bytes} bytes are not whole elements of {size}")));
        }
        plan.exchanges = match *collective {
            Collective::AllGather => {
                call.expect("destination", dst, src.len * members)?;
                vec![self.gather(src, packed(dst, &vec![src.len; self.members]))?]
            }
            Collective::AllGatherUneven => {
                vec![self.gather(src, packed(dst, &call.uneven_lengths(self.me, self.members)?))?]
            }
            Collective::Broadcast { root } => {
                if self.is_root(root)? {
                    call.expect("source", src, dst.len)?;
                    plan.prelude = (!is_in_place(src, dst)?).then(|| (src.clone(), dst.clone()));
                }
                let length = |member| if member == root.index() { dst.len } else { 0 };
                let places = Vec::from_iter((0..self.members).map(|it| dst.part(0, length(it))));
                vec![self.gather(&places[self.me].clone(), places)?]
            }
            Collective::AllToAll => vec![self.all_to_all(call)?],
            Collective::AllReduce(op) => self.all_reduce(call, op)?,
            Collective::Reduce { op, root } => {
                let is_root = self.is_root(root)?;
                is_root.then(|| call.expect("destination", dst, src.len)).transpose()?;
                let dst = if is_root { dst.clone() } else { Buffer::default() };
                vec![self.combine(call, op, (1, src.len), dst)?]
            }
            Collective::ReduceScatter(op) => {
                call.expect("source", src, dst.len * members)?;
                vec![self.combine(call, op, (self.members, dst.len), dst.clone())?]
            }
            other => {
                let message = format_args!("{other:?} does not run on a device");
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
        };
        Ok(plan)
    }

    /// Copies each member's `src` to its entry of `places`.
    fn gather(&self, src: &Buffer, places: Vec<Buffer>) -> Result<Exchange> {
        let direct = if src.address() == places[self.me].address() {
            places.iter().map(|place| self.offset_of(place)).collect()
        } else if places.iter().any(|place| place.overlaps(src)) {
            return Err(bad_overlap());
        } else {
            self.same_for_all(src)
        };
        let stride = places.iter().map(|place| place.len).max().unwrap_or(0);
        let action = Action::Copy(places);
        Ok(Exchange { src: src.clone(), direct, blocks: 1, stride, block: 0, action })
    }

    fn all_to_all(&self, call @ Call { dtype, src, dst, .. }: &Call) -> Result<Exchange> {
        let (count, blocks) = (src.len / dtype.size(), self.members);
        if count % blocks as u64 != 0 {
            return Err(invalid(format_args!("{count} elements do not make {blocks} blocks")));
        }
        call.expect("destination", dst, src.len)?;
        // In place, a block is written over while its reader may still want it.
        let direct = if is_in_place(src, dst)? { None } else { self.same_for_all(src) };
        let stride = src.len / blocks as u64;
        let action = Action::Copy(packed(dst, &vec![stride; blocks]));
        Ok(Exchange { src: src.clone(), direct, blocks, stride, block: self.me, action })
    }

    fn all_reduce(&self, call @ Call { src, dst, .. }: &Call, op: Op) -> Result<Vec<Exchange>> {
        call.expect("destination", dst, src.len)?;
        // Nobody else reads a member's own share, so that can be reduced where it lies.
        let would_be_overwritten = is_in_place(src, dst)? && self.offset_of(src).is_some();
        if !would_be_overwritten && (self.members < 3 || src.len < SHARED_REDUCTION) {
            return Ok(vec![self.combine(call, op, (1, src.len), dst.clone())?]);
        }
        let stride = src.len.div_ceil(self.members as u64).next_multiple_of(GRANULE);
        let shares = packed(dst, &vec![stride; self.members]);
        let own = shares[self.me].clone();
        let reduction = self.combine(call, op, (self.members, stride), own.clone())?;
        Ok(vec![reduction, self.gather(&own, shares)?])
    }

    /// Reduces one of each source's `blocks`, this member's own if there are several, into `dst`.
    fn combine(
        &self,
        Call { dtype, src, .. }: &Call,
        op: Op,
        (blocks, stride): (usize, u64),
        dst: Buffer,
    ) -> Result<Exchange> {
        let block = if blocks > 1 { self.me } else { 0 };
        if dst.overlaps(src) && dst.address() != src.address() + block as u64 * stride {
            return Err(bad_overlap());
        }
        let (direct, action) = (self.same_for_all(src), Action::Reduce(*dtype, op, dst));
        Ok(Exchange { src: src.clone(), direct, blocks, stride, block, action })
    }

    fn same_for_all(&self, src: &Buffer) -> Option<Vec<u64>> {
        self.offset_of(src).map(|offset| vec![offset; self.members])
    }

    /// Where `buffer` lies in the device heap, if it does.
    fn offset_of(&self, buffer: &Buffer) -> Option<u64> {
        let start = buffer.memory.as_ref()?.address().wrapping_sub(self.slice.address());
        (start < self.slice.len).then(|| buffer.address() - self.slice.address())
    }

    fn is_root(&self, root: Rank) -> Result<bool> {
        if root.index() >= self.members {
            return Err(invalid(format_args!("there is no root {root} among {}", self.members)));
        }
        Ok(root.index() == self.me)
    }
}

/// `buffer` cut into runs of these lengths, as far as it goes.
fn packed(buffer: &Buffer, lengths: &[u64]) -> Vec<Buffer> {
    let mut end = 0;
    let next = |&len: &u64| {
        end += len;
        buffer.part(end - len, len)
    };
    lengths.iter().map(next).collect()
}

/// Whether two buffers of one length are the same. It is an error if they only overlap.
fn is_in_place(src: &Buffer, dst: &Buffer) -> Result<bool> {
    let is_same = src.address() == dst.address();
    if !is_same && src.overlaps(dst) { Err(bad_overlap()) } else { Ok(is_same) }
}

fn bad_overlap() -> Error {
    invalid("the source overlaps the destination, and not as this collective does in place")
}

//! A collective with its arguments, as a value that a command can own.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use shmem_heap::{Collective, Element, Heap, Op, Slice};
use xlane_core::{DType, DeviceId, Memory, Rank, Result, span};

use crate::invalid;

/// Some bytes of a [`Memory`], which this keeps alive. The default has none.
#[derive(Clone, Debug, Default)]
pub struct Buffer {
    pub(super) memory: Option<Arc<dyn Memory>>,
    pub(super) offset: u64,
    pub(super) len: u64,
}

impl Buffer {
    /// All of `memory`.
    pub fn whole(memory: Arc<dyn Memory>) -> Self {
        Self { offset: 0, len: memory.size(), memory: Some(memory) }
    }

    /// This rank's share of a symmetric array, which the other members read where it lies.
    pub fn symmetric<'a, T: Element>(heap: &Heap, slice: impl Into<Slice<'a, T>>) -> Result<Self> {
        let slice = slice.into();
        let (memory, offset) = heap.memory(slice, heap.rank())?;
        Ok(Self { memory: Some(memory), offset, len: (slice.len() * size_of::<T>()) as u64 })
    }

    /// The bytes in `range`.
    pub fn slice(&self, range: Range<u64>) -> Result<Self> {
        let len = range.end.wrapping_sub(range.start);
        span(range.start, len, self.len)?;
        Ok(self.part(range.start, len))
    }

    /// Up to `len` bytes from `start`: fewer, or none, if the buffer ends first.
    pub(super) fn part(&self, start: u64, len: u64) -> Self {
        let start = start.min(self.len);
        let (offset, len) = (self.offset + start, len.min(self.len - start));
        Self { memory: self.memory.clone(), offset, len }
    }

    pub(super) fn address(&self) -> u64 {
        self.memory.as_ref().map_or(0, |memory| memory.address() + self.offset)
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.address(), other.address());
        ours.max(theirs) < (ours + self.len).min(theirs + other.len)
    }
}

/// One call for [`Collectives`](crate::Collectives). Each does what the [`Team`] method of its name
/// does, on buffers that hold elements of `dtype` and need not be aligned.
///
/// On a device there are two more rules. The buffers overlap only where a call says *in place*. And
/// all members pass alike the buffer that the others read: an ordinary one, or the same place in
/// the same symmetric array; in place, or not.
///
/// [`Team`]: shmem_heap::Team
#[derive(Clone, Debug)]
pub struct Call {
    /// A barrier has none.
    pub(super) collective: Option<Collective>,
    pub(super) dtype: DType,
    pub(super) src: Buffer,
    pub(super) dst: Buffer,
    /// For an uneven AllGather, the elements that each member brings.
    pub(super) counts: Vec<u64>,
}

impl Call {
    /// Holds the stream until every member's has got this far.
    pub fn barrier() -> Self {
        let (src, dst, counts) = Default::default();
        Self { collective: None, dtype: DType::U8, src, dst, counts }
    }

    /// Fills `dst` with every member's `src`. In place, `src` is this member's block of `dst`.
    pub fn all_gather(dtype: DType, src: &Buffer, dst: &Buffer) -> Self {
        Self::new(Collective::AllGather, dtype, src, dst)
    }

    /// Like [`all_gather`](Self::all_gather), where each member brings its entry of `counts`
    /// elements. They are packed at the start of `dst`, which may be longer than they need.
    pub fn all_gather_uneven(dtype: DType, src: &Buffer, dst: &Buffer, counts: &[u64]) -> Self {
        Self { counts: counts.into(), ..Self::new(Collective::AllGatherUneven, dtype, src, dst) }
    }

    /// Copies the `src` of `root` to every member's `dst`. In place, the two are the same. On a
    /// device, it is `dst` that the others read.
    pub fn broadcast(dtype: DType, src: &Buffer, dst: &Buffer, root: Rank) -> Self {
        Self::new(Collective::Broadcast { root }, dtype, src, dst)
    }

    /// Block `j` of member `i` becomes block `i` of member `j`. In place, `src` is `dst`.
    pub fn all_to_all(dtype: DType, src: &Buffer, dst: &Buffer) -> Self {
        Self::new(Collective::AllToAll, dtype, src, dst)
    }

    /// Combines the members' `src` into every member's `dst`. In place, the two are the same. On a
    /// device, the others may read both.
    pub fn all_reduce(dtype: DType, src: &Buffer, dst: &Buffer, op: Op) -> Self {
        Self::new(Collective::AllReduce(op), dtype, src, dst)
    }

    /// Combines the members' `src` into the `dst` of `root`. In place, the two are the same.
    pub fn reduce(dtype: DType, src: &Buffer, dst: &Buffer, op: Op, root: Rank) -> Self {
        Self::new(Collective::Reduce { op, root }, dtype, src, dst)
    }

    /// Combines everyone's block `i` into the `dst` of member `i`. In place, `dst` is this member's
    /// block of `src`.
    pub fn reduce_scatter(dtype: DType, src: &Buffer, dst: &Buffer, op: Op) -> Self {
        Self::new(Collective::ReduceScatter(op), dtype, src, dst)
    }

    fn new(collective: Collective, dtype: DType, src: &Buffer, dst: &Buffer) -> Self {
        let (src, dst) = (src.clone(), dst.clone());
        Self { collective: Some(collective), dtype, src, dst, counts: Vec::new() }
    }

    /// The bytes that each of `members` brings to an uneven AllGather, if that fits the buffers of
    /// member `me`.
    pub(super) fn uneven_lengths(&self, me: usize, members: usize) -> Result<Vec<u64>> {
        let given = self.counts.len();
        if given != members {
            return Err(invalid(format_args!("there are {given} counts for {members} members")));
        }
        let lengths =
            Vec::from_iter(self.counts.iter().map(|it| it.saturating_mul(self.dtype.size())));
        let total = lengths.iter().fold(0, |total: u64, &len| total.saturating_add(len));
        self.expect("source", &self.src, lengths[me])?;
        self.expect("destination", &self.dst.part(0, total), total).map(|()| lengths)
    }

    pub(super) fn check_on(&self, ours: DeviceId) -> Result<()> {
        let places = [&self.src, &self.dst].into_iter().flat_map(|it| &it.memory);
        match places.map(|memory| memory.device()).find(|&device| device != ours) {
            Some(theirs) => {
                Err(invalid(format_args!("a buffer is on {theirs}, and not on {ours}")))
            }
            None => Ok(()),
        }
    }

    pub(super) fn expect(&self, name: &str, buffer: &Buffer, bytes: u64) -> Result<()> {
        if buffer.len == bytes {
            return Ok(());
        }
        Err(invalid(format_args!("the {name} has {} bytes, and needs {bytes}", buffer.len)))
    }
}

/// All that the members must agree on, whatever memory their buffers are in.
impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { collective: Some(collective), dtype, src, dst, counts } = self else {
            return f.write_str("barrier");
        };
        let count = |buffer: &Buffer| buffer.len / dtype.size();
        match collective {
            Collective::AllGatherUneven => write!(f, "{collective:?} of {counts:?} x {dtype:?}"),
            Collective::Broadcast { .. } => {
                write!(f, "{collective:?} of {} x {dtype:?}", count(dst))
            }
            _ => write!(f, "{collective:?} of {} x {dtype:?}", count(src)),
        }
    }
}

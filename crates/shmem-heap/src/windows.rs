//! Every rank's share of the symmetric host memory, as this process has it mapped.

use std::sync::Arc;

use xlane_core::{Error, ErrorKind, Memory, Rank, Result};
use xlane_device::host::{HostMemory, View, ViewMut};

use crate::instance::no_such_rank;
use crate::invalid;
use crate::symmetric::{Extent, Segment};

/// A rank's share of a segment, if it is mapped here.
pub(crate) type Share = Option<Arc<HostMemory>>;

#[derive(Debug)]
pub(crate) struct Windows {
    instance: u32,
    rank: Rank,
    /// By segment, then by rank. A segment that is not on the host has none.
    segments: Box<[Box<[Share]>]>,
}

impl Windows {
    pub(crate) fn new(instance: u32, rank: Rank, segments: Vec<Vec<Share>>) -> Self {
        Self { instance, rank, segments: segments.into_iter().map(Into::into).collect() }
    }

    #[inline]
    fn share(&self, segment: Segment, rank: Rank) -> Option<&Arc<HostMemory>> {
        self.segments.get(usize::from(segment.0))?.get(rank.index())?.as_ref()
    }

    /// This rank's share of each segment.
    pub(crate) fn own_shares(&self) -> Vec<Share> {
        (0..self.segments.len())
            .map(|it| self.share(Segment(it as u8), self.rank).cloned())
            .collect()
    }

    /// The share of `rank` that `extent` lies in.
    #[inline]
    pub(crate) fn memory(&self, extent: Extent, rank: Rank) -> Result<&Arc<HostMemory>> {
        let share = self.share(extent.segment, rank);
        share.filter(|_| extent.instance == self.instance).ok_or_else(|| self.refuse(extent, rank))
    }

    #[inline]
    pub(crate) fn view(&self, extent: Extent, rank: Rank) -> Result<ViewMut<'_>> {
        let whole = self.memory(extent, rank)?.view_mut().expect("ranks map each other writable");
        Ok(whole.slice(extent.offset, extent.bytes))
    }

    /// All of `segment`, if there is such a one on the host.
    pub(crate) fn whole(&self, segment: Segment) -> Option<Extent> {
        let bytes = self.share(segment, self.rank)?.size();
        Some(Extent { instance: self.instance, segment, offset: 0, bytes })
    }

    /// The `bytes` at `address`, if they are in this rank's own share of a segment.
    #[inline]
    pub(crate) fn locate(&self, address: usize, bytes: u64) -> Option<Extent> {
        self.segments.iter().enumerate().find_map(|(segment, shares)| {
            let share = shares.get(self.rank.index())?.as_ref()?.view();
            let offset = address.wrapping_sub(share.as_ptr().addr()) as u64;
            let (instance, segment) = (self.instance, Segment(segment as u8));
            let is_inside = offset <= share.len() && bytes <= share.len() - offset;
            is_inside.then_some(Extent { instance, segment, offset, bytes })
        })
    }

    /// The bytes that a teammate says it has at `offset`. It is honest, but may not be correct.
    #[inline]
    pub(crate) fn offered(&self, segment: Segment, rank: Rank, offset: u64) -> Option<View<'_>> {
        let share = self.share(segment, rank)?.view();
        Some(share.slice(offset.min(share.len()), share.len().checked_sub(offset)?))
    }

    pub(crate) fn check_instance(&self, extent: Extent) -> Result<()> {
        if extent.instance == self.instance {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Stale, "this symmetric array belongs to another heap"))
    }

    #[cold]
    fn refuse(&self, extent: Extent, rank: Rank) -> Error {
        match self.check_instance(extent) {
            Err(error) => error,
            Ok(()) if extent.segment == Segment::DEVICE => invalid(
                "this operation needs memory that the host can reach, and the array is in the \
                 device heap; allocate it in the host heap",
            ),
            Ok(()) => match self.segments[usize::from(extent.segment.0)].len() {
                ranks if rank.index() < ranks => not_mapped(rank),
                ranks => no_such_rank(rank, ranks as u32),
            },
        }
    }
}

#[cold]
pub(crate) fn not_mapped(rank: Rank) -> Error {
    let message =
        format_args!("rank {rank} is on another host, so its memory is not mapped; use put or get");
    Error::new(ErrorKind::Unsupported, message)
}

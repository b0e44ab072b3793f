//! Collective allocation. The ranks first agree on the call, then do it, then agree on its outcome,
//! so that their arenas stay the same whatever goes wrong.

mod arena;

use std::marker::PhantomData;

use arena::{Arena, GRANULE};
use xlane_core::{Refused, Result};

use crate::symmetric::{Extent, Segment};
use crate::team::{Call, Signature};
use crate::{Element, Heap, Slice, Symmetric, invalid};

/// Heaps come in whole huge pages, and the host's gets its memory in them as it is allocated.
pub(crate) const HUGE_PAGE: u64 = 2 << 20;
/// Ascend's kernels may touch this much past the end of an array.
const DEVICE_SLACK: u64 = 32;

#[derive(Debug)]
pub(crate) struct Arenas {
    /// By segment, each with the alignment of its slices.
    heaps: [(Arena, u64); 2],
    /// Which huge pages of the host heap have memory behind them.
    faulted_in: Vec<bool>,
}

impl Arenas {
    /// For heaps of these sizes and alignments.
    pub(crate) fn new(host: (u64, u64), device: (u64, u64)) -> Self {
        let heaps =
            [(Arena::new(host.0, 0), host.1), (Arena::new(device.0, DEVICE_SLACK), device.1)];
        Self { heaps, faulted_in: vec![false; (host.0 / HUGE_PAGE) as usize] }
    }

    fn of(&mut self, segment: Segment) -> &mut Arena {
        &mut self.heaps[usize::from(segment.0)].0
    }

    fn check_alignment(&self, segment: Segment, align: u64) -> Result<()> {
        match self.heaps[usize::from(segment.0)].1 {
            most if align.is_power_of_two() && align <= most => Ok(()),
            most => Err(invalid(format_args!(
                "an alignment of {align} is not a power of two up to {most}, this heap's own"
            ))),
        }
    }
}

/// Allocates in one of an instance's heaps. Every call is collective, and includes a barrier.
#[derive(Clone, Copy, Debug)]
pub struct Allocator<'a> {
    heap: &'a Heap,
    segment: Segment,
}

impl Allocator<'_> {
    /// An array of `len` elements, with unspecified contents, aligned to 64 bytes.
    pub fn malloc<T: Element>(self, len: usize) -> Result<Symmetric<T>> {
        self.allocate(Call::Malloc, len, 1)
    }

    /// Like [`malloc`](Self::malloc), with every byte zero.
    pub fn calloc<T: Element>(self, len: usize) -> Result<Symmetric<T>> {
        self.allocate(Call::Calloc, len, 1)
    }

    /// Like [`malloc`](Self::malloc), aligned to `align` bytes on every rank.
    pub fn align<T: Element>(self, align: usize, len: usize) -> Result<Symmetric<T>> {
        self.allocate(Call::Malloc, len, align as u64)
    }

    /// The bytes that are not allocated, which may lie in several runs. Not collective.
    pub fn available(self) -> u64 {
        self.heap.arenas.lock().of(self.segment).free_bytes()
    }

    fn allocate<T: Element>(self, call: Call, len: usize, align: u64) -> Result<Symmetric<T>> {
        let (Self { heap, segment }, bytes) = (self, bytes_of::<T>(len));
        let mut arenas = heap.arenas.lock();
        let ready = heap.fence().and_then(|()| match segment {
            Segment::DEVICE => heap.device_heap().map(drop),
            _ => Ok(()),
        });
        let ready = ready.and_then(|()| arenas.check_alignment(segment, align));
        let align = align.max(GRANULE).max(align_of::<T>() as u64);
        heap.world.step(ready.map(|()| Signature::allocation(call, segment, bytes, align)))?;

        let offset = arenas.of(segment).allocate(bytes, align)?;
        let extent = Extent { instance: heap.instance.id, segment, offset, bytes };
        let backed = heap.back(&mut arenas, extent);
        let zeroed =
            backed.and_then(|()| if call == Call::Calloc { heap.zero(extent) } else { Ok(()) });
        let agreed = heap.world.agree_on(zeroed.map(|()| "a new array".into()));
        agreed.inspect_err(|_| arenas.of(segment).release(offset, bytes))?;
        Ok(Symmetric { extent, align, element: PhantomData })
    }
}

impl Heap {
    /// The allocator of the host heap.
    pub fn host(&self) -> Allocator<'_> {
        Allocator { heap: self, segment: Segment::HOST }
    }

    /// The allocator of the device heap. Its calls fail if the instance has none.
    pub fn device(&self) -> Allocator<'_> {
        Allocator { heap: self, segment: Segment::DEVICE }
    }

    /// Gives `array` `len` elements, keeping those that it had. It may move, and keeps its
    /// alignment. After an error it is as it was. Collective.
    pub fn realloc<T: Element>(&self, array: &mut Symmetric<T>, len: usize) -> Result<()> {
        let (old, bytes) = (array.extent, bytes_of::<T>(len));
        let mut arenas = self.arenas.lock();
        self.stop_using(old, Signature::allocation(Call::Realloc, old.segment, bytes, old.offset))?;

        let mut resized = arenas.of(old.segment).clone();
        let offset = resized.resize(old.offset, old.bytes, bytes, array.align)?;
        let new = Extent { offset, bytes, ..old };
        let moved = self.back(&mut arenas, new).and_then(|()| {
            let kept = Slice::<u8>::new(Extent { offset, ..old });
            if offset == old.offset { Ok(()) } else { self.put(kept, Slice::new(old), self.rank()) }
        });
        self.world.agree_on(moved.map(|()| "a resized array".into()))?;
        *arenas.of(old.segment) = resized;
        array.extent = new;
        Ok(())
    }

    /// Frees `array`, once every rank has finished with it. Collective.
    pub fn free<T: Element>(&self, array: Symmetric<T>) -> Result<(), Refused<Symmetric<T>>> {
        let Extent { segment, offset, bytes, .. } = array.extent;
        let mut arenas = self.arenas.lock();
        let unused = self
            .stop_using(array.extent, Signature::allocation(Call::Free, segment, bytes, offset));
        unused.map_err(|error| Refused::new(error, array))?;
        arenas.of(segment).release(offset, bytes);
        Ok(())
    }

    /// Waits until no rank has an operation under way on `extent`.
    fn stop_using(&self, extent: Extent, call: Signature) -> Result<()> {
        let quiet = self.windows.check_instance(extent).and_then(|()| self.drain());
        self.world.step(quiet.map(|()| call))
    }

    /// Waits for all that this rank has started, on any stream.
    pub(crate) fn drain(&self) -> Result<()> {
        self.submitted.drain(self.timeout)?;
        self.fence()
    }

    /// Puts memory behind `extent` now, so that running out is an error and not a kill.
    fn back(&self, arenas: &mut Arenas, extent: Extent) -> Result<()> {
        if extent.segment == Segment::DEVICE {
            return Ok(());
        }
        let first = extent.offset / HUGE_PAGE;
        let end = (extent.offset + extent.bytes).div_ceil(HUGE_PAGE);
        let (memory, mut at) = (self.windows.memory(extent, self.rank())?, first * HUGE_PAGE);
        for run in arenas.faulted_in[first as usize..end as usize].chunk_by_mut(|a, b| a == b) {
            let end = at + run.len() as u64 * HUGE_PAGE;
            if !run[0] {
                memory.fault_in(at..end)?;
                run.fill(true);
            }
            at = end;
        }
        Ok(())
    }

    fn zero(&self, extent: Extent) -> Result<()> {
        match extent.segment {
            Segment::DEVICE => self.device_heap()?.zero(extent, self.timeout),
            _ => self.windows.view(extent, self.rank()).map(|view| view.fill(0)),
        }
    }
}

/// A size that overflows is still too large for any heap, and is refused as such.
fn bytes_of<T>(len: usize) -> u64 {
    (len as u64).saturating_mul(size_of::<T>() as u64)
}

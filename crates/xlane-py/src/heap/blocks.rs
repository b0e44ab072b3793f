//! A heap's allocations, and how Python's arrays are known to lie in them.
//!
//! NumPy cannot take an array back. So every view holds its [`Block`], and a block returns to the
//! heap only when no rank holds it any more, which the ranks find out at each allocation.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use shmem_heap::{Heap, Op, Rank, Slice, Space, Symmetric};
use xlane_core::DeviceId;

use crate::errors::{Failure, Result};
use crate::memory::{Array, Operand};

struct Block {
    bytes: Symmetric<u8>,
    /// How many allocations came before it, which is the same on every rank.
    number: u64,
    is_freed: AtomicBool,
}

/// Some bytes of a block, which stays allocated while this lives.
pub(super) struct Place {
    block: Arc<Block>,
    range: Range<usize>,
}

/// Whether it is on the device, and its address. Every rank's blocks sort alike by this.
type Key = (bool, u64);

#[derive(Default)]
pub(super) struct Blocks {
    by_address: Mutex<BTreeMap<Key, Arc<Block>>>,
    /// Held through a whole allocation, whose steps must not mix with another thread's.
    allocated: Mutex<u64>,
}

impl Blocks {
    /// Collective, and fails unless every rank has the same `description`.
    pub(super) fn allocate(
        &self,
        heap: &Heap,
        description: &str,
        (len, zeroed, on_device): (usize, bool, bool),
    ) -> xlane_core::Result<Place> {
        let mut allocated = self.allocated.lock();
        heap.world().agree_on(Ok(description.into()))?;
        self.reclaim(heap)?;
        let allocator = if on_device { heap.device() } else { heap.host() };
        let bytes = if zeroed { allocator.calloc(len) } else { allocator.malloc(len) }?;
        let (memory, offset) = heap.memory(&bytes, heap.rank())?;
        let block = Arc::new(Block { bytes, number: *allocated, is_freed: false.into() });
        *allocated += 1;
        self.by_address.lock().insert((on_device, memory.address() + offset), block.clone());
        Ok(Place { block, range: 0..len })
    }

    /// Frees the blocks that no rank holds.
    fn reclaim(&self, heap: &Heap) -> xlane_core::Result<()> {
        let is_unused = |block| u8::from(Arc::strong_count(block) == 1);
        let (keys, here): (Vec<Key>, Vec<u8>) =
            self.by_address.lock().iter().map(|(key, block)| (*key, is_unused(block))).unzip();
        let mut everywhere = vec![0; here.len()];
        heap.world().all_reduce(&here, &mut everywhere, Op::And)?;
        for (key, _) in keys.iter().zip(everywhere).filter(|&(_, unused)| unused == 1) {
            // Only a stray pointer can have found it since, and the ranks then disagree.
            let unused = self.by_address.lock().remove(key).and_then(Arc::into_inner);
            if let Some(block) = unused {
                heap.free(block.bytes)?;
            }
        }
        Ok(())
    }

    /// Where `operand` lies, which must be in an array of this heap that has not been freed.
    pub(super) fn find(&self, operand: &Operand) -> Result<Place> {
        let (span, on_device) = (operand.span(), operand.device() != DeviceId::HOST);
        let blocks = self.by_address.lock();
        let before = blocks.range((on_device, 0)..=(on_device, span.start)).next_back();
        let place = before.and_then(|(&(_, start), block)| {
            let range = (span.start - start) as usize..(span.end - start) as usize;
            (range.end <= block.bytes.len()).then(|| Place { block: block.clone(), range })
        });
        let place = place.ok_or_else(|| {
            Failure::invalid(format_args!(
                "{} is not symmetric: it must be an array of this heap, or a slice of one such \
                 as x[3:4], and not a copy",
                operand.name()
            ))
        })?;
        place.slice().map_err(|failure| failure.context(operand.name()))?;
        Ok(place)
    }

    /// Like [`find`](Self::find), for all of an allocation.
    pub(super) fn find_whole(&self, operand: &Operand) -> Result<Place> {
        let place = self.find(operand)?;
        let (has, all) = (place.range.len(), place.block.bytes.len());
        if has == all {
            return Ok(place);
        }
        let name = operand.name();
        Err(Failure::invalid(format_args!("{name} is only {has} of its allocation's {all} bytes")))
    }
}

impl Place {
    pub(super) fn slice(&self) -> Result<Slice<'_, u8>> {
        if self.block.is_freed.load(Ordering::Relaxed) {
            return Err(Failure::freed());
        }
        Ok(self.block.bytes.slice(self.range.clone())?)
    }

    pub(super) fn allocation(&self) -> u64 {
        self.block.number
    }

    /// Refuses every later operation on its block.
    pub(super) fn free(&self) {
        self.block.is_freed.store(true, Ordering::Relaxed);
    }

    /// The copy of these bytes on `rank`, for Python.
    pub(super) fn array(&self, heap: &Heap, rank: Rank) -> Result<Array> {
        let slice = self.slice()?;
        let accelerator = heap.accelerator().filter(|_| slice.space() == Space::Device);
        let device = accelerator.map_or(DeviceId::HOST, |device| device.id());
        Ok(Array::within(heap.memory(slice, rank)?, slice.len() as u64, device, self.block.clone()))
    }
}

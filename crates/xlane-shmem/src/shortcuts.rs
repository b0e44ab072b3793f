//! The quick way to one word on another PE, which is what most calls want.

use std::ffi::c_int;
use std::ops::Range;

use shmem_heap::{Atomic, Atomics, Heap, Rank, Result, Slice, Word};

use crate::life;
use crate::teams::{Context, TeamHandle};

/// Each stretch of symmetric memory, resolved in advance for every PE on this host.
pub(crate) struct Shortcuts<'a>(Box<[Stretch<'a>]>);

struct Stretch<'a> {
    /// Where the program has it.
    addresses: Range<usize>,
    on_each_pe: Box<[Option<Atomics<'a>>]>,
}

impl<'a> Shortcuts<'a> {
    pub(crate) fn new(heap: &'a Heap, globals: &[Range<usize>]) -> Result<Self> {
        let stretch = |start: usize, all: Slice<'a, u8>| {
            let on_each_pe = (0..heap.ranks()).map(|rank| heap.atomics(all, Rank(rank)).ok());
            let addresses = start..start + all.len();
            Ok(Stretch { addresses, on_each_pe: on_each_pe.collect() })
        };
        let host = heap.whole_host_heap();
        let host = host.map(|all| stretch(heap.view(all, heap.rank())?.as_mut_ptr().addr(), all));
        let adopted = (0..).map_while(|index| heap.adopted(index));
        let globals = globals.iter().zip(adopted).map(|(pages, all)| stretch(pages.start, all));
        host.into_iter().chain(globals).collect::<Result<_>>().map(Self)
    }
}

/// The word at `address` on the PE `target`, in the plain case. Any other, and any mistake, is left
/// to the long way round, which can say what is wrong.
#[inline(always)]
pub(crate) fn word<'a, T: Word>(
    context: Context,
    address: usize,
    target: c_int,
) -> Option<Atomic<'a, T>> {
    let Shortcuts(all) =
        &life::current().filter(|_| context.team() == TeamHandle::WORLD)?.shortcuts;
    let stretch = all.iter().find(|stretch| stretch.addresses.contains(&address))?;
    stretch.on_each_pe.get(target as usize)?.as_ref()?.at(address - stretch.addresses.start)
}

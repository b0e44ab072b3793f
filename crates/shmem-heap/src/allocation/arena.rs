//! The bookkeeping of one heap. It is deterministic, so ranks that make the same calls get the
//! same offsets without exchanging them.

use std::collections::BTreeMap;

use xlane_core::{Error, ErrorKind, Result};

/// Blocks start on a cache line, as accelerators also demand, and never share one.
pub(crate) const GRANULE: u64 = 64;

/// First fit, with neighbours merged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Arena {
    capacity: u64,
    /// Added to every block, for devices whose kernels may touch that much past the end.
    slack: u64,
    /// The end of each free run, by its start.
    free: BTreeMap<u64, u64>,
}

impl Arena {
    pub(crate) fn new(capacity: u64, slack: u64) -> Self {
        Self {
            capacity,
            slack,
            free: (capacity > 0).then_some((0, capacity)).into_iter().collect(),
        }
    }

    pub(crate) fn free_bytes(&self) -> u64 {
        self.free.iter().map(|(start, end)| end - start).sum()
    }

    /// The offset of a new block of `bytes`.
    pub(crate) fn allocate(&mut self, bytes: u64, align: u64) -> Result<u64> {
        let size = self.footprint(bytes);
        let fits = |(&start, &end): (&u64, &u64)| {
            let at = start.checked_next_multiple_of(align)?;
            (size <= end.checked_sub(at)?).then_some(at)
        };
        let at = self.free.iter().find_map(fits).ok_or_else(|| self.exhausted(bytes, align))?;
        self.take(at, size);
        Ok(at)
    }

    pub(crate) fn release(&mut self, at: u64, bytes: u64) {
        let end = at + self.footprint(bytes);
        let end = self.free.remove(&end).unwrap_or(end);
        let before = self.free.range(..at).next_back().filter(|&(_, &its_end)| its_end == at);
        self.free.insert(before.map_or(at, |(&start, _)| start), end);
    }

    /// The offset of the block at `at` once it has `new` bytes instead of `old`: the same, if there
    /// is room. Otherwise the two places do not overlap. A failure changes nothing.
    pub(crate) fn resize(&mut self, at: u64, old: u64, new: u64, align: u64) -> Result<u64> {
        let old_end = at + self.footprint(old);
        if self.footprint(new) <= self.free.get(&old_end).unwrap_or(&old_end) - at {
            self.release(at, old);
            self.take(at, self.footprint(new));
            return Ok(at);
        }
        let moved = self.allocate(new, align)?;
        self.release(at, old);
        Ok(moved)
    }

    /// Cuts `size` bytes at `at` out of the free run that holds them.
    fn take(&mut self, at: u64, size: u64) {
        let (&start, &end) = self.free.range(..=at).next_back().expect("the bytes are free");
        self.free.remove(&start);
        self.free.extend([(start, at), (at + size, end)].into_iter().filter(|run| run.0 < run.1));
    }

    /// Even an empty block takes a granule, so that every block has an offset of its own.
    fn footprint(&self, bytes: u64) -> u64 {
        let padded = bytes.max(1).saturating_add(self.slack);
        padded.checked_next_multiple_of(GRANULE).unwrap_or(u64::MAX)
    }

    fn exhausted(&self, bytes: u64, align: u64) -> Error {
        let (free, capacity) = (self.free_bytes(), self.capacity);
        let largest = self.free.iter().map(|(start, end)| end - start).max().unwrap_or(0);
        let message = format_args!(
            "cannot allocate {bytes} bytes aligned to {align}: {free} of the heap's {capacity} \
             are free, and the largest run has {largest}; start with a larger heap"
        );
        Error::new(ErrorKind::OutOfMemory, message)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;

    const CAPACITY: u64 = 1 << 16;

    #[derive(Clone, Debug)]
    enum Call {
        Allocate(u64, u64),
        Resize(Index, u64),
        Release(Index),
    }

    fn calls() -> impl Strategy<Value = Vec<Call>> {
        let bytes = || prop_oneof![8 => 0..9000u64, 1 => u64::MAX - 200..];
        let call = prop_oneof![
            (bytes(), 6..14u32).prop_map(|(bytes, log)| Call::Allocate(bytes, 1 << log)),
            (any::<Index>(), bytes()).prop_map(|(which, bytes)| Call::Resize(which, bytes)),
            any::<Index>().prop_map(Call::Release),
        ];
        prop::collection::vec(call, 0..120)
    }

    /// Whether a search of every place finds room beside `live`.
    fn has_room(arena: &Arena, live: &[(u64, u64, u64)], bytes: u64, align: u64) -> bool {
        let size = arena.footprint(bytes);
        (0..CAPACITY).step_by(align as usize).filter(|at| size <= CAPACITY - at).any(|at| {
            live.iter().all(|&(it, bytes, _)| at + size <= it || it + arena.footprint(bytes) <= at)
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), ..Default::default() })]

        #[test]
        fn blocks_stay_apart_and_nothing_is_lost(calls in calls(), slack in prop_oneof![Just(0), Just(32)]) {
            let mut arena = Arena::new(CAPACITY, slack);
            let mut live = Vec::new();
            for call in calls {
                let before = arena.clone();
                let refused = match call {
                    Call::Allocate(bytes, align) => match arena.allocate(bytes, align) {
                        Ok(at) => { live.push((at, bytes, align)); None }
                        Err(_) => Some((bytes, align)),
                    },
                    _ if live.is_empty() => None,
                    Call::Resize(which, new) => {
                        let (at, old, align) = which.get_mut(&mut live);
                        match arena.resize(*at, *old, new, *align) {
                            Ok(moved) => {
                                prop_assert!(moved == *at || moved + new <= *at || *at + *old <= moved);
                                prop_assert!(moved == *at || new > *old);
                                (*at, *old) = (moved, new);
                                None
                            }
                            Err(_) => Some((new, *align)),
                        }
                    }
                    Call::Release(which) => {
                        let (at, bytes, _) = live.swap_remove(which.index(live.len()));
                        arena.release(at, bytes);
                        None
                    }
                };
                if let Some((bytes, align)) = refused {
                    prop_assert_eq!(&arena, &before);
                    prop_assert!(!has_room(&arena, &live, bytes, align));
                }
                live.sort();
                let mut end = 0;
                for &(at, bytes, align) in &live {
                    prop_assert!(at >= end && at % align == 0);
                    end = at + bytes.max(1) + slack;
                }
                let used: u64 = live.iter().map(|block| arena.footprint(block.1)).sum();
                prop_assert!(end <= CAPACITY && used + arena.free_bytes() == CAPACITY);
            }
            for (at, bytes, _) in live {
                arena.release(at, bytes);
            }
            prop_assert_eq!(arena, Arena::new(CAPACITY, slack));
        }
    }
}

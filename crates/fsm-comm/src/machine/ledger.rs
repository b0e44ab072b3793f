//! Who holds each block of a cache, so that none is read and written at once.

use crate::error::ensure;
use crate::{CacheId, Fault, Result};

/// A claim on blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hold {
    /// An offer, a push or a copy reads them. Readers share.
    Read,
    /// A request or a copy writes them. Writers share too: each may bring other heads or layers.
    Fill,
    /// They wait for pushes under one key.
    Reserve,
}

impl Hold {
    const ALL: [Self; 3] = [Self::Read, Self::Fill, Self::Reserve];

    fn conflicts_with(self, held: Self) -> bool {
        self != held || self == Self::Reserve
    }

    const fn state(self) -> &'static str {
        match self {
            Self::Read => "offered or being sent",
            Self::Fill => "being filled",
            Self::Reserve => "reserved",
        }
    }
}

/// A count for each kind of [`Hold`], and then the last check that met the block.
type Entry = [u32; Hold::ALL.len() + 1];
const STAMP: usize = Hold::ALL.len();

pub(super) struct Ledger {
    cache: CacheId,
    entries: Vec<Entry>,
    stamp: u32,
}

impl Ledger {
    /// Zeroed arrays come from the system untouched, so this takes no longer for more `blocks`.
    pub(super) fn new(cache: CacheId, blocks: u32) -> Self {
        Self { cache, entries: vec![Entry::default(); blocks as usize], stamp: 0 }
    }

    /// Whether `blocks` could be held.
    pub(super) fn check(&mut self, hold: Hold, blocks: &[u32]) -> Result<()> {
        if hold != Hold::Read {
            self.check_distinct(blocks)?;
        }
        for &block in blocks {
            let entry = &self.entries[block as usize];
            let in_the_way = |&held: &Hold| entry[held as usize] > 0 && hold.conflicts_with(held);
            if let Some(held) = Hold::ALL.into_iter().find(in_the_way) {
                let (cache, state) = (self.cache, held.state());
                return Err(Fault::Busy.error(format_args!("block {block} of {cache} is {state}")));
            }
        }
        Ok(())
    }

    pub(super) fn take(&mut self, hold: Hold, blocks: &[u32]) {
        blocks.iter().for_each(|&block| self.entries[block as usize][hold as usize] += 1);
    }

    pub(super) fn release(&mut self, hold: Hold, blocks: &[u32]) {
        blocks.iter().for_each(|&block| self.entries[block as usize][hold as usize] -= 1);
    }

    fn check_distinct(&mut self, blocks: &[u32]) -> Result<()> {
        if self.stamp == u32::MAX {
            self.entries.iter_mut().for_each(|entry| entry[STAMP] = 0);
            self.stamp = 0;
        }
        self.stamp += 1;
        for &block in blocks {
            let last = std::mem::replace(&mut self.entries[block as usize][STAMP], self.stamp);
            ensure!(last != self.stamp, Duplicate, "destination block {block} is named twice");
        }
        Ok(())
    }

    #[cfg(any(test, fuzzing))]
    pub(super) fn held_blocks(&self) -> usize {
        self.entries.iter().filter(|entry| entry[..STAMP].iter().any(|&count| count > 0)).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_readers_or_only_writers_share_a_block() {
        for (held, wanted) in Hold::ALL.into_iter().flat_map(|held| Hold::ALL.map(|h| (held, h))) {
            let mut ledger = Ledger::new(CacheId(1), 4);
            ledger.take(held, &[2]);
            let shares =
                matches!((held, wanted), (Hold::Read, Hold::Read) | (Hold::Fill, Hold::Fill));
            assert_eq!(ledger.check(wanted, &[1, 2]).is_ok(), shares, "{held:?} then {wanted:?}");
            ledger.release(held, &[2]);
            assert_eq!((ledger.check(wanted, &[1, 2]), ledger.held_blocks()), (Ok(()), 0));
        }
    }

    #[test]
    fn stamps_wrap_round_without_false_duplicates() {
        let mut ledger = Ledger::new(CacheId(1), 4);
        ledger.check(Hold::Fill, &[0]).unwrap();
        ledger.stamp = u32::MAX;
        assert_eq!(ledger.check(Hold::Fill, &[0, 1]), Ok(()));
        assert_eq!(ledger.check(Hold::Fill, &[1, 1]).unwrap_err().fault(), Some(Fault::Duplicate));
    }
}

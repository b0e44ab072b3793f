//! Commands about a region's bytes.

use std::ops::Range;

use hixl_exec::Region;

use super::Server;
use crate::frame::Runs;
use crate::pattern::{BLOCK, blocks};
use crate::{Pattern, Run};

impl Server {
    pub(crate) fn turn_to(&mut self, name: &str) {
        self.subject = name.into();
    }

    pub(crate) fn fill(&self, pattern: Pattern) {
        self.fill_range(pattern, 0..self.kv().len());
    }

    pub(crate) fn fill_range(&self, pattern: Pattern, range: Range<u64>) {
        let kv = self.kv();
        blocks(range).for_each(|(at, len)| kv.write_at(at, pattern.bytes(at, len)).unwrap());
    }

    pub(crate) fn contains(&self, pattern: Pattern) -> bool {
        let mut window = Window::on(self.kv());
        blocks(0..self.kv().len()).any(|(at, len)| pattern.occurs_in(window.bytes(at, len)))
    }

    pub(crate) fn mismatch(&self, pattern: Pattern, Runs(runs): Runs) -> Option<(u64, u8)> {
        let mut window = Window::on(self.kv());
        runs.into_iter().find_map(|Run { from, to, len }| {
            blocks(to..to + len).find_map(|(at, len)| {
                let (found, expected) = (window.bytes(at, len), pattern.bytes(from + at - to, len));
                if found == expected {
                    return None;
                }
                let index = (0..len).find(|&index| found[index] != expected[index])?;
                Some((at + index as u64, found[index]))
            })
        })
    }
}

/// The block of a region that was last read.
struct Window<'a> {
    region: &'a Region,
    start: Option<u64>,
    block: Vec<u8>,
}

impl<'a> Window<'a> {
    fn on(region: &'a Region) -> Self {
        Self { region, start: None, block: vec![0; BLOCK as usize] }
    }

    /// The bytes of one of [`blocks`].
    fn bytes(&mut self, at: u64, len: usize) -> &[u8] {
        let start = at - at % BLOCK;
        if self.start.replace(start) != Some(start) {
            let len = BLOCK.min(self.region.len() - start) as usize;
            self.region.read_at(start, &mut self.block[..len]).unwrap();
        }
        &self.block[(at - start) as usize..][..len]
    }
}

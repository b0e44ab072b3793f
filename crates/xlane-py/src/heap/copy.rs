//! Puts and gets between arrays of any strides.

use std::ops::Range;

use pyo3::prelude::*;
use shmem_heap::{Rank, Source, Target};
use xlane_core::{CopyRange, DeviceId};

use super::Open;
use super::blocks::Place;
use crate::errors::Result;
use crate::memory::Operand;

/// Up to here, a copy is over sooner than the interpreter lock could change hands.
const BRIEF_BYTES: u64 = 16 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Put,
    Get,
}

impl Open {
    /// Copies `src` to `dst`, of which the one that `direction` says is on `rank`.
    pub(super) fn copy(
        &self,
        direction: Direction,
        dst: &Bound<'_, PyAny>,
        src: &Bound<'_, PyAny>,
        rank: Rank,
    ) -> Result<()> {
        let py = dst.py();
        let (dst, src) = (Operand::writable("dst", dst)?, Operand::readable("src", src)?);
        let mut runs = src.runs_to(&dst)?;
        if runs.len() == 0 {
            // An empty tensor has no address to be known by.
            return Ok(self.heap.reach(shmem_heap::Space::Host, rank).map(drop)?);
        }
        let (far, near) = if direction == Direction::Put { (&dst, &src) } else { (&src, &dst) };
        let far_place = self.blocks.find(far)?;
        let near_place =
            (near.device() != DeviceId::HOST).then(|| self.blocks.find(near)).transpose()?;
        let is_brief = [far, near].iter().all(|it| it.device() == DeviceId::HOST)
            && src.count().saturating_mul(src.item_size()) <= BRIEF_BYTES;

        let copy_all = || {
            let there = far_place.slice()?;
            let here = near_place.as_ref().map(Place::slice).transpose()?;
            runs.try_for_each(|CopyRange { src: from, dst: to, len }| {
                Ok(match direction {
                    Direction::Put => {
                        let src: Source<'_, u8> = match here {
                            Some(here) => here.slice(range(from, len))?.into(),
                            None => src.view()?.slice(from, len).into(),
                        };
                        self.heap.put(there.slice(range(to, len))?, src, rank)
                    }
                    Direction::Get => {
                        let dst: Target<'_, u8> = match here {
                            Some(here) => here.slice(range(to, len))?.into(),
                            None => dst.view_mut()?.slice(to, len).into(),
                        };
                        self.heap.get(dst, there.slice(range(from, len))?, rank)
                    }
                }?)
            })
        };
        if is_brief { self.reaching(py, rank, copy_all) } else { py.detach(copy_all) }
    }
}

fn range(start: u64, len: u64) -> Range<usize> {
    start as usize..(start + len) as usize
}

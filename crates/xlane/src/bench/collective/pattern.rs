//! What each rank brings to a collective, and what must come of it.
//!
//! All values and results are whole numbers under 128, which every type holds exactly.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use shmem_heap::{DType, Op, View, ViewMut, bf16, f16};

/// Elements before a pattern repeats: a prime, so that no misplaced block lands on its twin.
const PERIOD: u64 = 1021;
/// At most this many ranks change any one sum or product, which keeps it small.
const CONTRIBUTORS: u64 = 4;

#[derive(Clone, Copy)]
pub(super) struct Data {
    pub(super) dtype: DType,
    /// `None` for a collective that only copies.
    pub(super) op: Option<Op>,
    pub(super) ranks: u32,
    /// The elements from each rank.
    pub(super) count: u64,
    /// Tells this call's data from those of the calls before it.
    pub(super) seed: u64,
}

impl Data {
    pub(super) fn input(self, rank: u32) -> Pattern {
        self.pattern(|index| self.value(rank, index))
    }

    pub(super) fn reduced(self) -> Pattern {
        self.pattern(|index| {
            let values = (0..self.ranks).map(|rank| self.value(rank, index));
            match self.op {
                Some(Op::Product) => values.product(),
                Some(Op::Min) => values.fold(u64::MAX, u64::min),
                Some(Op::Max) => values.fold(0, u64::max),
                Some(Op::Average) => values.sum::<u64>() / u64::from(self.ranks),
                _ => values.sum(),
            }
        })
    }

    fn value(self, rank: u32, index: u64) -> u64 {
        let (rank, ranks) = (u64::from(rank), u64::from(self.ranks));
        let (own, common) = (self.random((index, rank)), self.random(index));
        let contributes = (rank + common % ranks) % ranks < CONTRIBUTORS;
        match self.op {
            Some(Op::Sum) if contributes => 1 + own % 31,
            Some(Op::Sum) => 0,
            Some(Op::Product) if contributes => 1 + own % 3,
            Some(Op::Product) => 1,
            // Neighbours lie equally far to either side of the mean.
            Some(Op::Average) => {
                let (mean, distance) = (32 + common % 64, 1 + self.random((index, rank / 2)) % 31);
                match rank % 2 {
                    1 => mean - distance,
                    _ if rank + 1 < ranks => mean + distance,
                    _ => mean,
                }
            }
            _ => 1 + own % 127,
        }
    }

    fn random(self, key: impl Hash) -> u64 {
        BuildHasherDefault::<DefaultHasher>::default().hash_one((self.seed, key))
    }

    fn pattern(self, value: impl Fn(u64) -> u64) -> Pattern {
        let (size, mut period) = (self.dtype.size() as usize, Vec::new());
        for value in (0..self.count.clamp(1, PERIOD)).map(value) {
            let bits = match self.dtype {
                DType::F16 => f16::from_f32(value as f32).to_bits().into(),
                DType::BF16 => bf16::from_f32(value as f32).to_bits().into(),
                DType::F32 => (value as f32).to_bits().into(),
                DType::F64 => (value as f64).to_bits(),
                _ => value,
            };
            period.extend(&bits.to_le_bytes()[..size]);
        }
        Pattern { period, size }
    }
}

/// An endless run of elements.
pub(super) struct Pattern {
    period: Vec<u8>,
    size: usize,
}

impl Pattern {
    pub(super) fn fill(&self, buffer: ViewMut<'_>) {
        for (at, part) in self.parts(buffer.view().len()) {
            buffer.slice(at, part.len() as u64).copy_from(part.into());
        }
    }

    pub(super) fn count_wrong(&self, buffer: View<'_>) -> u64 {
        let wrong = self.parts(buffer.len()).map(|(at, part)| {
            let found = buffer.slice(at, part.len() as u64).to_vec();
            let pairs = found.chunks(self.size).zip(part.chunks(self.size));
            if found == part { 0 } else { pairs.filter(|(found, due)| found != due).count() as u64 }
        });
        wrong.sum()
    }

    /// The first `len` bytes, a period at a time, each with its offset.
    fn parts(&self, len: u64) -> impl Iterator<Item = (u64, &[u8])> {
        let starts = (0..len).step_by(self.period.len());
        starts.map(move |at| (at, &self.period[..self.period.len().min((len - at) as usize)]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_stale_and_foreign_elements_are_counted() {
        let data = Data { dtype: DType::F32, op: None, ranks: 2, count: 3000, seed: 1 };
        let mut bytes = vec![0; 4 * 3000];
        data.input(0).fill(bytes.as_mut_slice().into());
        let wrong = |pattern: Pattern, bytes: &[u8]| pattern.count_wrong(bytes.into());
        assert_eq!(wrong(data.input(0), &bytes), 0);
        assert!(wrong(data.input(1), &bytes) > 2900);
        assert!(wrong(Data { seed: 2, ..data }.input(0), &bytes) > 2900);
        for at in [0, 1, 4 * 3000 - 1] {
            bytes[at] ^= 1;
        }
        assert_eq!(wrong(data.input(0), &bytes), 2);
    }
}

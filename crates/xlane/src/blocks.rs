//! Scattered blocks, laid out exactly as in the drivers that measure other engines.

use bytesize::KIB;
use hixl_exec::Piece;
use serde::{Deserialize, Serialize};

/// One dense pool for each block size, all with the same number of blocks.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Blocks {
    pub(crate) per_pool: u32,
    sizes: Vec<u64>,
}

impl Blocks {
    pub(crate) fn new(per_pool: u32, sizes: &[u64]) -> Self {
        Self { per_pool, sizes: sizes.to_vec() }
    }

    /// 4,096 tokens of DeepSeek-R1's cache: 61 layers of 32 keys.
    pub(crate) fn r1() -> Self {
        Self::new(61 * 32, &[16 * KIB, 128 * KIB])
    }

    pub(crate) fn count(&self) -> u64 {
        u64::from(self.per_pool) * self.sizes.len() as u64
    }

    pub(crate) fn bytes(&self) -> u64 {
        u64::from(self.per_pool) * self.sizes.iter().sum::<u64>()
    }

    /// Every block, with the pools interleaved, as a reader sees it: the source is remote.
    /// The two sides are shuffled differently, so neighbours do not merge.
    pub(crate) fn pieces(&self) -> Vec<Piece> {
        let mut pieces = vec![Piece { local: 0, remote: 0, len: 0 }; self.count() as usize];
        let mut base = 0;
        for (pool, &len) in self.sizes.iter().enumerate() {
            let seed = 2 * pool as u64;
            let slots =
                permutation(self.per_pool, seed + 1).zip(permutation(self.per_pool, seed + 2));
            let of_pool = pieces.iter_mut().skip(pool).step_by(self.sizes.len());
            for (piece, (source, destination)) in of_pool.zip(slots) {
                *piece =
                    Piece { local: base + destination * len, remote: base + source * len, len };
            }
            base += u64::from(self.per_pool) * len;
        }
        pieces
    }
}

/// Fisher-Yates, driven by a 64-bit linear congruential generator.
pub(crate) fn permutation(count: u32, mut seed: u64) -> impl Iterator<Item = u64> {
    let mut order: Vec<u32> = (0..count).collect();
    for i in (1..order.len()).rev() {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        order.swap(i, (seed >> 33) as usize % (i + 1));
    }
    order.into_iter().map(u64::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn r1_has_the_offsets_that_the_python_driver_computes() {
        let pieces = Blocks::r1().pieces();
        let piece = |index: usize| (pieces[index].remote, pieces[index].local, pieces[index].len);
        assert_eq!((pieces.len(), Blocks::r1().bytes()), (3904, 287_834_112));
        assert_eq!(
            [piece(0), piece(1), piece(3903)],
            [
                (24_838_144, 31_309_824, 16_384),
                (50_200_576, 259_391_488, 131_072),
                (204_341_248, 127_664_128, 131_072)
            ]
        );
    }
}

//! Piece lists. Unless it says otherwise, each fits regions of [`SIZE`] bytes.

use super::*;

/// The size of the regions for [`r1`].
pub(crate) const R1_SIZE: u64 = 61 * 32 * (16 + 128) * KIB;

/// The whole region.
pub(crate) fn whole() -> Vec<Run> {
    vec![Run::over(0..SIZE)]
}

/// Few enough bytes to travel inside a request.
pub(crate) fn small() -> Vec<Run> {
    scattered(5, 700, 1000)
}

/// Many chunks' worth.
pub(crate) fn large() -> Vec<Run> {
    scattered(64, 127 * KIB + 1, 128 * KIB)
}

pub(crate) fn small_and_large() -> [Vec<Run>; 2] {
    [small(), large()]
}

/// `count` pieces of `len` bytes, `stride` apart, that land in reverse order and so never merge.
pub(crate) fn scattered(count: u64, len: u64, stride: u64) -> Vec<Run> {
    (0..count).map(|at| Run { from: at * stride, to: (count - 1 - at) * stride, len }).collect()
}

/// 32 keys of DeepSeek-R1: for each of 61 layers, a block of 16 KiB and one of 128 KiB.
pub(crate) fn r1() -> Vec<Run> {
    let blocks = scattered(61 * 32, 144 * KIB, 144 * KIB).into_iter();
    let split = |Run { from, to, .. }| {
        let first = Run { from, to: to + 128 * KIB, len: 16 * KIB };
        [first, Run { from: from + 16 * KIB, to, len: 128 * KIB }]
    };
    blocks.flat_map(split).collect()
}

/// A terabyte, as the region over and over. It is in flight for as long as a test needs.
pub(crate) fn endless() -> Vec<Run> {
    whole().repeat((1024 * GIB / SIZE) as usize)
}

/// Sends the first quarter of the region, then the middle `laps` times over, then the last quarter.
pub(crate) fn with_detour(laps: usize) -> Vec<Run> {
    let quarter = SIZE / 4;
    let detour = vec![Run::over(quarter..3 * quarter); laps];
    [vec![Run::over(0..quarter)], detour, vec![Run::over(3 * quarter..SIZE)]].concat()
}

/// The parts of a destination of `size` bytes that `runs` do not touch.
pub(crate) fn gaps(runs: &[Run], size: u64) -> Vec<Run> {
    let mut touched: Vec<_> = runs.iter().map(|run| (run.to, run.to + run.len)).collect();
    touched.sort_unstable();
    let mut covered = 0;
    let gap = |(start, end): (u64, u64)| {
        let gap = (covered < start).then(|| Run::over(covered..start));
        covered = covered.max(end);
        gap
    };
    touched.into_iter().chain([(size, size)]).filter_map(gap).collect()
}

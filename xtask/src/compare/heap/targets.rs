//! The figures that the heap is held to. Each ratio is a speed-up: Open MPI's time over xlane's.

use super::{Buffers, Ranks, SIZES};
use crate::compare::targets::Target;

pub(super) const START_SECONDS: Target = Target::Under(2.0);

/// For one-sided operations and the barrier, against the better of MPI and OpenSHMEM.
pub(super) fn over_best(ranks: Ranks) -> Target {
    if ranks == Ranks::Eight { Target::Over(1.0) } else { Target::AtLeast(1.0) }
}

pub(super) fn over_openshmem(bytes: u64, ranks: Ranks) -> Option<Target> {
    (bytes == 8 && ranks == Ranks::Two).then_some(Target::AtLeast(2.0))
}

pub(super) fn collective(buffers: Buffers, bytes: u64, ranks: Ranks) -> Option<Target> {
    let by_size = match (ranks, buffers) {
        (Ranks::Two, Buffers::Symmetric) => [1.0, 2.0, 1.5, 2.0],
        (Ranks::Two, Buffers::Ordinary) => [1.0, 1.5, 1.1, 1.3],
        _ => [1.0; 4],
    };
    SIZES.iter().position(|&size| size == bytes).map(|size| Target::AtLeast(by_size[size]))
}

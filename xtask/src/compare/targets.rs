//! The figures that xlane is held to.

use std::fmt;

use super::matrix::{Op, Path, Workload};

#[derive(Clone, Copy)]
pub(super) enum Target {
    AtLeast(f64),
    Over(f64),
    AtMost(f64),
    Under(f64),
}

/// Pooled `r1`, as a share of [`STREAMING_LIMIT`].
pub(super) const STREAMING_SHARE: Target = Target::AtLeast(0.8);
pub(super) const STREAMING_LIMIT: &str = "streaming-shared-x2";
/// Of one core, on either side.
pub(super) const IDLE_PERCENT: Target = Target::Under(0.5);
/// Of the time that the overtaken bulk transfer takes.
pub(super) const URGENT_PERCENT: Target = Target::AtMost(2.0);
pub(super) const SUBMIT_US: Target = Target::Under(5000.0);
/// For ten times the pieces: linear, with a tenth allowed for noise.
pub(super) const SCALE_TIME_RATIO: Target = Target::AtMost(11.0);

/// From Python against from Rust: a share of the bandwidth, or for `ping` the microseconds added.
pub(super) fn python(workload: Workload) -> Option<Target> {
    match workload {
        Workload::R1 | Workload::Small | Workload::Tiny => Some(Target::AtLeast(0.95)),
        Workload::Ping => Some(Target::Under(2.0)),
        _ => None,
    }
}

/// xlane's figure over the best peer's: bandwidth for the bulk workloads, time for `ping`.
pub(super) fn ratio(path: Path, workload: Workload, op: Op) -> Option<Target> {
    let [r1, small, tiny, big] = match path {
        Path::Pooled => [1.5, 2.0, 3.0, 1.8],
        Path::Caller => [1.1, 1.0, 1.5, 1.0],
        Path::Tcp => [1.8, 5.0, 12.0, 1.0],
    };
    Some(match (workload, path, op) {
        (Workload::R1, ..) => Target::AtLeast(r1),
        (Workload::Small, ..) => Target::AtLeast(small),
        (Workload::Tiny, ..) => Target::AtLeast(tiny),
        (Workload::Big, ..) => Target::AtLeast(big),
        (Workload::Ping, Path::Pooled, Op::Read) => Target::AtMost(0.2),
        (Workload::Ping, Path::Pooled, Op::Write) => Target::AtMost(0.5),
        _ => return None,
    })
}

impl Target {
    pub(super) fn is_met_by(self, value: f64) -> bool {
        match self {
            Self::AtLeast(bound) => value >= bound,
            Self::Over(bound) => value > bound,
            Self::AtMost(bound) => value <= bound,
            Self::Under(bound) => value < bound,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sign, bound) = match self {
            Self::AtLeast(bound) => ('≥', bound),
            Self::Over(bound) => ('>', bound),
            Self::AtMost(bound) => ('≤', bound),
            Self::Under(bound) => ('<', bound),
        };
        write!(f, "{sign} {}", (bound * 100.0).round() / 100.0)
    }
}

//! The symmetric heap and its collectives, beside Open MPI: what runs, and with how many ranks.

mod drivers;
mod report;
mod targets;

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

pub(super) use self::drivers::{Drivers, OPEN_MPI, install_open_mpi};
pub(super) use self::report::sections;
use super::matrix::write_value;

const MIB: u64 = 1 << 20;
/// The bytes that each rank brings to a collective in `pgas_peers.c`.
const SIZES: [u64; 4] = [8, 4096, MIB, 16 * MIB];

/// A number of ranks. Each answers its own question, so not everything runs with each.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Ranks {
    /// Everything
    #[value(name = "2")]
    Two,
    /// Everything, over TCP on loopback
    #[value(name = "2-tcp")]
    TwoOverTcp,
    /// The barrier and the collectives
    #[value(name = "4")]
    Four,
    /// The barrier
    #[value(name = "8")]
    Eight,
    /// The time to start, for xlane alone
    #[value(name = "64")]
    SixtyFour,
}

impl Ranks {
    fn count(self) -> u64 {
        match self {
            Self::Two | Self::TwoOverTcp => 2,
            Self::Four => 4,
            Self::Eight => 8,
            Self::SixtyFour => 64,
        }
    }

    /// What runs in a round. The programs that are divided by each other are close in time.
    pub(super) fn programs(self) -> Vec<Program> {
        let mut programs = vec![Program::BenchShmem];
        if self != Self::SixtyFour {
            programs.extend([Program::OpenShmem, Program::Oshcc, Program::Mpi]);
        }
        if matches!(self, Self::Two | Self::TwoOverTcp | Self::Four) {
            programs.extend(Series::ALL.into_iter().flat_map(Series::programs));
        }
        programs
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Program {
    /// `pgas_peers.c` on Open MPI's MPI.
    Mpi,
    /// `pgas_peers.c` on Open MPI's OpenSHMEM.
    OpenShmem,
    /// `pgas_peers.c` on our OpenSHMEM.
    Oshcc,
    /// `xlane bench shmem`.
    BenchShmem,
    /// `xlane bench allgather` or `allreduce`, with so many bytes from each rank.
    Bench(Series, u64),
}

impl Program {
    pub(super) fn is_xlane(self) -> bool {
        !matches!(self, Self::Mpi | Self::OpenShmem)
    }
}

/// One collective on one kind of buffer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Series(Collective, Buffers);

impl Series {
    const ALL: [Self; 4] = [
        Self(Collective::Allgather, Buffers::Symmetric),
        Self(Collective::Allgather, Buffers::Ordinary),
        Self(Collective::Allreduce, Buffers::Symmetric),
        Self(Collective::Allreduce, Buffers::Ordinary),
    ];

    fn programs(self) -> [Program; 4] {
        SIZES.map(|bytes| Program::Bench(self, bytes))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Collective {
    Allgather,
    Allreduce,
}

impl Collective {
    /// The size as nccl-tests counts it, which for an AllGather is its output's.
    fn size(self, per_rank: u64, ranks: Ranks) -> u64 {
        match self {
            Self::Allgather => per_rank * ranks.count(),
            Self::Allreduce => per_rank,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Buffers {
    Symmetric,
    Ordinary,
}

fn size_name(bytes: u64) -> String {
    match bytes {
        MIB.. => format!("{} MiB", bytes / MIB),
        1024.. => format!("{} KiB", bytes / 1024),
        _ => format!("{bytes} B"),
    }
}

impl fmt::Display for Ranks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_value(self, f)
    }
}

impl fmt::Display for Collective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_value(self, f)
    }
}

impl fmt::Display for Buffers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_value(self, f)
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Mpi => f.write_str("MPI"),
            Self::OpenShmem => f.write_str("OpenSHMEM"),
            Self::Oshcc => f.write_str("xlane in C"),
            Self::BenchShmem => f.write_str("xlane bench shmem"),
            Self::Bench(Series(collective, buffers), bytes) => {
                write!(f, "xlane bench {collective} {buffers} {}", size_name(bytes))
            }
        }
    }
}

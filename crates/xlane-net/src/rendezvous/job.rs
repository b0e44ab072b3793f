use std::env;

use xlane_core::{Error, ErrorKind, Rank, Result, limits, settings};

use super::{UniqueId, launchers};

/// A process's place in a job: which job, which rank, and how many there are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job {
    pub(super) id: UniqueId,
    rank: Rank,
    ranks: u32,
}

impl Job {
    /// Rank `rank` of the `ranks` that hold `id`.
    pub fn new(id: UniqueId, rank: Rank, ranks: u32) -> Result<Self> {
        limits::RANKS.check(ranks.into())?;
        if rank.0 >= ranks {
            let message = format_args!("there is no rank {rank} among {ranks}; count from 0");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        Ok(Self { id, rank, ranks })
    }

    /// The job that `xlane run`, torchrun, Open MPI's `mpirun` or Slurm's `srun` started this
    /// process in, looked for in that order. With no launcher, the process is a job of one.
    pub fn from_env() -> Result<Self> {
        settings::check()?;
        let launched = launchers::detect(&|name| env::var(name).ok())?;
        launched.map_or_else(|| Self::new(UniqueId::generate()?, Rank(0), 1), Ok)
    }

    /// This process's rank.
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The number of ranks.
    pub fn ranks(&self) -> u32 {
        self.ranks
    }

    /// The environment in which [`from_env`](Self::from_env) gives this job.
    #[doc(hidden)]
    pub fn variables(&self) -> [(&'static str, String); 3] {
        [
            (launchers::RANK, self.rank.to_string()),
            (launchers::RANKS, self.ranks.to_string()),
            (launchers::JOB, self.id.to_string()),
        ]
    }
}

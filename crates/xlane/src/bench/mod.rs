//! `xlane bench`: measurements between real processes, each verified byte for byte.

mod collective;
mod job;
mod kv;
mod preempt;
mod shmem;
mod transfer;

use anyhow::{Result, ensure};
use clap::builder::RangedI64ValueParser;
use clap::{Subcommand, value_parser};
use hixl_exec::limits;

pub(crate) use kv::RankProcess;

/// The value of the `peer` key, which tells these rows from other engines'.
const PEER: &str = "xlane";

/// Measure transfers and collectives between processes; every byte is verified
#[derive(Subcommand)]
pub(crate) enum Bench {
    Kv(kv::Kv),
    Transfer(transfer::Transfer),
    Preempt(preempt::Preempt),
    Shmem(shmem::Shmem),
    /// Time AllGather over the symmetric heap, with the flags and columns of nccl-tests
    Allgather(collective::Flags),
    /// Time AllReduce over the symmetric heap, with the flags and columns of nccl-tests
    Allreduce(collective::Flags),
}

impl Bench {
    pub(crate) fn run(self) -> Result<()> {
        let verified = match self {
            Self::Kv(kv) => kv.run()?,
            Self::Transfer(transfer) => transfer.run()?,
            Self::Preempt(preempt) => preempt.run()?,
            Self::Shmem(shmem) => shmem.run()?,
            Self::Allgather(flags) => collective::Kind::AllGather.run(&flags)?,
            Self::Allreduce(flags) => collective::Kind::AllReduce.run(&flags)?,
        };
        ensure!(verified, "the bytes that arrived differ from those sent; please report this bug");
        Ok(())
    }
}

fn positive() -> RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..=u32::MAX.into())
}

fn thread_count() -> RangedI64ValueParser<u16> {
    value_parser!(u16).range(1..=limits::THREADS.max() as i64)
}

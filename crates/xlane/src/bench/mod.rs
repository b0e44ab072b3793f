//! `xlane bench`: measurements between real processes, each verified byte for byte.

mod kv;
mod transfer;

use anyhow::{Result, ensure};
use clap::builder::RangedI64ValueParser;
use clap::{Subcommand, value_parser};
use hixl_exec::limits;

pub(crate) use kv::RankProcess;

/// The value of the `peer` key, which tells these rows from other engines'.
const PEER: &str = "xlane";

/// Measure transfers between processes; every byte is verified
#[derive(Subcommand)]
pub(crate) enum Bench {
    Kv(kv::Kv),
    Transfer(transfer::Transfer),
}

impl Bench {
    pub(crate) fn run(self) -> Result<()> {
        let verified = match self {
            Self::Kv(kv) => kv.run()?,
            Self::Transfer(transfer) => transfer.run()?,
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

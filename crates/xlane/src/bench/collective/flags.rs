//! The flags of nccl-tests, with its names for types and operators.

use std::iter;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum, value_parser};
use serde::Serialize;
use shmem_heap::{DType, Op};

use crate::bench::job::{Loops, Ranks};
use crate::bench::positive;

const LARGEST_BY_DEFAULT: u64 = 32 << 20;

/// The word for every type, or every operator.
const ALL: &str = "all";

const TYPES: [(&str, DType); 12] = [
    ("int8", DType::I8),
    ("uint8", DType::U8),
    ("int16", DType::I16),
    ("uint16", DType::U16),
    ("int32", DType::I32),
    ("uint32", DType::U32),
    ("int64", DType::I64),
    ("uint64", DType::U64),
    ("half", DType::F16),
    ("bfloat16", DType::BF16),
    ("float", DType::F32),
    ("double", DType::F64),
];

const OPERATORS: [(&str, Op); 5] = [
    ("sum", Op::Sum),
    ("prod", Op::Product),
    ("max", Op::Max),
    ("min", Op::Min),
    ("avg", Op::Average),
];

#[derive(Args)]
pub(crate) struct Flags {
    /// The first size, such as 8, 4K or 16M; an AllGather's size is its output's
    #[arg(short = 'b', long, value_name = "SIZE", default_value = "8", value_parser = size)]
    minbytes: u64,
    /// The greatest size [default: 32M, or the first if that is greater]
    #[arg(short = 'e', long, value_name = "SIZE", value_parser = size)]
    maxbytes: Option<u64>,
    /// Each size is this many times the one before
    #[arg(short = 'f', long, value_name = "N", default_value_t = 2)]
    #[arg(value_parser = value_parser!(u32).range(2..))]
    stepfactor: u32,
    /// Calls in a timed run
    #[arg(short = 'n', long, value_name = "N", default_value_t = 20, value_parser = positive())]
    iters: u32,
    /// Calls before the first run
    #[arg(short = 'w', long = "warmup_iters", value_name = "N", default_value_t = 5)]
    warmup_iters: u32,
    /// The elements' type
    #[arg(short = 'd', long, default_value = "float", value_parser = names(TYPES))]
    datatype: String,
    /// How a reduction combines them
    #[arg(short = 'o', long, default_value = "sum", value_parser = names(OPERATORS))]
    op: String,
    /// Timed runs, of which the median is shown
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = positive())]
    runs: u32,
    #[command(flatten)]
    pub(super) ranks: Ranks,
    /// Where the input and the output are
    #[arg(long, value_enum, default_value_t)]
    pub(super) buffers: Buffers,
    /// Print a line of JSON for each figure
    #[arg(long)]
    pub(super) json: bool,
}

#[derive(ValueEnum, Clone, Copy, Default, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Buffers {
    /// In the symmetric heap, where other ranks read them
    #[default]
    Symmetric,
    /// In each rank's private memory
    Ordinary,
}

impl Flags {
    /// In ascending order, and at least one.
    pub(super) fn sizes(&self) -> Result<Vec<u64>> {
        let first = self.minbytes;
        let last = self.maxbytes.unwrap_or(first.max(LARGEST_BY_DEFAULT));
        ensure!(first <= last, "the first size, {first}, is above the greatest, {last}; raise -e");
        let next = |&size: &u64| Some(size.checked_mul(self.stepfactor.into())?.max(1));
        Ok(iter::successors(Some(first), next).take_while(|&size| size <= last).collect())
    }

    pub(super) fn loops(&self) -> Loops {
        Loops { warm_up: self.warmup_iters, calls: self.iters, runs: self.runs }
    }

    pub(super) fn types(&self) -> impl Iterator<Item = (&'static str, DType)> {
        TYPES.into_iter().filter(|(name, _)| [*name, ALL].contains(&&*self.datatype))
    }

    pub(super) fn operators(&self) -> impl Iterator<Item = (&'static str, Op)> {
        OPERATORS.into_iter().filter(|(name, _)| [*name, ALL].contains(&&*self.op))
    }
}

fn names<T, const N: usize>(table: [(&'static str, T); N]) -> clap::builder::PossibleValuesParser {
    table.into_iter().map(|(name, _)| name).chain([ALL]).into()
}

/// `K`, `M` and `G` are powers of 1,024 here, which they are not to `bytesize`.
fn size(text: &str) -> Result<u64> {
    let units = [(['K', 'k'], 1 << 10), (['M', 'm'], 1 << 20), (['G', 'g'], 1 << 30)];
    let with_unit = units.into_iter().find_map(|(unit, n)| Some((text.strip_suffix(unit)?, n)));
    let (number, unit) = with_unit.unwrap_or((text, 1));
    let size = number.parse::<u64>().ok().and_then(|number| number.checked_mul(unit));
    size.context("a size is a whole number of bytes, or of K, M or G")
}

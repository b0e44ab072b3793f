//! `xlane bench allgather` and `allreduce`: the blocking collectives, timed as nccl-tests does.

mod flags;
mod pattern;
mod table;

use anyhow::Result;
use shmem_heap::{Collective, DType, Heap, Op, Source, Symmetric, Target, ViewMut};

use self::flags::Buffers;
pub(super) use self::flags::Flags;
use self::pattern::Data;
use self::table::{Line, Table};
use super::job::Session;
use crate::stats::rounded;
use crate::storage::Storage;

const CACHE_LINE: usize = 64;
/// Beyond the two buffers: what aligning them to huge pages can waste, and the count of errors.
const SPARE_HEAP: u64 = 8 << 20;
/// No element of any pattern is made of this.
const POISON: u8 = 0xff;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    AllGather,
    AllReduce,
}

impl Kind {
    pub(super) fn run(self, flags: &Flags) -> Result<bool> {
        let (part, sizes) = (flags.ranks.part()?, flags.sizes()?);
        let largest = sizes.iter().copied().fold(0, u64::max);
        let per_rank = largest.saturating_add(largest / self.blocks(part.ranks()));
        let in_all = per_rank.saturating_mul(part.ranks().into());
        Storage::default().ensure_room(in_all, 0, "lower -e or --ranks")?;

        part.play(Heap::builder().host_bytes(per_rank.saturating_add(SPARE_HEAP)), |session| {
            let heap = &session.heap;
            let mut input = Memory::new(heap, flags.buffers, per_rank - largest)?;
            let mut output = Memory::new(heap, flags.buffers, largest)?;
            let (input, output) = (input.buffer(heap)?, output.buffer(heap)?);
            Bench { kind: self, flags, session, input, output, checks: 0 }.sweep(&sizes)
        })
    }

    fn name(self) -> &'static str {
        match self {
            Self::AllGather => "allgather",
            Self::AllReduce => "allreduce",
        }
    }

    /// How many times as long as the input the output is.
    fn blocks(self, ranks: u32) -> u64 {
        match self {
            Self::AllGather => ranks.into(),
            Self::AllReduce => 1,
        }
    }

    /// The share of the size that must reach each rank from the others.
    fn bus_factor(self, ranks: u32) -> f64 {
        let from_others = f64::from(ranks - 1) / f64::from(ranks);
        match self {
            Self::AllGather => from_others,
            Self::AllReduce => 2.0 * from_others,
        }
    }
}

enum Memory {
    Symmetric(Symmetric<u8>),
    Ordinary(Vec<u8>),
}

impl Memory {
    fn new(heap: &Heap, buffers: Buffers, len: u64) -> Result<Self> {
        Ok(match buffers {
            Buffers::Symmetric => Self::Symmetric(heap.host().malloc(len as usize)?),
            Buffers::Ordinary => Self::Ordinary(vec![0; len as usize + CACHE_LINE]),
        })
    }

    fn buffer<'a>(&'a mut self, heap: &'a Heap) -> Result<Buffer<'a>> {
        Ok(match self {
            Self::Symmetric(array) => {
                Buffer { target: array.as_slice().into(), view: heap.view(&*array, heap.rank())? }
            }
            Self::Ordinary(bytes) => {
                let aligned = bytes.as_ptr().align_offset(CACHE_LINE);
                let view = ViewMut::from(&mut bytes[aligned..]);
                Buffer { target: view.into(), view }
            }
        })
    }
}

/// The same bytes as a collective takes them, and as this rank fills and checks them.
#[derive(Clone, Copy)]
struct Buffer<'a> {
    target: Target<'a, u8>,
    view: ViewMut<'a>,
}

impl Buffer<'_> {
    fn slice(self, at: u64, len: u64) -> Result<Self> {
        let target = self.target.slice(at as usize..(at + len) as usize)?;
        Ok(Self { target, view: self.view.slice(at, len) })
    }
}

/// One line of the table. Types and operators come with their names.
#[derive(Clone, Copy)]
struct Case {
    size: u64,
    dtype: (&'static str, DType),
    op: Option<(&'static str, Op)>,
}

struct Bench<'a> {
    kind: Kind,
    flags: &'a Flags,
    session: &'a Session,
    input: Buffer<'a>,
    output: Buffer<'a>,
    checks: u64,
}

impl Bench<'_> {
    fn sweep(&mut self, sizes: &[u64]) -> Result<()> {
        let (flags, ranks) = (self.flags, self.session.heap.ranks());
        let begin = || Table::begin(self.kind.name(), ranks, flags);
        let mut table = self.session.is_reporter().then(begin).transpose()?;
        let operators = match self.kind {
            Kind::AllGather => vec![None],
            Kind::AllReduce => flags.operators().map(Some).collect(),
        };
        for dtype in flags.types() {
            for &op in &operators {
                for case in sizes.iter().map(|&size| Case { size, dtype, op }) {
                    let lines = [self.measure(case, false)?, self.measure(case, true)?];
                    table.iter_mut().try_for_each(|table| table.add(&lines))?;
                }
            }
        }
        table.map_or(Ok(()), Table::end)
    }

    fn measure(&mut self, case: Case, in_place: bool) -> Result<Line> {
        let Self { kind, session, .. } = *self;
        let (team, rank, ranks) =
            (session.heap.world(), session.heap.rank().0, session.heap.ranks());
        let ((type_name, dtype), op) = (case.dtype, case.op.map(|(_, op)| op));
        let blocks = kind.blocks(ranks);
        let count = case.size / blocks / dtype.size();
        let (block, bytes) = (count * dtype.size(), count * dtype.size() * blocks);

        let output = self.output.slice(0, bytes)?;
        let input = match in_place {
            true => output.slice(u64::from(rank) % blocks * block, block)?,
            false => self.input.slice(0, block)?,
        };
        let collective = op.map_or(Collective::AllGather, Collective::AllReduce);
        let call = || team.run(collective, dtype, Source::from(input.target), output.target);
        let mut refill = || {
            self.checks += 1;
            let data = Data { dtype, op, ranks, count, seed: self.checks };
            output.view.fill(POISON);
            data.input(rank).fill(input.view);
            data
        };
        refill();
        let us = session.time(self.flags.loops(), call)?;

        // New data, since a reduction in place has fed on its own results.
        let data = refill();
        call()?;
        let wrong_in = |owner: u64| {
            let due = if op.is_some() { data.reduced() } else { data.input(owner as u32) };
            due.count_wrong(output.view.view().slice(owner * block, block))
        };
        let wrong = session.total((0..blocks).map(wrong_in).sum())?;

        let row = session.row(kind.name(), bytes, &us, wrong);
        let (algbw, busbw) = (rounded(row.gbps()), rounded(row.gbps() * kind.bus_factor(ranks)));
        let (redop, buffers) = (case.op.map_or("none", |(name, _)| name), self.flags.buffers);
        Ok(Line { row, count, type_name, redop, buffers, in_place, algbw, busbw, wrong })
    }
}

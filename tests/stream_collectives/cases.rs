//! One call, checked byte for byte against the heap's blocking collective, which its own tests hold
//! to a plain loop.

use crate::support::*;

/// Bytes after each buffer that must not change.
const GUARD: u64 = 64;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Case {
    pub(crate) collective: Collective,
    pub(crate) dtype: DType,
    /// The elements in a block.
    pub(crate) count: u64,
    pub(crate) is_in_place: bool,
    /// How far the buffers are from being aligned.
    pub(crate) skew: u64,
}

pub(crate) fn copying(team: &Team) -> [Collective; 4] {
    let broadcast = Collective::Broadcast { root: Rank(team.ranks() - 1) };
    [Collective::AllGather, Collective::AllGatherUneven, broadcast, Collective::AllToAll]
}

pub(crate) fn reducing(team: &Team, op: Op) -> [Collective; 3] {
    let reduce = Collective::Reduce { op, root: Rank(team.ranks() / 2) };
    [Collective::AllReduce(op), reduce, Collective::ReduceScatter(op)]
}

impl Case {
    pub(crate) fn new(collective: Collective, dtype: DType, count: u64) -> Self {
        Self { collective, dtype, count, is_in_place: false, skew: 0 }
    }

    /// Has `run` make the call on buffers in `arena`, which it fills afresh.
    #[track_caller]
    pub(crate) fn check(self, team: &Team, arena: &Arena, run: impl FnOnce(Call) -> Result<()>) {
        let counts = Vec::from_iter((0..team.ranks()).map(|it| self.count * u64::from(it % 3)));
        let [(src_at, src_len), (dst_at, dst_len)] = self.layout(team, &counts);
        let before = self.noise(team, (src_at + src_len).max(dst_at + dst_len) + GUARD);
        let mut expected = before.clone();
        let src = &before[src_at as usize..][..src_len as usize];
        let dst = &mut expected[dst_at as usize..][..dst_len as usize];
        team.run(self.collective, self.dtype, src, dst).unwrap();

        arena.write(&before);
        let call = self.call(&arena.at(src_at, src_len), &arena.at(dst_at, dst_len), &counts);
        assert_eq!(run(call), Ok(()), "{self:?}");
        let after = arena.read(before.len() as u64);
        let wrong = after.iter().zip(&expected).position(|(found, expected)| found != expected);
        assert_eq!(wrong, None, "{self:?}, on member {} of {}", team.rank(), team.ranks());
    }

    /// The offset and the length of the source, and of the destination.
    fn layout(self, team: &Team, counts: &[u64]) -> [(u64, u64); 2] {
        let (me, size) = (team.rank().index(), self.dtype.size());
        let (block, all) = (self.count * size, self.count * size * u64::from(team.ranks()));
        let bytes = |counts: &[u64]| counts.iter().sum::<u64>() * size;
        let [src, dst] = match self.collective {
            Collective::AllGather => [(me as u64 * block, block), (0, all)],
            Collective::AllGatherUneven => {
                [(bytes(&counts[..me]), counts[me] * size), (0, bytes(counts) + size)]
            }
            Collective::AllToAll => [(0, all); 2],
            Collective::ReduceScatter(_) => [(0, all), (me as u64 * block, block)],
            _ => [(0, block); 2],
        };
        let apart = (all.max(2 * block) + GUARD).next_multiple_of(GUARD);
        let [src_at, dst_at] = if self.is_in_place { [src.0, dst.0] } else { [0, apart] };
        [(self.skew + src_at, src.1), (self.skew + dst_at, dst.1)]
    }

    /// Random bytes that are new for each call. As floats they are near 1, so that no result is a
    /// NaN, whose bits differ between processors.
    fn noise(self, team: &Team, len: u64) -> Vec<u8> {
        thread_local!(static CALLS: std::cell::Cell<u64> = const { std::cell::Cell::new(0) });
        let seed = CALLS.replace(CALLS.get() + 1) << 8 | u64::from(team.rank().0);
        let mut bytes = vec![0; len as usize];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        if matches!(self.dtype, DType::F16 | DType::BF16 | DType::F32 | DType::F64) {
            for element in bytes[self.skew as usize..].chunks_exact_mut(self.dtype.size() as usize)
            {
                element[element.len() - 1] = element[element.len() - 1] & 0x80 | 0x3f;
            }
        }
        bytes
    }

    fn call(self, src: &Buffer, dst: &Buffer, counts: &[u64]) -> Call {
        let dtype = self.dtype;
        match self.collective {
            Collective::AllGather => Call::all_gather(dtype, src, dst),
            Collective::AllGatherUneven => Call::all_gather_uneven(dtype, src, dst, counts),
            Collective::Broadcast { root } => Call::broadcast(dtype, src, dst, root),
            Collective::AllToAll => Call::all_to_all(dtype, src, dst),
            Collective::AllReduce(op) => Call::all_reduce(dtype, src, dst, op),
            Collective::Reduce { op, root } => Call::reduce(dtype, src, dst, op, root),
            Collective::ReduceScatter(op) => Call::reduce_scatter(dtype, src, dst, op),
            other => panic!("{other:?} has no test"),
        }
    }
}

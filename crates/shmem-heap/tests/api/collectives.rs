use std::time::Duration;
use std::{hint, thread};

use shmem_heap::{Collective, DType, Heap, Op, Rank, Symmetric, Target, ViewMut};

use crate::reference::{FLOATS, INTEGERS, expected, is_same, random};
use crate::support::{on_ranks, turns};

const GUARD: u8 = 0xa5;
const ARITHMETIC: [Op; 5] = [Op::Sum, Op::Product, Op::Min, Op::Max, Op::Average];

fn copying(root: Rank) -> [Collective; 4] {
    use Collective::*;
    [AllGather, AllGatherUneven, Broadcast { root }, AllToAll]
}

fn reducing(op: Op, root: Rank) -> [Collective; 3] {
    [Collective::AllReduce(op), Collective::Reduce { op, root }, Collective::ReduceScatter(op)]
}

/// Where a member's buffers are.
#[derive(Clone, Copy, Debug)]
struct Buffers {
    is_symmetric: bool,
    overlap: Overlap,
    /// How far both are off every alignment.
    skew: usize,
}

#[derive(Clone, Copy, Debug)]
enum Overlap {
    Apart,
    /// The shorter is this member's own block of the longer.
    InPlace,
    SameStart,
    /// By all but a few bytes.
    Askew,
}

impl Buffers {
    const KINDS: u64 = 8;

    fn number(number: u64) -> Self {
        let overlap = [Overlap::Apart, Overlap::InPlace, Overlap::SameStart, Overlap::Askew];
        let (is_symmetric, skew) = (number.is_multiple_of(2), (number / Self::KINDS % 4) as usize);
        Self { is_symmetric, overlap: overlap[(number / 2 % 4) as usize], skew }
    }
}

struct Rig<'a> {
    heap: &'a Heap,
    symmetric: Symmetric<u8>,
    calls: u64,
}

impl<'a> Rig<'a> {
    fn new(heap: &'a Heap, bytes: usize) -> Self {
        Self { heap, symmetric: heap.host().malloc(bytes).unwrap(), calls: 0 }
    }

    /// Runs `collective` with `count` elements in a block, and checks every byte around the buffers.
    fn check(&mut self, collective: Collective, dtype: DType, count: usize, buffers: Buffers) {
        self.calls += 1;
        let (me, ranks) = (self.heap.rank().index(), self.heap.ranks() as usize);
        let source = |member: usize| {
            let count = match collective {
                Collective::AllToAll | Collective::ReduceScatter(_) => count * ranks,
                Collective::AllGatherUneven => count * (member % 3) / 2,
                _ => count,
            };
            random(dtype, count, self.calls * 100 + member as u64)
        };
        let sources = Vec::from_iter((0..ranks).map(source));
        let (src, expected) = (&sources[me], expected(collective, dtype, &sources, me));
        let before_mine = sources[..me].iter().map(Vec::len).sum();
        let (src_at, dst_at) = match buffers.overlap {
            Overlap::Apart => (0, src.len() + 8),
            Overlap::InPlace if src.len() < expected.len() => (before_mine, 0),
            Overlap::InPlace if src.len() > expected.len() => (0, me * expected.len()),
            Overlap::InPlace | Overlap::SameStart => (0, 0),
            Overlap::Askew => (3, 8),
        };
        let [src_at, dst_at] = [src_at, dst_at].map(|at| at + 64 + buffers.skew);
        let (from, to) = (src_at..src_at + src.len(), dst_at..dst_at + expected.len());

        let mut image = vec![GUARD; from.end.max(to.end) + 8];
        image[from.clone()].copy_from_slice(src);
        let mut ordinary = image.clone();
        let memory = match buffers.is_symmetric {
            true => self
                .heap
                .view(self.symmetric.slice(..image.len()).unwrap(), self.heap.rank())
                .unwrap(),
            false => ViewMut::from(&mut ordinary[..]),
        };
        memory.copy_from(image[..].into());
        let [src, dst] =
            [&from, &to].map(|range| Target::from(memory).slice(range.clone()).unwrap());
        let case = format!("{collective:?} of {count} x {dtype:?} on {me} of {ranks}, {buffers:?}");
        self.heap.world().run(collective, dtype, src, dst).expect(&case);

        let after = memory.view().to_vec();
        assert!(is_same(dtype, &after[to.clone()], &expected), "wrong result: {case}");
        assert!(
            after[..to.start] == image[..to.start] && after[to.end..] == image[to.end..],
            "stray write: {case}"
        );
    }
}

#[test]
fn every_collective_dtype_and_operator_matches_the_reference() {
    for ranks in [1, 2, 3, 4, 8] {
        on_ranks(ranks, |heap, rank| {
            let (mut rig, root) = (Rig::new(heap, 1 << 20), Rank(ranks / 2));
            let mut rng = fastrand::Rng::with_seed(rank.into());
            for dtype in [&INTEGERS[..], &FLOATS, &[DType::F8E4M3, DType::F8E5M2]].concat() {
                // Between hosts, only the size of an element makes a difference.
                if turns(heap, 1) == 0 && ![DType::U8, DType::BF16, DType::F64].contains(&dtype) {
                    continue;
                }
                let ops = match dtype {
                    _ if INTEGERS.contains(&dtype) => {
                        [&ARITHMETIC[..], &[Op::And, Op::Or, Op::Xor]].concat()
                    }
                    _ if FLOATS.contains(&dtype) => ARITHMETIC.to_vec(),
                    _ => Vec::new(),
                };
                let reductions = ops.into_iter().flat_map(|op| reducing(op, root));
                for collective in reductions.chain(copying(root)) {
                    for count in [0, 1, 3, 131] {
                        rig.check(collective, dtype, count, Buffers::number(rng.u64(..)));
                    }
                }
            }
        });
    }
}

#[test]
fn every_path_matches_the_reference_whatever_the_buffers() {
    for ranks in [1, 2, 3, 4, 8] {
        on_ranks(ranks, |heap, rank| {
            let (mut rig, root) = (Rig::new(heap, 8 << 20), Rank(ranks - 1));
            for collective in [&copying(root)[..], &reducing(Op::Sum, root)].concat() {
                let is_cut =
                    matches!(collective, Collective::AllToAll | Collective::ReduceScatter(_));
                // The longer takes three rounds of staging, of which the last is short. Between
                // hosts it is just too long for a message.
                let long = u32::max(turns(heap, 70_001), 9001) as usize
                    / if is_cut { ranks as usize } else { 1 };
                for kind in 0..=Buffers::KINDS {
                    // The last kind is a mixture.
                    let buffers = Buffers::number(if kind < Buffers::KINDS {
                        kind * 9
                    } else {
                        u64::from(rank) * 3
                    });
                    rig.check(collective, DType::U64, 257, buffers);
                    if ranks <= 3 || kind % 3 == 2 {
                        rig.check(collective, DType::U64, long, buffers);
                    }
                }
            }
        });
    }
}

#[test]
fn results_that_outgrow_the_cache_are_right() {
    on_ranks(2, |heap, _| {
        let mut rig = Rig::new(heap, 16 << 20);
        for collective in [&copying(Rank(1))[..], &[Collective::AllReduce(Op::Xor)]].concat() {
            let count = if collective == Collective::AllToAll { 300_001 } else { 600_001 };
            rig.check(collective, DType::U64, count, Buffers::number(8));
            rig.check(collective, DType::U64, count, Buffers::number(9));
        }
    });
}

#[test]
fn floats_come_out_with_the_same_bits_on_every_rank_and_run_whatever_the_hosts() {
    let run = || {
        on_ranks(4, |heap, rank| {
            let mut sum = vec![0; 80_000];
            let src = random(DType::F32, 20_000, rank.into());
            heap.world().run(Collective::AllReduce(Op::Sum), DType::F32, &src, &mut sum).unwrap();
            sum
        })
    };
    let sums = [run(), run()].concat().concat();
    assert!(sums.iter().all(|sum| *sum == sums[0]));
}

#[test]
fn a_custom_reduction_goes_in_the_order_of_ranks() {
    on_ranks(4, |heap, rank| {
        // Three bytes do not divide a staging buffer.
        let mut elements = vec![[rank as u8, 0, 0]; 400_001];
        let all = Target::from(&mut elements);
        heap.world().all_reduce_with(all, all, |[a, b, _], [next, ..]| [next, a, b]).unwrap();
        assert!(elements.iter().all(|&element| element == [3, 2, 1]));
    });
}

#[test]
fn an_uneven_gather_gives_the_counts_and_leaves_the_rest() {
    on_ranks(3, |heap, rank| {
        let mut all = [-1; 5];
        let counts = heap.world().all_gather_uneven(&vec![rank as i16; rank as usize], &mut all);
        assert_eq!((counts, all), (Ok(vec![0, 1, 2]), [1, 2, 2, -1, -1]));
    });
}

#[test]
fn a_hundred_thousand_calls_show_no_stale_byte() {
    on_ranks(3, |heap, rank| {
        let symmetric = heap.host().malloc::<u32>(300).unwrap();
        let (mut shared, mut own) =
            (fastrand::Rng::with_seed(7), fastrand::Rng::with_seed(rank.into()));
        let (mut src, mut dst) = ([0; 300], [0; 900]);
        for call in 0..turns(heap, 100_000) {
            let (count, is_gather) = ([2, 40, 300][shared.usize(..3)], shared.bool());
            src[..count].fill(call * 4 + rank);
            let src = match own.bool() {
                true => Target::from(&mut src[..count]),
                false => {
                    let slice = symmetric.slice(..count).unwrap();
                    heap.put(slice, &src[..count], heap.rank()).unwrap();
                    slice.into()
                }
            };
            match own.u32(..2000) {
                0 => thread::sleep(Duration::from_micros(own.u64(..1500))),
                1..200 => (0..own.u32(..100)).for_each(|_| hint::spin_loop()),
                _ => {}
            }
            if is_gather {
                heap.world().all_gather(src, &mut dst[..3 * count]).unwrap();
                let mut blocks = dst[..3 * count].chunks(count).zip(call * 4..);
                assert!(
                    blocks.all(|(block, due)| block.iter().all(|&it| it == due)),
                    "call {call}"
                );
            } else {
                heap.world().all_reduce(src, &mut dst[..count], Op::Sum).unwrap();
                assert!(dst[..count].iter().all(|&it| it == call * 12 + 3), "call {call}");
            }
        }
    });
}

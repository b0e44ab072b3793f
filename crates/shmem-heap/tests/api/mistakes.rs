//! Wrong arguments: each is named, changes nothing, and leaves the ranks in step.

use shmem_heap::ErrorKind::{InvalidArgument, Mismatch, OutOfBounds, Stale, Unsupported};
use shmem_heap::{Collective, DType, Op, Rank, Signal, Strides};

use crate::support::{assert_error, on_ranks};

#[test]
fn one_sided_operations_check_before_they_write() {
    let foreign = on_ranks(1, |heap, _| heap.host().calloc::<u64>(4).unwrap()).remove(0).remove(0);
    on_ranks(2, |heap, _| {
        let (array, peer) = (heap.host().calloc::<u64>(4).unwrap(), Rank(1));
        assert_error(array.slice(2..5), OutOfBounds, "elements 2..5 are not among the 4");
        assert_error(array.at(usize::MAX), OutOfBounds, "not among the 4");
        assert_error(array.as_slice().cast::<[u8; 5]>(), InvalidArgument, "32 bytes are not whole");
        assert_error(heap.put(&array, &[1; 3], peer), InvalidArgument, "source has 3 elements");
        assert_error(heap.put(&array, &[1; 4], Rank(2)), InvalidArgument, "no rank 2 among 2");
        assert_error(heap.put(&foreign, &[1; 4], peer), Stale, "another heap");
        assert_error(heap.atomic(&array, peer), InvalidArgument, "one element, not 4");
        let askew =
            array.as_slice().cast::<u8>().unwrap().slice(1..5).unwrap().cast::<u32>().unwrap();
        assert_error(heap.atomic(askew, peer), InvalidArgument, "aligned");
        assert_error(
            heap.put_signal(&array, &[1; 4], &array, Signal::Set(1), peer),
            InvalidArgument,
            "one",
        );
        for (strides, kind) in [
            (Strides { dst: 2, src: 1, count: 3 }, OutOfBounds),
            (Strides { dst: 1, src: usize::MAX, count: 3 }, OutOfBounds),
            (Strides { dst: 0, src: 1, count: 2 }, InvalidArgument),
        ] {
            assert_error(heap.put_strided(&array, &[1; 4], strides, peer), kind, "");
        }
        assert_error(
            heap.waiting().on(&[Rank(9)]).until_some(|| Some(())),
            InvalidArgument,
            "rank 9",
        );
        heap.barrier().unwrap();
        assert_eq!(heap.to_vec(&array, peer).unwrap(), [0; 4]);
    });
}

#[test]
fn members_that_disagree_on_a_collective_all_hear_how() {
    on_ranks(3, |heap, rank| {
        let (world, is_odd, mut dst) = (heap.world(), rank == 1, [9u8; 24]);
        let usual = (Collective::AllReduce(Op::Sum), DType::F32, 8);
        let root = Rank(2);
        for (odd, text) in [
            ((Collective::AllReduce(Op::Max), DType::F32, 8), "all_reduce of 2 x F32 by Max"),
            ((Collective::AllReduce(Op::Sum), DType::I32, 8), "all_reduce of 2 x I32 by Sum"),
            ((Collective::AllReduce(Op::Sum), DType::F32, 0), "all_reduce of 0 x F32 by Sum"),
            ((Collective::Broadcast { root }, DType::F32, 8), "broadcast of 2 x F32 with root 2"),
        ] {
            let (collective, dtype, len) = if is_odd { odd } else { usual };
            let refused = world.run(collective, dtype, &[1; 8][..len], &mut dst[..len]);
            let text = format!("(ranks 0, 2: all_reduce of 2 x F32 by Sum; rank 1: {text})");
            assert_error(refused, Mismatch, &text);
        }
        assert_eq!(dst, [9; 24]);
    });
}

#[test]
fn a_long_gather_that_is_refused_has_written_nothing() {
    on_ranks(2, |heap, rank| {
        let len = (1 << 20) + rank as usize;
        let mut dst = vec![9u8; 2 * len];
        assert_error(heap.world().all_gather(&vec![1; len], &mut dst), Mismatch, "all_gather of");
        assert!(dst.iter().all(|&byte| byte == 9));
    });
}

#[test]
fn one_members_bad_argument_is_everyones_error() {
    on_ranks(3, |heap, rank| {
        let (world, mut dst) = (heap.world(), [0u32; 6]);
        let short = if rank == 2 { 5 } else { 6 };
        let text = "rank 2: the destination has 5 elements, and needs 6";
        assert_error(world.all_gather(&[1; 2], &mut dst[..short]), InvalidArgument, text);
        assert_error(world.all_gather_uneven(&[1; 2], &mut dst[..short]), InvalidArgument, text);
        assert_error(world.broadcast(&[1; 6], &mut dst, Rank(3)), InvalidArgument, "no rank 3");
        assert_error(world.all_to_all(&[1; 4], &mut dst[..4]), InvalidArgument, "do not make 3");
        assert_error(world.reduce_scatter(&[1; 4], &mut dst, Op::Sum), InvalidArgument, "needs 18");
        assert_eq!(dst, [0; 6]);
    });
}

#[test]
fn what_cannot_be_reduced_is_refused() {
    on_ranks(2, |heap, _| {
        let (world, sum) = (heap.world(), Collective::AllReduce(Op::Sum));
        assert_error(world.run(sum, DType::F8E4M3, &[1], &mut [0]), Unsupported, "F8E4M3 cannot");
        assert_error(world.run(sum, DType::U16, &[1], &mut [0]), InvalidArgument, "not whole");
        assert_error(world.all_reduce(&[1f32], &mut [0.0], Op::Xor), Unsupported, "F32 cannot");
        assert_error(
            world.all_reduce(&[[1u8; 2]], &mut [[0; 2]], Op::Sum),
            Unsupported,
            "not numbers",
        );
    });
}

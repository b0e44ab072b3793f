use shmem_heap::{ErrorKind, Rank};

use crate::support::{assert_error, next, on_hosts, on_ranks, previous, with_builders};

#[test]
fn calloc_zeroes_what_was_used_before() {
    on_ranks(3, |heap, _| {
        let dirty = heap.host().malloc::<u8>(5000).unwrap();
        heap.put(&dirty, &[7; 5000], next(heap)).unwrap();
        heap.free(dirty).unwrap();
        let clean = heap.host().calloc::<u8>(5000).unwrap();
        assert_eq!(heap.to_vec(&clean, next(heap)).unwrap(), [0; 5000]);
    });
}

#[test]
fn alignment_holds_on_every_rank_and_through_realloc() {
    on_hosts(1, 2, |heap, _| {
        let _first = heap.host().malloc::<u8>(1).unwrap();
        let mut array = heap.host().align::<u8>(8 << 20, 3).unwrap();
        let _wall = heap.host().align::<u8>(64, 9 << 20).unwrap();
        for len in [3, 4096] {
            heap.realloc(&mut array, len).unwrap();
            for rank in [Rank(0), Rank(1)] {
                assert_eq!(heap.view(&array, rank).unwrap().as_mut_ptr().addr() % (8 << 20), 0);
            }
        }
        for bad in [0, 48, 64 << 20] {
            let refused = heap.host().align::<u8>(bad, 1);
            assert_error(refused, ErrorKind::InvalidArgument, &format!("an alignment of {bad} "));
        }
    });
}

#[test]
fn realloc_keeps_what_other_ranks_put_whether_or_not_it_moves() {
    on_ranks(3, |heap, rank| {
        let mut array = heap.host().malloc::<u32>(100).unwrap();
        let _wall = heap.host().malloc::<u8>(1).unwrap();
        heap.put(&array, &[rank; 100], next(heap)).unwrap();
        for len in [110, 100_000, 200_000, 100] {
            heap.realloc(&mut array, len).unwrap();
            assert_eq!(array.len(), len);
            let kept = heap.to_vec(array.slice(..100).unwrap(), heap.rank()).unwrap();
            assert_eq!(kept, [previous(heap); 100]);
        }
        assert_error(heap.realloc(&mut array, 1 << 30), ErrorKind::OutOfMemory, "4294967296 bytes");
        assert_eq!(heap.to_vec(&array, heap.rank()).unwrap(), [previous(heap); 100]);
    });
}

#[test]
fn exhaustion_says_what_was_asked_and_what_is_free() {
    on_ranks(2, |heap, _| {
        let most = heap.host().malloc::<u8>((32 << 20) - 128).unwrap();
        let message =
            "cannot allocate 129 bytes aligned to 64: 128 of the heap's 33554432 are free";
        assert_error(heap.host().malloc::<u8>(129), ErrorKind::OutOfMemory, message);
        assert_error(heap.host().malloc::<u64>(usize::MAX), ErrorKind::OutOfMemory, "are free");
        heap.free(most).unwrap();
        assert_eq!(heap.host().available(), 32 << 20);
    });
}

#[test]
fn ranks_that_disagree_all_hear_who_asked_for_what() {
    on_ranks(4, |heap, rank| {
        let sizes = "(ranks 0, 1, 3: malloc of 64 bytes aligned to 64; rank 2: malloc of 128 bytes";
        let refused = heap.host().malloc::<u8>(if rank == 2 { 128 } else { 64 });
        assert_error(refused, ErrorKind::Mismatch, sizes);

        let out_of_order =
            if rank == 0 { heap.barrier() } else { heap.host().calloc::<u8>(1).map(drop) };
        assert_error(out_of_order, ErrorKind::Mismatch, "rank 0: barrier; ranks 1-3: calloc of 1 ");

        let mut arrays = vec![heap.host().malloc::<u8>(8).unwrap(), heap.host().malloc(8).unwrap()];
        let wrong = usize::from(rank == 3);
        let refused = heap.free(arrays.remove(wrong)).unwrap_err();
        assert!(refused.error.to_string().contains("rank 3: free of the 8 bytes at offset 64"));
        arrays.insert(wrong, refused.value);
        arrays.into_iter().for_each(|array| heap.free(array).unwrap());
        assert_eq!(heap.host().available(), 32 << 20);
    });
}

#[test]
fn a_heap_that_is_not_there_is_named() {
    with_builders(2, |_, builder| {
        let heap = builder.host_bytes(0).build().unwrap();
        assert_error(heap.host().malloc::<u8>(1), ErrorKind::OutOfMemory, "0 of the heap's 0");
        assert_error(heap.device().malloc::<u8>(1), ErrorKind::Unsupported, "no device heap");
        heap.finalize().unwrap();
    });
}

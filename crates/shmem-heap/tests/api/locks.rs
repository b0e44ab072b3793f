use std::thread;

use shmem_heap::{Compare, ErrorKind, Heap, Rank, Symmetric};

use crate::support::{SHORT, assert_error, on_ranks, turns, with_builders};

/// Waits until `rank` has joined the queue, which it shows in its own copy of the word.
fn until_queued(heap: &Heap, lock: &Symmetric<u64>, rank: u32) {
    let copy = heap.atomic(lock, Rank(rank)).unwrap();
    heap.waiting().on(&[]).until_some(|| (copy.load() != Ok(0)).then_some(())).unwrap();
}

#[test]
fn a_lock_excludes_ranks_and_their_threads() {
    on_ranks(3, |heap, _| {
        let (lock, count) = (heap.host().calloc(1).unwrap(), heap.host().calloc::<u32>(1).unwrap());
        let add = || {
            for _ in 0..turns(heap, 500) {
                heap.lock(&lock).unwrap();
                let seen = heap.to_vec(&count, Rank(2)).unwrap()[0];
                thread::yield_now();
                heap.put(&count, &[seen + 1], Rank(2)).unwrap();
                heap.unlock(&lock).unwrap();
            }
        };
        thread::scope(|scope| drop([scope.spawn(add), scope.spawn(add)]));
        heap.barrier().unwrap();
        assert_eq!(heap.to_vec(&count, Rank(2)).unwrap(), [turns(heap, 3000)]);
    });
}

#[test]
fn ranks_get_a_lock_in_the_order_that_they_asked() {
    let places = on_ranks(4, |heap, rank| {
        let (lock, served) =
            (heap.host().calloc(1).unwrap(), heap.host().calloc::<u32>(1).unwrap());
        if rank == 0 {
            heap.lock(&lock).unwrap();
        }
        heap.barrier().unwrap();
        if rank != 3 {
            until_queued(heap, &lock, rank + 1);
        }
        if rank == 0 {
            heap.unlock(&lock).unwrap();
        }
        heap.lock(&lock).unwrap();
        let place = heap.atomic(&served, Rank(0)).unwrap().fetch_add(1).unwrap();
        heap.unlock(&lock).unwrap();
        place
    });
    assert_eq!(places, [[3, 2, 1, 0]; 2]);
}

#[test]
fn a_waiter_that_gives_up_holds_nobody_back() {
    on_ranks(3, |heap, rank| {
        let lock = heap.host().calloc(1).unwrap();
        assert!(rank != 2 || heap.try_lock(&lock).unwrap());
        heap.barrier().unwrap();
        if rank == 1 {
            let late = heap.waiting().timeout(SHORT).lock(&lock);
            assert_error(late, ErrorKind::Timeout, "a lock that rank 2 holds");
            assert_error(heap.unlock(&lock), ErrorKind::PermissionDenied, "rank 1 does not hold");
            assert_eq!((heap.try_lock(&lock), heap.recover_lock(&lock)), (Ok(false), Ok(false)));
        }
        heap.barrier().unwrap();
        if rank != 2 {
            heap.lock(&lock).unwrap();
        }
        heap.unlock(&lock).unwrap();
    });
}

#[test]
fn one_survivor_recovers_a_lock_whose_holder_left() {
    let recovered = with_builders(3, |rank, builder| {
        let heap = builder.build().unwrap();
        let (lock, told) = (heap.host().calloc(1).unwrap(), heap.host().calloc::<u32>(1).unwrap());
        if rank == 0 {
            heap.lock(&lock).unwrap();
            (1..3).for_each(|rank| heap.atomic(&told, Rank(rank)).unwrap().store(1).unwrap());
            return false;
        }
        heap.wait_until(&told, Compare::Eq(1)).unwrap();
        assert_error(
            heap.lock(&lock),
            ErrorKind::Disconnected,
            "rank 0 holds the lock: rank 0 left",
        );
        let survivors = heap.team_of(&heap.survivors()).unwrap();
        let recovered = heap.recover_lock(&lock).unwrap();
        if !recovered {
            heap.lock(&lock).unwrap();
        }
        heap.unlock(&lock).and_then(|()| survivors.barrier()).unwrap();
        recovered
    });
    assert_eq!(recovered.iter().filter(|&&it| it).count(), 1);
}

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use shmem_heap::{Compare, ErrorKind, Rank, Signal, Strides};
use xlane_core::{Command, Device, Priority};
use xlane_device::host::Host;

use crate::support::{SHORT, assert_error, next, on_hosts, on_ranks, previous, turns};

#[test]
fn puts_and_gets_move_exactly_their_bytes() {
    on_ranks(3, |heap, rank| {
        let array = heap.host().malloc::<u8>(5 << 20).unwrap();
        for (at, len) in
            [0, 1, 2, 4, 8, 9, 4097, (4 << 20) + 3].into_iter().flat_map(|n| [(8, n), (3, n)])
        {
            let pattern =
                |rank: u32| Vec::from_iter((0..len).map(|i| (i % 251) as u8 + rank as u8 + 1));
            let around = array.slice(..at + len + 8).unwrap();
            heap.view(around, heap.rank()).unwrap().fill(0);
            heap.barrier().unwrap();
            heap.put(array.slice(at..at + len).unwrap(), &pattern(rank), next(heap)).unwrap();
            heap.barrier().unwrap();
            let expected = [vec![0; at], pattern(rank), vec![0; 8]].concat();
            assert!(heap.to_vec(around, next(heap)).unwrap() == expected, "{len} at {at}");
            heap.barrier().unwrap();
        }
    });
}

#[test]
fn strided_copies_leave_the_gaps_alone() {
    on_ranks(2, |heap, _| {
        let array = heap.host().calloc::<i16>(7).unwrap();
        let strides = Strides { dst: 3, src: 2, count: 3 };
        heap.put_strided(&array, &[1, -1, 2, -1, 3], strides, next(heap)).unwrap();
        assert_eq!(heap.to_vec(&array, next(heap)).unwrap(), [1, 0, 0, 2, 0, 0, 3]);
        let mut got = [9; 4];
        heap.get_strided(&mut got, &array, Strides { dst: 2, src: 6, count: 2 }, next(heap))
            .unwrap();
        assert_eq!(got, [1, 9, 3, 9]);
    });
}

#[test]
fn a_signal_is_never_seen_before_its_data() {
    on_ranks(2, |heap, rank| {
        let (data, word) = (heap.host().calloc(600).unwrap(), heap.host().calloc(1).unwrap());
        for turn in 1..=u64::from(turns(heap, 4000)) {
            if turn % 2 == u64::from(rank) {
                heap.put_signal(&data, &[turn; 600], &word, Signal::Set(turn), next(heap)).unwrap();
            } else {
                assert_eq!(heap.wait_until(&word, Compare::Ge(turn)), Ok(turn));
                assert_eq!(heap.to_vec(&data, heap.rank()).unwrap(), [turn; 600]);
            }
        }
    });
}

#[test]
fn atomics_lose_no_update() {
    let runs = on_ranks(4, |heap, rank| {
        let (words, turns) = (heap.host().calloc::<u32>(3).unwrap(), turns(heap, 1000));
        let [counter, swapped, bits] =
            [0, 1, 2].map(|at| heap.atomic(words.at(at).unwrap(), Rank(1)).unwrap());
        let mut drawn = Vec::new();
        // The near ranks go on for as long as the far ones, which are much slower.
        for _ in 0..turns {
            drawn.extend((0..5).map(|_| counter.fetch_add(1).unwrap()));
            while {
                let seen = swapped.load().unwrap();
                swapped.compare_swap(seen, seen + 1) != Ok(seen)
            } {}
            heap.barrier().unwrap();
        }
        bits.fetch_or(0b111 << (rank * 4)).unwrap();
        bits.fetch_and(!(1 << (rank * 4))).unwrap();
        bits.fetch_xor(0b1010 << (rank * 4)).unwrap();
        heap.barrier().unwrap();
        assert_eq!(heap.to_vec(&words, Rank(1)).unwrap(), [20 * turns, 4 * turns, 0xcccc]);
        drawn
    });
    for mut drawn in runs.into_iter().map(|ranks| ranks.concat()) {
        drawn.sort_unstable();
        assert!(drawn.iter().copied().eq(0..drawn.len() as u32));
    }
}

#[test]
fn comparisons_are_signed_where_the_element_is() {
    on_ranks(1, |heap, _| {
        use Compare::*;
        let word = heap.host().calloc::<i8>(1).unwrap();
        assert_eq!(heap.atomic(&word, Rank(0)).unwrap().swap(-1), Ok(0));
        let results =
            |n| [Eq(n), Ne(n), Gt(n), Ge(n), Lt(n), Le(n)].map(|it| heap.test(&word, it).unwrap());
        assert_eq!(results(-1), [true, false, false, true, false, true]);
        assert_eq!(results(0), [false, true, false, false, true, true]);
    });
}

#[test]
fn a_sleeper_notices_a_plain_store() {
    on_hosts(1, 2, |heap, rank| {
        let word = heap.host().calloc::<u8>(1).unwrap();
        if rank == 0 {
            thread::sleep(SHORT);
            heap.view(&word, Rank(1)).unwrap().fill(5);
        } else {
            assert_eq!(heap.wait_until(&word, Compare::Ne(0)), Ok(5));
        }
    });
}

#[test]
fn a_wait_ends_at_its_deadline_and_says_what_it_saw() {
    on_ranks(1, |heap, _| {
        let word = heap.host().calloc::<u64>(1).unwrap();
        let late = heap.waiting().timeout(SHORT).until(&word, Compare::Gt(3));
        assert_error(late, ErrorKind::Timeout, "waited 50ms for 0 to become Gt(3)");
    });
}

#[test]
fn work_on_a_stream_runs_in_its_order() {
    on_ranks(3, |heap, rank| {
        let [src, dst, back] = [(); 3].map(|()| heap.host().calloc::<u32>(999).unwrap());
        let word = heap.host().calloc(1).unwrap();
        let stream = Host::new().create_stream(Priority::Bulk).unwrap();
        let (open, gate) = mpsc::channel();
        heap.submit(&stream, Command::host_function(move || gate.recv().unwrap())).unwrap();
        heap.put_on(&stream, &dst, &src, next(heap)).unwrap();
        heap.get_on(&stream, &back, &dst, next(heap)).unwrap();
        heap.signal_on(&stream, &word, Signal::Add(2), next(heap)).unwrap();

        heap.put(&src, &[rank + 1; 999], heap.rank()).unwrap();
        open.send(()).unwrap();
        heap.wait_until(&word, Compare::Eq(2)).unwrap();
        assert_eq!(heap.to_vec(&dst, heap.rank()).unwrap(), [previous(heap) + 1; 999]);
        heap.barrier().unwrap();
        assert_eq!(heap.to_vec(&back, heap.rank()).unwrap(), [rank + 1; 999]);
    });
}

#[test]
fn freeing_waits_for_a_stream_that_still_writes() {
    on_ranks(2, |heap, _| {
        let [src, dst] = [(); 2].map(|()| heap.host().calloc::<u8>(64).unwrap());
        heap.put(&src, &[1; 64], heap.rank()).unwrap();
        let stream: Arc<_> = Host::new().create_stream(Priority::Bulk).unwrap();
        let delay = Command::host_function(|| thread::sleep(Duration::from_millis(30)));
        heap.submit(&stream, delay).unwrap();
        let put = heap.put_on(&stream, &dst, &src, next(heap)).unwrap();
        heap.free(dst).unwrap();
        assert_eq!(stream.completed(), put);
    });
}

#[test]
fn non_blocking_copies_have_arrived_after_quiet() {
    on_ranks(2, |heap, rank| {
        for len in [1, 9, 100_000] {
            let [src, dst, back] = [(); 3].map(|()| heap.host().calloc::<u32>(len).unwrap());
            heap.put(&src, &vec![rank + 1; len], heap.rank()).unwrap();
            heap.put_nbi(&dst, &src, next(heap)).and_then(|()| heap.quiet()).unwrap();
            heap.get_nbi(&back, &dst, next(heap)).and_then(|()| heap.quiet()).unwrap();
            assert!(heap.to_vec(&back, heap.rank()).unwrap() == vec![rank + 1; len]);

            let mut ordinary = vec![7; len];
            heap.put_nbi(&dst, &ordinary, next(heap)).unwrap();
            ordinary.fill(8);
            heap.barrier().unwrap();
            assert!(heap.to_vec(&dst, heap.rank()).unwrap() == vec![7; len]);
        }
    });
}

//! Those of the promises that bear on the heap, beyond what a death shows.

use std::time::{Duration, Instant};
use std::{fs, thread};

use shmem_heap::{ErrorKind, Op};
use xlane_tests::stand_in::isolated;

use crate::ranks::{PATIENCE, Ranks, assert_error};

#[test]
fn every_wait_has_a_deadline() {
    isolated(|| {
        let ranks = Ranks::start(2, |me| {
            let heap = me.builder().build().unwrap();
            me.pause();
            let hasty = heap.world().with_timeout(Duration::from_millis(100));
            me.fail_in(|| hasty.barrier().and_then(|()| hasty.barrier()));
            me.pause();
        });
        ranks.await_ready();
        ranks.rank(1).freeze();
        ranks.resume();
        for (rank, kind, text) in [
            (0, ErrorKind::Timeout, "for rank 1 to reach barrier"),
            (1, ErrorKind::Disconnected, "rank 0 gave up"),
        ] {
            ranks.rank(rank).receive::<()>();
            assert_error(ranks.rank(rank).receive(), kind, text);
            ranks.rank(1).resume();
        }
        ranks.await_ready();
        ranks.resume();
        ranks.join();
    });
}

#[test]
fn nothing_is_left_behind_by_many_lives() {
    isolated(|| {
        Ranks::start(3, |me| {
            for life in 0..10 {
                let heap = me.builder().build().unwrap();
                let (_array, _teams) = (heap.host().calloc::<u8>(1), heap.world().split_2d(2));
                let maps = fs::read_to_string("/proc/self/maps").unwrap();
                assert!(maps.contains("memfd:xlane") && !maps.contains("/dev/shm"), "{maps}");
                if life % 2 == 0 {
                    heap.finalize().unwrap();
                }
            }
        })
        .join();
    });
}

#[test]
fn a_waiting_rank_sleeps() {
    isolated(|| {
        let ranks = Ranks::start(2, |me| {
            let heap = me.builder().build().unwrap();
            if me.rank == 0 {
                me.pause()
            } else {
                me.ready()
            }
            heap.finalize().unwrap();
        });
        // Turns on a core, which do not depend on how fast or busy the machine is.
        let turns = || -> u64 {
            let threads = fs::read_dir(format!("/proc/{}/task", ranks.rank(1).pid())).unwrap();
            let status =
                threads.map(|it| fs::read_to_string(it.unwrap().path().join("status")).unwrap());
            let status = String::from_iter(status);
            let counts =
                status.lines().filter_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
            counts.map(|count| count.trim().parse::<u64>().unwrap()).sum()
        };
        ranks.await_ready();
        let (start, before) = (Instant::now(), turns());
        while turns() < before + 30 {
            assert!(start.elapsed() < PATIENCE, "it never sleeps");
            thread::sleep(Duration::from_millis(20));
        }
        // All but the first ten naps last 16 ms.
        assert!(start.elapsed() > Duration::from_millis(200), "it wakes too often");
        ranks.rank(0).send(&());
        ranks.join();
    });
}

#[test]
fn sixty_four_ranks_start_with_few_descriptors() {
    use rustix::process::{Resource, Rlimit, setrlimit};

    isolated(|| {
        Ranks::start(64, |me| {
            let current = Some(128);
            setrlimit(Resource::Nofile, Rlimit { current, maximum: current }).unwrap();
            let heap = me.builder().build().unwrap();
            let mut sum = [0; 10_000];
            heap.world().all_reduce(&[me.rank; 10_000], &mut sum, Op::Sum).unwrap();
            assert_eq!(sum, [2016; 10_000]);
            heap.finalize().unwrap();
        })
        .join();
    });
}

//! A rank is killed. The others are told its name within a second, and keep nothing.

use shmem_heap::{Compare, ErrorKind, Heap, HeapBuilder, Op, Rank, Result, Symmetric};
use xlane_tests::stand_in::isolated;

use crate::ranks::{Ranks, assert_error};

/// Takes the steps of the start, and calls `between` after each but the last.
fn start(builder: HeapBuilder, mut between: impl FnMut()) -> Result<Heap> {
    let bound = builder.bind().inspect(|_| between())?;
    let reserved = bound.reserve().inspect(|_| between())?;
    let allocated = reserved.allocate().inspect(|_| between())?;
    let mapped = allocated.map().inspect(|_| between())?;
    mapped.probe().inspect(|_| between())?.publish()
}

#[test]
fn during_each_step_of_the_start() {
    for (victim, fatal) in [0, 2].into_iter().flat_map(|victim| (1..=5).map(move |it| (victim, it)))
    {
        isolated(|| {
            let mut ranks = Ranks::start(3, |me| {
                let mut step = 0;
                let between = || {
                    step += 1;
                    if me.rank == victim && step == fatal {
                        me.pause();
                    }
                };
                match me.rank == victim {
                    true => drop(start(me.builder(), between)),
                    false => me.fail_in(|| start(me.builder(), between)),
                }
            });
            ranks.kill_and_expect(victim, &format!("rank {victim} has died"));
            ranks.join();
        });
    }
}

#[test]
fn during_every_kind_of_wait() {
    type Call = fn(&Heap, Symmetric<u64>) -> Result<()>;
    let calls: [Call; 8] = [
        |heap, _| heap.barrier(),
        |heap, _| heap.host().malloc::<u8>(1 << 20).map(drop),
        |heap, mut array| heap.realloc(&mut array, 9),
        |heap, array| Ok(heap.free(array)?),
        |heap, array| heap.world().all_reduce(&array, &array, Op::Sum),
        |heap, _| heap.world().split_2d(2).map(drop),
        |heap, _| heap.team_of(heap.world().members()).map(drop),
        |heap, array| heap.wait_until(array.at(0)?, Compare::Ne(0)).map(drop),
    ];
    for (victim, call) in (0..4).cycle().zip(calls) {
        isolated(|| {
            let mut ranks = Ranks::start(4, |me| {
                let heap = me.builder().build().unwrap();
                let array = heap.host().calloc(100_000).unwrap();
                if me.rank == victim {
                    me.pause();
                }
                me.fail_in(|| call(&heap, array));
                assert_error(heap.finalize().err(), ErrorKind::Disconnected, "died");
            });
            ranks.kill_and_expect(victim, &format!("rank {victim} died"));
            ranks.join();
        });
    }
}

#[test]
fn in_the_middle_of_collectives_none_of_which_gives_a_wrong_byte() {
    isolated(|| {
        let mut ranks = Ranks::start(3, |me| {
            let heap = me.builder().build().unwrap();
            let (symmetric, mut all) = (heap.host().malloc(100_000).unwrap(), vec![0; 300_000]);
            me.fail_in(|| {
                (0u32..).try_for_each(|call| {
                    let own = vec![call * 3 + me.rank; 100_000];
                    heap.put(&symmetric, &own, heap.rank())?;
                    match call % 2 {
                        0 => heap.world().all_gather(&own, &mut all)?,
                        _ => heap.world().all_gather(&symmetric, &mut all)?,
                    }
                    let mut blocks = all.chunks(100_000).zip(call * 3..);
                    assert!(blocks.all(|(block, due)| block.iter().all(|&it| it == due)));
                    Ok(())
                })
            });
        });
        ranks.kill_and_expect(1, "rank 1 died");
        ranks.join();
    });
}

#[test]
fn holding_a_lock_which_a_survivor_then_recovers() {
    for victim in [0, 2] {
        isolated(|| {
            let mut ranks = Ranks::start(4, |me| {
                let heap = me.builder().build().unwrap();
                let (lock, count) =
                    (heap.host().calloc(1).unwrap(), heap.host().calloc(1).unwrap());
                assert!(me.rank != victim || heap.try_lock(&lock).unwrap());
                heap.barrier().unwrap();
                if me.rank == victim {
                    me.pause();
                }
                me.fail_in(|| heap.lock(&lock));

                let survivors = heap.team_of(&heap.survivors()).unwrap();
                if !heap.recover_lock(&lock).unwrap() {
                    heap.lock(&lock).unwrap();
                }
                let seen: u32 = heap.to_vec(&count, Rank(1)).unwrap()[0];
                heap.put(&count, &[seen + 1], Rank(1)).and_then(|()| heap.unlock(&lock)).unwrap();
                survivors.barrier().unwrap();
                assert_eq!(heap.to_vec(&count, Rank(1)).unwrap(), [3]);
            });
            ranks.kill_and_expect(
                victim,
                &format!("rank {victim} holds the lock: rank {victim} died"),
            );
            ranks.join();
        });
    }
}

#[test]
fn first_in_the_queue_for_a_lock_which_passes_it_by() {
    isolated(|| {
        let mut ranks = Ranks::start(2, |me| {
            let heap = me.builder().build().unwrap();
            let lock = heap.host().calloc(1).unwrap();
            assert!(me.rank != 0 || heap.try_lock(&lock).unwrap());
            heap.barrier().unwrap();
            if me.rank == 1 {
                return me.fail_in(|| heap.lock(&lock));
            }
            let theirs = heap.atomic(&lock, Rank(1)).unwrap();
            heap.wait(|| (theirs.load() != Ok(0)).then_some(())).unwrap();
            me.fail_in(|| heap.barrier());
            heap.unlock(&lock).and_then(|()| heap.lock(&lock)).unwrap();
        });
        ranks.kill_and_expect(1, "rank 1 died");
        ranks.join();
    });
}

#[test]
fn one_after_another_with_rank_0_first() {
    isolated(|| {
        let mut ranks = Ranks::start(4, |me| {
            let heap = me.builder().build().unwrap();
            for victim in 0..3 {
                let team = heap.team_of(&Vec::from_iter((victim..4).map(Rank))).unwrap();
                let mut sum = [0];
                team.all_reduce(&[me.rank], &mut sum, Op::Sum).unwrap();
                assert_eq!(sum, [(victim..4).sum()]);
                if me.rank == victim {
                    me.pause();
                }
                me.fail_in(|| team.barrier());
            }
            assert_eq!(heap.survivors(), [Rank(3)]);
        });
        for (victim, text) in (0..).zip(["rank 0 died", "ranks 0, 1 died", "ranks 0-2 died"]) {
            ranks.kill_and_expect(victim, text);
        }
        ranks.join();
    });
}

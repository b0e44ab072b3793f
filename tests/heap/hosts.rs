//! Ranks on two hosts, and a network between them that fails.

use std::time::{Duration, Instant};

use shmem_heap::{Compare, ErrorKind, Heap, Op, Rank, Result, Signal};
use xlane_tests::hosts::Network;
use xlane_tests::stand_in::isolated;

use crate::ranks::{Ranks, assert_error};

/// The host of each rank.
const PLACES: [usize; 4] = [0, 1, 0, 1];

fn on_two_hosts(body: impl Fn(&Network)) {
    isolated(|| Network::of(2).filter(Network::can_fail).iter().for_each(&body));
}

/// Cuts host 1 off from the ranks' first pause until their second, and waits for them to end.
fn partition_between_pauses(network: &Network, ranks: Ranks) {
    ranks.await_ready();
    let partition = network.partition(1);
    ranks.resume();
    ranks.await_ready();
    partition.heal();
    ranks.resume();
    ranks.join();
}

/// A little of everything, in messages and in transfers, each with a check of what it gave.
fn work(heap: &Heap, round: u32) -> Result<()> {
    let (me, next) = (heap.rank().0, Rank((heap.rank().0 + 1) % 4));
    for len in [3, 50_000] {
        let (array, words) = (heap.host().malloc::<u32>(len)?, heap.host().calloc::<u64>(2)?);
        let of = |rank: u32| Vec::from_iter((0..len as u32).map(|it| it * 7 + rank + round));
        heap.put_signal(&array, &of(me), words.at(0)?, Signal::Set(1), next)?;
        heap.wait_until(words.at(0)?, Compare::Eq(1))?;
        heap.atomic(words.at(1)?, Rank(0))?.fetch_add(1 << me)?;

        let (mut all, mut sum) = (vec![0; 4 * len], vec![0; len]);
        heap.world().all_gather(&array, &mut all)?;
        assert!(all == [3, 0, 1, 2].map(of).concat());
        heap.world().all_reduce(&of(me), &mut sum, Op::Sum)?;
        assert!(sum.iter().zip(of(0)).all(|(&sum, first)| sum == 4 * first + 6));
        assert!(heap.to_vec(&array, next)? == of(me));
        assert_eq!(heap.atomic(words.at(1)?, Rank(0))?.load()?, 0b1111);
        heap.free(array)?;
        heap.free(words)?;
    }
    Ok(())
}

#[test]
fn ranks_share_memory_on_each_host_and_lose_nothing_to_a_lossy_network() {
    on_two_hosts(|network| {
        let ranks = Ranks::start_on(network, &PLACES, |me| {
            let heap = me.builder().build().unwrap();
            assert_eq!(heap.neighbours(), [Rank(me.rank % 2), Rank(me.rank % 2 + 2)]);
            me.pause();
            (0..3).for_each(|round| work(&heap, round).unwrap());
            heap.finalize().unwrap();
        });
        ranks.await_ready();
        let loss = network.lose(1, 1);
        ranks.resume();
        ranks.join();
        loss.heal();
    });
}

#[test]
fn a_death_is_known_on_both_hosts_within_a_second() {
    for victim in [0, 3] {
        on_two_hosts(|network| {
            let mut ranks = Ranks::start_on(network, &PLACES, |me| {
                let heap = me.builder().build().unwrap();
                let src = vec![me.rank; 99_999];
                let mut all = vec![0; 4 * src.len()];
                me.fail_in::<()>(|| {
                    loop {
                        heap.world().all_gather(&src, &mut all)?;
                        assert!(
                            all.chunks(src.len())
                                .zip(0..)
                                .all(|(of, rank)| of.iter().all(|&it| it == rank))
                        );
                    }
                });
                heap.waiting().on(&[]).until_some(|| heap.check_ranks().err()).unwrap();
                let survivors = heap.team_of(&heap.survivors()).unwrap();
                survivors.all_reduce(&src, &mut all[..src.len()], Op::Sum).unwrap();
                assert!(all[..src.len()].iter().all(|&sum| sum == 6 - victim));
            });
            ranks.kill_and_expect(victim, "rank");
            ranks.join();
        });
    }
}

#[test]
fn a_short_partition_only_delays_the_ranks() {
    on_two_hosts(|network| {
        let ranks = Ranks::start_on(network, &PLACES, |me| {
            let heap = me.builder().build().unwrap();
            me.pause();
            work(&heap, 0).and_then(|()| heap.finalize()).unwrap();
        });
        ranks.await_ready();
        let partition = network.partition(1);
        ranks.resume();
        while partition.strikes() < 4 {}
        partition.heal();
        ranks.join();
    });
}

#[test]
fn a_long_partition_leaves_each_host_to_carry_on_alone() {
    const SILENCE: Duration = Duration::from_secs(2);
    on_two_hosts(|network| {
        let ranks = Ranks::start_on(network, &PLACES, |me| {
            let heap = me.builder().network(|it| it.peer_timeout(SILENCE)).build().unwrap();
            let word = heap.host().calloc::<u64>(1).unwrap();
            let across = Rank(me.rank ^ 1);
            me.pause();
            let since = Instant::now();
            heap.put_nbi(&word, &[1], across).unwrap();
            assert_error(heap.quiet().err(), ErrorKind::Disconnected, "has been silent for 2s");
            assert_error(heap.barrier().err(), ErrorKind::Disconnected, "died");
            assert!(since.elapsed() < 5 * SILENCE);

            let mut sum = [0];
            let neighbours = heap.team_of(heap.neighbours()).unwrap();
            neighbours.all_reduce(&[me.rank], &mut sum, Op::Sum).unwrap();
            assert_eq!(sum, [me.rank % 2 * 2 + 2]);
            drop(heap);

            me.pause();
            let again = me.builder().build().unwrap();
            work(&again, 1).and_then(|()| again.finalize()).unwrap();
        });
        partition_between_pauses(network, ranks);
    });
}

#[test]
fn a_rank_that_gives_up_over_a_loss_tells_a_neighbour_that_has_yet_to_notice_it() {
    only_rank_2_loses_rank_1(&[0, 1, 0], |heap| {
        assert_error(heap.barrier().err(), ErrorKind::Disconnected, "rank 1 died");
        Some(heap)
    });
}

#[test]
fn a_rank_that_leaves_over_a_loss_tells_a_host_that_has_yet_to_notice_it() {
    only_rank_2_loses_rank_1(&[0, 1, 2], |heap| {
        let never = heap.waiting().until_some(|| None::<()>);
        assert_error(never.err(), ErrorKind::Disconnected, "rank 1 died");
        None
    });
}

/// Rank 0 is too patient to notice by itself. Rank 2 keeps the heap that `react` gives back.
fn only_rank_2_loses_rank_1(places: &[usize], react: fn(Heap) -> Option<Heap>) {
    isolated(|| {
        let Some(network) = Network::of(3).filter(Network::can_fail) else { return };
        let ranks = Ranks::start_on(&network, places, |me| {
            let silence = Duration::from_secs(if me.rank == 2 { 2 } else { 600 });
            let heap = me.builder().network(move |it| it.peer_timeout(silence)).build().unwrap();
            me.pause();
            if me.rank == 0 {
                let cause = ", after rank 1 was lost";
                assert_error(heap.barrier().err(), ErrorKind::Disconnected, cause);
            }
            let _kept = if me.rank == 2 { react(heap) } else { Some(heap) };
            me.pause();
        });
        partition_between_pauses(&network, ranks);
    });
}

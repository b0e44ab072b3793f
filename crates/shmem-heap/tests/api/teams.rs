use std::thread;

use shmem_heap::{ErrorKind, Op, Rank, Team};

use crate::support::{SHORT, assert_error, on_ranks};

/// The members' ranks in the heap, as they themselves tell them.
fn roll_call(team: &Team, rank: u32) -> Vec<u32> {
    let mut ranks = vec![0; team.ranks() as usize];
    team.all_gather(&[rank], &mut ranks).unwrap();
    assert!(team.members().iter().map(|rank| rank.0).eq(ranks.iter().copied()));
    assert_eq!(ranks[team.rank().index()], rank);
    ranks
}

#[test]
fn strided_splits_nest_and_may_run_backwards() {
    on_ranks(7, |heap, rank| {
        let even = heap.world().split_strided(Rank(0), 2, 4).unwrap();
        assert_eq!(even.is_some(), rank % 2 == 0);
        let Some(even) = even else { return };
        assert_eq!(roll_call(&even, rank), [0, 2, 4, 6]);
        if let Some(back) = even.split_strided(Rank(3), -2, 2).unwrap() {
            assert_eq!(roll_call(&back, rank), [6, 2]);
            assert_eq!(back.translate(Rank(1), heap.world()), Some(Rank(2)));
            assert_eq!(even.translate(Rank(2), &back), None);
        }
    });
}

#[test]
fn a_grid_gives_rows_and_columns_even_when_ragged() {
    on_ranks(5, |heap, rank| {
        let (row, column) = heap.world().split_2d(3).unwrap();
        assert_eq!(roll_call(&row, rank), if rank < 3 { &[0, 1, 2][..] } else { &[3, 4] });
        assert_eq!(roll_call(&column, rank), [&[0, 3][..], &[1, 4], &[2]][rank as usize % 3]);
        let (row, column) = heap.world().split_2d(9).unwrap();
        assert_eq!((row.ranks(), roll_call(&column, rank)), (5, vec![rank]));
    });
}

#[test]
fn a_bad_split_is_refused_on_every_rank() {
    on_ranks(3, |heap, rank| {
        let (world, invalid) = (heap.world(), ErrorKind::InvalidArgument);
        assert_error(world.split_strided(Rank(1), 2, 2), invalid, "members 1 to 3 are not all");
        assert_error(world.split_strided(Rank(0), 0, 2), invalid, "no team");
        assert_error(world.split_2d(0), invalid, "0 columns");
        let odd_one = world.split_strided(Rank(0), 1, 2 + rank / 2);
        assert_error(odd_one, ErrorKind::Mismatch, "rank 2: split_strided of 3 from 0, 1 apart");
        assert_error(heap.team_of(&[Rank(rank), Rank(rank)]), invalid, "listed twice");
        assert_error(heap.team_of(&[]), invalid, "not in the team");
    });
}

#[test]
fn seats_run_out_with_an_error_and_come_back() {
    on_ranks(2, |heap, rank| {
        let alone = || heap.team_of(&[Rank(1)]).unwrap();
        let hoard = Vec::from_iter((0..255 * rank).map(|_| alone()));
        let limit = "rank 1 is at the limit of 256 teams";
        assert_error(heap.world().split_2d(2), ErrorKind::LimitExceeded, limit);
        assert_error(heap.team_of(&[Rank(0), Rank(1)]), ErrorKind::LimitExceeded, limit);
        drop(hoard);
        for round in 0..600 {
            let team = heap.team_of(&[Rank(1), Rank(0)]).unwrap();
            let mut sum = [0];
            team.all_reduce(&[round + rank], &mut sum, Op::Sum).unwrap();
            assert_eq!(sum, [2 * round + 1]);
        }
    });
}

#[test]
fn teams_work_at_the_same_time() {
    on_ranks(3, |heap, rank| {
        let teams = [1u32, 2]
            .map(|scale| (scale, heap.world().split_strided(Rank(0), 1, 3).unwrap().unwrap()));
        thread::scope(|scope| {
            for (scale, team) in teams {
                scope.spawn(move || {
                    for round in 0..500 {
                        let mut sum = [0; 40];
                        team.all_reduce(&[scale * (round + rank); 40], &mut sum, Op::Sum).unwrap();
                        assert_eq!(sum, [scale * (3 * round + 3); 40]);
                    }
                });
            }
        });
    });
}

#[test]
fn a_timeout_names_the_late_and_ends_only_that_team() {
    on_ranks(3, |heap, rank| {
        let team = heap.world().split_strided(Rank(0), 1, 3).unwrap().unwrap();
        if rank == 0 {
            let late = team.with_timeout(SHORT).barrier();
            assert_error(late, ErrorKind::Timeout, "for ranks 1, 2 to reach barrier");
            assert_error(team.barrier(), ErrorKind::Timeout, "an earlier call");
        }
        heap.barrier().unwrap();
        if rank != 0 {
            team.barrier().unwrap();
            assert_error(team.barrier(), ErrorKind::Disconnected, "rank 0 gave up waiting");
        }
        heap.barrier().unwrap();
    });
}

#[test]
fn a_source_that_was_reused_after_a_timeout_is_never_delivered() {
    on_ranks(2, |heap, rank| {
        let team = heap.world().split_strided(Rank(0), 1, 2).unwrap().unwrap();
        let (src, mut dst) = (heap.host().calloc::<u8>(1 << 17).unwrap(), vec![0; 1 << 18]);
        if rank == 0 {
            assert_error(
                team.with_timeout(SHORT).all_gather(&src, &mut dst),
                ErrorKind::Timeout,
                "rank 1",
            );
            heap.put(&src, &vec![0xee; 1 << 17], Rank(0)).unwrap();
        }
        heap.barrier().unwrap();
        if rank == 1 {
            assert_error(
                team.all_gather(&src, &mut dst),
                ErrorKind::Disconnected,
                "rank 0 gave up",
            );
        }
    });
}

#[test]
fn a_member_that_drops_its_team_is_named() {
    on_ranks(2, |heap, rank| {
        let team = heap.team_of(&[Rank(0), Rank(1)]).unwrap();
        if rank == 0 {
            assert_error(team.barrier(), ErrorKind::Disconnected, "rank 1 has dropped this team");
        }
    });
}

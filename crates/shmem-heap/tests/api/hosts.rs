//! What is different for ranks on several hosts.

use shmem_heap::{Compare, ErrorKind, Rank, Reach, Signal, Space};

use crate::support::{assert_error, next, on_hosts, previous, with_builders};

#[test]
fn only_a_neighbours_memory_is_mapped() {
    on_hosts(2, 4, |heap, rank| {
        let (array, beside) = (heap.host().calloc::<u8>(1).unwrap(), Rank((rank + 2) % 4));
        assert_eq!(heap.neighbours(), [Rank(rank % 2), Rank(rank % 2 + 2)]);
        assert_eq!(heap.reach(Space::Host, beside), Ok(Reach::Mapped));
        assert_eq!(heap.reach(Space::Host, next(heap)), Ok(Reach::Network));
        assert!(heap.view(&array, beside).is_ok());
        assert_error(heap.view(&array, next(heap)), ErrorKind::Unsupported, "on another host");
    });
}

#[test]
fn atomics_of_every_width_and_sign_cross_hosts() {
    on_hosts(2, 2, |heap, _| {
        let bytes = heap.host().calloc::<u8>(16).unwrap();
        macro_rules! check {
            ($($word:ty)*) => {$({
                let size = size_of::<$word>();
                let word = bytes.slice(size..2 * size).unwrap().cast::<$word>().unwrap();
                let word = heap.atomic(word, next(heap)).unwrap();
                assert_eq!(word.store(<$word>::MAX).and_then(|()| word.fetch_add(1)), Ok(<$word>::MAX));
                assert_eq!(word.compare_swap(1, 2), Ok(<$word>::MIN));
                assert_eq!(word.compare_swap(<$word>::MIN, !1), Ok(<$word>::MIN));
                assert_eq!(word.swap(0), Ok(!1));
                assert_eq!(heap.to_vec(&bytes, next(heap)).unwrap(), [0; 16]);
            })*};
        }
        check!(u8 i8 u16 i16 u32 i32 u64 i64);
    });
}

#[test]
fn a_signal_follows_data_that_is_too_long_for_a_message() {
    on_hosts(2, 2, |heap, rank| {
        let (data, word) = (heap.host().calloc(99_999).unwrap(), heap.host().calloc(1).unwrap());
        heap.put_signal(&data, &vec![rank + 1; 99_999], &word, Signal::Add(3), next(heap)).unwrap();
        heap.wait_until(&word, Compare::Eq(3)).unwrap();
        assert!(heap.to_vec(&data, heap.rank()).unwrap() == vec![previous(heap) + 1; 99_999]);
    });
}

#[test]
fn a_flood_of_non_blocking_puts_all_arrive() {
    on_hosts(2, 2, |heap, _| {
        // Several times what a link lets be unread.
        let array = heap.host().calloc::<u32>(4 << 20).unwrap();
        for block in 0..4096 {
            let place = array.slice(block * 1024..(block + 1) * 1024).unwrap();
            heap.put_nbi(place, &[block as u32; 1024], next(heap)).unwrap();
        }
        heap.barrier().unwrap();
        let arrived = heap.to_vec(&array, heap.rank()).unwrap();
        assert!(arrived.iter().zip(0..).all(|(&it, index)| it == index / 1024));
    });
}

#[test]
fn members_may_drop_a_team_right_after_its_last_call() {
    on_hosts(2, 5, |heap, rank| {
        for round in 0..200 {
            let (team, mut all) = (heap.team_of(&[0, 1, 2, 3, 4].map(Rank)).unwrap(), [0; 5]);
            team.all_gather(&[round + rank], &mut all).unwrap();
            assert_eq!(all, [0, 1, 2, 3, 4].map(|rank| round + rank));
        }
    });
}

#[test]
fn a_far_rank_that_has_left_is_named_and_the_rest_carry_on() {
    with_builders(5, |rank, builder| {
        let heap = builder.host_name((rank % 2).to_string()).build().unwrap();
        let array = heap.host().calloc::<u64>(1 << 15).unwrap();
        if rank == 1 {
            return;
        }
        assert_error(heap.barrier(), ErrorKind::Disconnected, "rank");
        heap.waiting().on(&[]).until_some(|| heap.check_ranks().err()).unwrap();
        let survivors = heap.team_of(&[0, 2, 3, 4].map(Rank)).unwrap();
        if rank % 2 == 0 {
            let word = heap.atomic(array.at(0).unwrap(), Rank(1)).unwrap();
            // It says that it leaves a moment before it hangs up.
            let refusal = heap.waiting().on(&[]).until_some(|| word.load().err()).unwrap();
            assert_error(Err::<(), _>(refusal), ErrorKind::Disconnected, "rank 1");
            heap.waiting()
                .on(&[])
                .until_some(|| {
                    heap.to_vec(&array, Rank(1))
                        .err()
                        .filter(|it| it.to_string() == "rank 1 left the job")
                })
                .unwrap();
        }
        let mut all = vec![0; 4 << 15];
        survivors.all_gather(&vec![rank; 1 << 15], &mut all).unwrap();
        assert!(all == [0, 2, 3, 4].map(|rank| vec![rank; 1 << 15]).concat());
    });
}

#[test]
fn a_listener_that_cannot_be_had_is_every_ranks_error() {
    with_builders(2, |rank, builder| {
        let builder = builder.host_name(rank.to_string());
        let builder = if rank == 1 { builder.network(|it| it.listen("no port")) } else { builder };
        assert_error(
            builder.build(),
            ErrorKind::InvalidArgument,
            "link the hosts: rank 1: bad address",
        );
    });
}

#[test]
#[cfg(feature = "tls")]
fn hosts_meet_and_work_under_tls_and_refuse_a_link_without_it() {
    use shmem_heap::{HeapBuilder, Job, Secret, UniqueId};

    let under_tls = |work: fn(u32, HeapBuilder)| {
        let free = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let over_tcp = UniqueId::generate_at(free.into()).unwrap();
        with_builders(2, |rank, builder| {
            let job = Job::new(over_tcp.clone(), Rank(rank), 2).unwrap();
            let secret = Secret::new("test").unwrap().with_tls(true);
            work(rank, builder.job(job).secret(secret).host_name(rank.to_string()));
        });
    };
    under_tls(|rank, builder| {
        let heap = builder.build().unwrap();
        assert_eq!(heap.reach(Space::Host, next(&heap)), Ok(Reach::Network));

        let (data, word) = (heap.host().calloc(99_999).unwrap(), heap.host().calloc(1).unwrap());
        let (ours, theirs) = (vec![rank + 1; 99_999], vec![previous(&heap) + 1; 99_999]);
        heap.put_signal(&data, &ours, &word, Signal::Add(3), next(&heap)).unwrap();
        heap.wait_until(&word, Compare::Eq(3)).unwrap();
        assert!(heap.to_vec(&data, heap.rank()).unwrap() == theirs);
        heap.barrier().unwrap();
        assert!(heap.to_vec(&data, next(&heap)).unwrap() == ours);
        assert_eq!(heap.atomic(word.at(0).unwrap(), next(&heap)).unwrap().fetch_add(1), Ok(3));
        heap.finalize().unwrap();
    });
    // Only if the secret's choice reaches rank 0's engine do these two disagree.
    under_tls(|rank, builder| {
        let builder = if rank == 1 { builder.network(|it| it.tls(false)) } else { builder };
        assert_error(builder.build(), ErrorKind::Unsupported, "requires TLS");
    });
}

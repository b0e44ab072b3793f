use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use shmem_heap::{
    Compare, ErrorKind, Heap, Job, Op, Rank, Reach, Secret, Sharing, Space, UniqueId,
};
use xlane_core::DeviceId;
use xlane_device::host::HostMemory;
use zerocopy::FromBytes;

use crate::support::{assert_error, next, on_ranks, previous, with_builders};

fn table(heap: &Heap) -> Vec<u64> {
    let bytes = HostMemory::of(&*heap.state_table().unwrap()).unwrap().view().to_vec();
    bytes.chunks(8).map(|word| u64::read_from_bytes(word).unwrap()).collect()
}

#[test]
fn ranks_that_ask_for_different_heaps_are_told() {
    with_builders(3, |rank, builder| {
        let text =
            "(ranks 0, 2: a host heap of 2097152 bytes; rank 1: a host heap of 4194304 bytes)";
        let bytes = if rank == 1 { 3 << 20 } else { 1 + u64::from(rank) };
        assert_error(builder.host_bytes(bytes).build(), ErrorKind::Mismatch, text);
    });
}

#[test]
fn one_ranks_failure_is_everyones_with_its_cause() {
    with_builders(3, |rank, builder| {
        let builder = if rank == 2 { builder.host_bytes(u64::MAX) } else { builder };
        assert_error(
            builder.build(),
            ErrorKind::LimitExceeded,
            "rank 2: 18446744073709551615 bytes",
        );
    });
    with_builders(2, |_, builder| {
        let builder = builder.device_heap(xlane_device::open(DeviceId::HOST).unwrap(), 1);
        let refused = builder.sharing(Sharing::VirtualMemory).build();
        assert_error(refused, ErrorKind::InvalidArgument, "host has no virtual memory");
    });
    with_builders(2, |_, builder| {
        let unsealed = rustix::fs::memfd_create("test", rustix::fs::MemfdFlags::CLOEXEC).unwrap();
        rustix::fs::ftruncate(&unsealed, 4096).unwrap();
        let text = "cannot map the ranks' memory: rank 0: a peer's memory is not sealed";
        assert_error(builder.adopt(unsealed).build(), ErrorKind::InvalidArgument, text);
    });
}

#[test]
fn instances_in_one_process_are_independent() {
    let other = UniqueId::generate().unwrap();
    on_ranks(3, |first, rank| {
        let array = first.host().calloc::<u32>(1).unwrap();
        if rank > 0 {
            let job = Job::new(other.clone(), Rank(2 - rank), 2).unwrap();
            let second =
                Heap::builder().job(job).secret(Secret::new("2").unwrap()).build().unwrap();
            let its = second.host().calloc::<u32>(1).unwrap();
            second.put(&its, &[rank], next(&second)).and_then(|()| second.barrier()).unwrap();
            assert_eq!(second.to_vec(&its, second.rank()).unwrap(), [3 - rank]);
            second.finalize().unwrap();
        }
        first.barrier().unwrap();
        assert_eq!((first.to_vec(&array, next(first)), first.check_ranks()), (Ok(vec![0]), Ok(())));
    });
}

#[test]
fn ranks_that_meet_over_tcp_on_one_host_share_memory() {
    let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let id = UniqueId::generate_at(free.into()).unwrap();
    with_builders(2, |rank, builder| {
        let heap = builder.job(Job::new(id.clone(), Rank(rank), 2).unwrap()).build().unwrap();
        assert_eq!(heap.reach(Space::Host, next(&heap)), Ok(Reach::Mapped));
        heap.finalize().unwrap();
    });
}

#[test]
fn adopted_memory_is_symmetric_and_can_be_found_by_address() {
    with_builders(3, |rank, builder| {
        let own = HostMemory::shared(4096).unwrap();
        let heap =
            builder.adopt(own.export().unwrap().try_clone_to_owned().unwrap()).build().unwrap();
        let byte = heap.adopted(0).unwrap().at(77).unwrap();
        heap.put(byte, &[rank as u8], next(&heap)).and_then(|()| heap.barrier()).unwrap();
        assert_eq!(own.view().slice(77, 1).to_vec(), [previous(&heap) as u8]);

        let address = heap.view(byte, heap.rank()).unwrap().as_mut_ptr().addr();
        assert_eq!(
            heap.to_vec(heap.locate(address, 1).unwrap(), next(&heap)),
            Ok(vec![rank as u8])
        );
        assert!(heap.locate(address, 4020).is_none() && heap.adopted(1).is_none());
        heap.finalize().unwrap();
    });
}

#[test]
fn the_state_table_follows_teams_and_losses() {
    with_builders(3, |rank, builder| {
        let heap = builder.build().unwrap();
        let (first, array) = (table(&heap), heap.host().malloc::<u8>(1).unwrap());
        assert_eq!(first[..6], [1, 1, rank.into(), 3, 32 << 20, 256]);
        for (peer, entry) in (0..3).zip(first[6..].chunks(3)) {
            let address = heap.view(&array, Rank(peer)).unwrap().as_mut_ptr().addr() as u64;
            assert_eq!(entry, [address, if peer == rank { 1 } else { 2 }, 1]);
        }
        assert_eq!(first[15..23], [3, rank.into(), 0, 1, 0, 0, 0, 0]);

        // Read through the memory, so that it is the heap that keeps it fresh.
        let memory = heap.state_table().unwrap();
        let word = |index: u64| HostMemory::of(&*memory).unwrap().load(8 * index).unwrap();
        let Some(team) = heap.world().split_strided(Rank(2), -2, 2).unwrap() else { return };
        assert_eq!([19, 20, 21, 22].map(word), [2, u64::from(rank == 0), 2, -2i64 as u64]);
        assert_error(heap.barrier(), ErrorKind::Disconnected, "rank 1 left the job");
        assert!(word(11) == 0 && word(1) > 1);
        team.barrier().unwrap();
        drop(team);
        assert_eq!(word(19), 0);
    });
}

#[test]
fn survivors_carry_on_without_rank_0() {
    with_builders(4, |rank, builder| {
        let heap = builder.build().unwrap();
        let word = heap.host().calloc::<u32>(1).unwrap();
        if rank == 0 {
            return;
        }
        assert_error(
            heap.wait_until(&word, Compare::Eq(9)),
            ErrorKind::Disconnected,
            "rank 0 left",
        );
        assert_error(heap.host().malloc::<u8>(1), ErrorKind::Disconnected, "rank 0 left");
        let team = heap.team_of(&heap.survivors()).unwrap();
        let mut sum = [0];
        team.all_reduce(&[rank], &mut sum, Op::Sum).unwrap();
        heap.put(&word, &sum, Rank(rank % 3 + 1)).unwrap();
        let from = [Rank((rank + 1) % 3 + 1)];
        assert_eq!(heap.waiting().on(&from).until(&word, Compare::Ne(0)), Ok(6));
        assert_error(heap.finalize(), ErrorKind::Disconnected, "rank 0 left");
    });
}

#[test]
fn a_long_wait_can_be_interrupted() {
    with_builders(1, |_, builder| {
        let asked = Arc::new(AtomicU32::new(0));
        let heap =
            builder.interrupt(move || asked.fetch_add(1, Ordering::Relaxed) == 2).build().unwrap();
        assert_error(heap.wait(|| None::<()>), ErrorKind::Cancelled, "interrupted");
    });
}

//! The device heap, on the stand-ins, which also report any leak or call out of order.

use std::sync::Arc;

use shmem_heap::{
    Compare, ErrorKind, Heap, HeapBuilder, Op, Rank, Reach, Sharing, Signal, Space, Strides,
};
use xlane_device::host::HostMemory;
use xlane_device::{CopyRange, DeviceId, Priority};
use xlane_tests::stand_in::{self, CUDA, Control, Session, isolated};

use crate::ranks::{Me, Ranks, Usage, assert_error};

const SHARINGS: [Sharing; 2] = [Sharing::VirtualMemory, Sharing::Ipc];

/// Ranks 0 and 2 share a device, and rank 1 has another.
fn builder(me: &Me<'_>, backend: &'static str, sharing: Sharing) -> HeapBuilder {
    let device = xlane_device::open(DeviceId::new(backend, me.rank % 2)).unwrap();
    me.builder().device_heap(device, 16 << 20).sharing(sharing)
}

/// Runs `body` on three ranks, for each way of sharing on each back end.
fn on_devices(body: impl Fn(&Heap, u32)) {
    let ascend = SHARINGS.map(|sharing| (Session::new(), "ascend", sharing));
    for (session, backend, sharing) in
        ascend.into_iter().chain([(Session::on(&CUDA), "cuda", Sharing::Auto)])
    {
        session.isolated(|| {
            Ranks::start(3, |me| {
                let heap = builder(me, backend, sharing).build().unwrap();
                body(&heap, me.rank);
                heap.finalize().unwrap();
            })
            .join();
        });
    }
}

fn pattern(rank: u32, len: u32) -> Vec<u32> {
    (0..len).map(|index| index * 7 + rank).collect()
}

fn state_table(heap: &Heap) -> Vec<u64> {
    let table = heap.state_table().unwrap();
    let copy = Arc::new(HostMemory::private(table.size()).unwrap());
    let whole = [CopyRange { src: 0, dst: 0, len: table.size() }];
    heap.accelerator().unwrap().copy(&table, &(copy.clone() as _), &whole).unwrap();
    copy.view().to_vec().as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect()
}

#[test]
fn the_host_puts_to_and_gets_from_every_ranks_device() {
    on_devices(|heap, rank| {
        // More than two loads of the staging buffer.
        let (len, next) = (600_001, Rank((rank + 1) % 3));
        let array = heap.device().calloc::<u32>(len as usize).unwrap();
        assert!(heap.to_vec(&array, heap.rank()).unwrap().iter().all(|&it| it == 0));
        heap.barrier().unwrap();
        heap.put(&array, &pattern(rank, len), next).and_then(|()| heap.barrier()).unwrap();
        for owner in 0..3 {
            assert!(heap.to_vec(&array, Rank(owner)).unwrap() == pattern((owner + 2) % 3, len));
        }
        heap.barrier().unwrap();

        heap.put_strided(&array, &[1, 9, 2, 9, 3], Strides { dst: 3, src: 2, count: 3 }, next)
            .unwrap();
        let mut got = [0; 4];
        heap.get_strided(&mut got, &array, Strides { dst: 1, src: 2, count: 4 }, next).unwrap();
        assert_eq!(got, [1, 14 + rank, 28 + rank, 3]);
    });
}

#[test]
fn devices_copy_among_themselves_without_blocking_and_on_a_stream() {
    on_devices(|heap, rank| {
        let (me, next, previous) = (heap.rank(), Rank((rank + 1) % 3), (rank + 2) % 3);
        let [src, first, second, third] =
            [(); 4].map(|()| heap.device().malloc::<u32>(5000).unwrap());
        let arrived = heap.host().calloc(1).unwrap();
        heap.put(&src, &pattern(rank, 5000), me).and_then(|()| heap.barrier()).unwrap();

        heap.put_nbi(&first, &src, next).and_then(|()| heap.get_nbi(&second, &src, next)).unwrap();
        heap.barrier().unwrap();
        assert_eq!(heap.to_vec(&first, me).unwrap(), pattern(previous, 5000));
        assert_eq!(heap.to_vec(&second, me).unwrap(), pattern(next.0, 5000));

        let stream = heap.accelerator().unwrap().create_stream(Priority::Bulk).unwrap();
        heap.put_on(&stream, &third, &src, next).unwrap();
        heap.signal_on(&stream, &arrived, Signal::Set(1), next).unwrap();
        heap.wait_until(&arrived, Compare::Eq(1)).unwrap();
        assert_eq!(heap.to_vec(&third, me).unwrap(), pattern(previous, 5000));
    });
}

#[test]
fn device_memory_crosses_hosts_but_not_on_a_stream() {
    for (session, backend) in [(Session::new(), "ascend"), (Session::on(&CUDA), "cuda")] {
        session.isolated(|| {
            Ranks::start(3, |me| {
                let builder =
                    builder(me, backend, Sharing::Auto).host_name((me.rank / 2).to_string());
                let (heap, len) = (builder.build().unwrap(), 300_001);
                let (next, previous) = (Rank((me.rank + 1) % 3), (me.rank + 2) % 3);
                let [first, second] = [(); 2].map(|()| heap.device().malloc(len as usize).unwrap());
                heap.put(&first, &pattern(me.rank, len), next)
                    .and_then(|()| heap.barrier())
                    .unwrap();
                heap.put_nbi(&second, &first, next).and_then(|()| heap.barrier()).unwrap();
                assert!(heap.to_vec(&second, next).unwrap() == pattern(previous, len));
                assert_eq!(heap.to_vec(first.at(1).unwrap(), next).unwrap(), [7 + me.rank]);

                if me.rank > 0 {
                    assert_eq!(heap.reach(Space::Device, next), Ok(Reach::Network));
                    let stream = heap.accelerator().unwrap().create_stream(Priority::Bulk).unwrap();
                    let refusal = heap.put_on(&stream, &second, &first, next).err();
                    assert_error(refusal, ErrorKind::Unsupported, "use put_nbi");
                }
                heap.finalize().unwrap();
            })
            .join();
        });
    }
}

#[test]
fn realloc_moves_device_memory_and_atomics_refuse_it() {
    on_devices(|heap, rank| {
        let mut array = heap.device().malloc::<u32>(99).unwrap();
        let wall = heap.device().malloc::<u64>(1).unwrap();
        heap.put(&array, &pattern(rank, 99), heap.rank()).unwrap();
        heap.realloc(&mut array, 9999).unwrap();
        assert_eq!(heap.to_vec(array.slice(..99).unwrap(), Rank(1)).unwrap(), pattern(1, 99));
        assert_error(heap.atomic(&wall, Rank(0)).err(), ErrorKind::InvalidArgument, "host heap");
        heap.free(array).unwrap();
        heap.free(wall).unwrap();
        assert_eq!(heap.device().available(), 16 << 20);
    });
}

#[test]
fn the_state_table_is_on_the_device_and_follows_a_death() {
    for sharing in SHARINGS {
        isolated(|| {
            let mut ranks = Ranks::start(3, |me| {
                let heap = builder(me, "ascend", sharing).build().unwrap();
                let (array, before) = (heap.device().malloc::<u8>(1).unwrap(), state_table(&heap));
                assert_eq!(heap.state_table().unwrap().device().backend, "ascend");
                for (peer, entry) in (0..3).zip(before[6..].chunks(3)) {
                    let reach = match peer {
                        _ if peer == me.rank => Reach::Own,
                        _ if peer % 2 == me.rank % 2 => Reach::Mapped,
                        _ => Reach::PeerDevice,
                    };
                    assert_eq!(heap.reach(Space::Device, Rank(peer)), Ok(reach));
                    let address = heap.memory(&array, Rank(peer)).unwrap().0.address();
                    assert_eq!(entry, [address, reach as u64, 1]);
                }
                if me.rank == 1 {
                    me.pause();
                }
                me.fail_in(|| heap.device().malloc::<u8>(1));
                let after = state_table(&heap);
                assert!(after[1] > before[1] && after[11] == 0);
            });
            ranks.kill_and_expect(1, "rank 1 died");
            ranks.join();
        });
    }
}

#[test]
fn a_rank_that_leaves_keeps_its_slice_while_others_have_it_mapped() {
    for sharing in SHARINGS {
        isolated(|| {
            Ranks::start(2, |me| {
                let heap = builder(me, "ascend", sharing).build().unwrap();
                let array = heap.device().calloc::<u8>(9).unwrap();
                if me.rank == 0 {
                    assert_error(heap.barrier().err(), ErrorKind::Disconnected, "rank 1 left");
                    assert_eq!(heap.to_vec(&array, Rank(1)).unwrap(), [0; 9]);
                }
            })
            .join();
        });
    }
}

/// Starts a heap with `fault` set on rank 1. Gives the error, and whether the fault came about.
fn start_with(
    me: &Me<'_>,
    sharing: Sharing,
    judge: &Heap,
    fault: Control,
) -> (Option<String>, bool) {
    let (idle, builder) = (Usage::now(), builder(me, "ascend", sharing));
    let before = stand_in::report().injected;
    if me.rank == 1 {
        stand_in::set(fault);
    }
    let started = builder.build();
    stand_in::set(Control::FailCall(0));
    let (injected, mut by_any) = ([stand_in::report().injected - before], [0]);
    judge.world().all_reduce(&injected, &mut by_any, Op::Sum).unwrap();
    let error = started.map(|heap| heap.finalize().unwrap()).err();
    idle.await_return();
    (error.map(|error| error.to_string()), by_any != [0])
}

#[test]
fn a_failure_of_any_driver_call_at_the_start_unwinds_on_every_rank() {
    for sharing in SHARINGS {
        isolated(|| {
            Ranks::start(2, |me| {
                let _kept_open = builder(me, "ascend", sharing);
                let (judge, mut errors) = (me.builder().build().unwrap(), Vec::new());
                // How often an event is polled varies, so the last calls get a count of their own.
                let copies = |call| Control::FailCallTo("aclrtMemcpy".into(), call);
                for fault in [Control::FailCall, copies] {
                    let attempts = (1..).map(|call| start_with(me, sharing, &judge, fault(call)));
                    errors.extend(attempts.take_while(|it| it.1).filter_map(|it| it.0));
                }
                assert!(errors.iter().all(|error| error.contains("rank 1: ")), "{errors:#?}");
                for step in ["allocate", "export", "map", "reach", "publish"] {
                    let failed = format!("cannot {step}");
                    assert!(errors.iter().any(|it| it.starts_with(&failed)), "{errors:#?}");
                }
                judge.finalize().unwrap();
            })
            .join();
        });
    }
}

//! Mistakes, disagreements, aborts and deaths.

use ErrorKind::{Cancelled, Disconnected, InvalidArgument, Mismatch, Unsupported};
use rustix::process::{Signal, getpid, kill_process};

use crate::cases::Case;
use crate::support::*;

const STAGING: u64 = 8 << 10;

fn gather(arena: &Arena, dtype: DType, bytes: u64, ranks: u64) -> Call {
    Call::all_gather(dtype, &arena.at(0, bytes), &arena.at(1024, ranks * bytes))
}

#[apply(on_every_target!)]
fn a_mistake_reaches_every_member_and_ends_only_a_submitted_call(target: &Target) {
    target.ranks(2, |member| {
        let (team, is_odd) = (member.heap.world(), member.rank == 1);
        let (mut staging, arena) = (member.malloc(STAGING), member.arena(64 << 10, false));
        let (src, dst, usual) =
            (arena.at(0, 8), arena.at(1024, 16), gather(&arena, DType::U8, 8, 2));
        let uneven = |counts: &[u64]| Call::all_gather_uneven(DType::U8, &src, &dst, counts);
        let fp8_sum = Call::all_reduce(DType::F8E5M2, &src, &src, Op::Sum);
        let mistakes = [
            (&usual, gather(&arena, DType::U8, 9, 2), Mismatch, "9 x U8"),
            (&usual, gather(&arena, DType::I8, 8, 2), Mismatch, "8 x I8"),
            (&usual, Call::barrier(), Mismatch, "rank 1: barrier"),
            (&uneven(&[8, 8]), uneven(&[4, 8]), Mismatch, "[4, 8]"),
            (&uneven(&[8, 8]), uneven(&[8]), InvalidArgument, "rank 1: there are 1 counts for 2"),
            (
                &usual,
                gather(&arena, DType::U8, 8, 3),
                InvalidArgument,
                "rank 1: the destination has 24",
            ),
            (&usual, gather(&arena, DType::F32, 6, 2), InvalidArgument, "not whole elements"),
            (&usual, Call::broadcast(DType::U8, &src, &src, Rank(2)), InvalidArgument, "2 among 2"),
            (&usual, fp8_sum, Unsupported, "reduc"),
        ];
        let calls = mistakes
            .map(|(even, odd, kind, words)| (if is_odd { odd } else { even.clone() }, kind, words));

        let (mut collectives, _) = member.collectives(team, &mut staging);
        arena.write(&[member.rank as u8; 2048]);
        for (call, kind, words) in calls.clone() {
            fails(collectives.run(call), kind, words);
        }
        assert_eq!(arena.read(2048), [member.rank as u8; 2048]);
        Case::new(Collective::AllGather, DType::U8, 9)
            .check(team, &arena, |it| collectives.run(it));
        drop(collectives);

        // One of each kind will do, as a stream on the Ascend stand-in takes a second to end.
        for (call, kind, words) in calls.into_iter().step_by(5) {
            let (mut collectives, stream) = member.collectives(team, &mut staging);
            fails(submitted(&mut collectives, &*stream, call), kind, words);
            fails(collectives.submit(Call::barrier()), kind, words);
        }
        member.heap.barrier().unwrap();
    });
}

#[apply(on_accelerators!)]
fn a_device_refuses_buffers_that_it_cannot_use(target: &Target) {
    target.ranks(2, |member| {
        let (heap, team) = (&member.heap, member.heap.world());
        let (mut staging, mut tiny) = (member.malloc(STAGING), member.malloc(255));
        let arenas = [false, true].map(|is_symmetric| member.arena(4096, is_symmetric));
        let stream = member.device.create_stream(Priority::Bulk).unwrap();
        let on_device = |staging| Collectives::on_device(heap, team, stream.clone(), staging);
        let mut on_host = heap.host().malloc(4096).unwrap();
        fails(on_device(&mut tiny), InvalidArgument, "255 bytes, and needs at least 256");
        fails(on_device(&mut on_host), InvalidArgument, "must be in the device heap");

        let mut collectives = on_device(&mut staging).unwrap();
        let mut gather =
            |src: Buffer| collectives.run(Call::all_gather(DType::U8, &src, &arenas[1].at(64, 16)));
        let pinned = member.device.alloc(MemoryKind::Pinned, 8).unwrap();
        fails(gather(arenas[member.rank as usize].at(0, 8)), Mismatch, "staged; rank 1");
        fails(gather(arenas[1].at(member.rank.into(), 8)), Mismatch, "from symmetric offset");
        fails(gather(arenas[1].at(60, 8)), InvalidArgument, "overlaps the destination");
        fails(gather(Buffer::whole(pinned)), InvalidArgument, "a buffer is on host");
        if !target.reduces() {
            let sum = Call::all_reduce(DType::F32, &arenas[0].all, &arenas[0].all, Op::Sum);
            fails(collectives.run(sum), Unsupported, "no kernels for reductions");
        }
    });
}

#[apply(on_every_target!)]
fn a_member_that_dies_is_named(target: &Target) {
    target.ranks_losing(3, Some(2), |member| {
        let (mut staging, arena) = (member.malloc(STAGING), member.arena(4096, false));
        let (mut collectives, stream) = member.collectives(member.heap.world(), &mut staging);
        collectives.run(Call::barrier()).unwrap();
        if member.rank == 2 {
            kill_process(getpid(), Signal::KILL).unwrap();
        }
        let call = gather(&arena, DType::U8, 8, 3);
        let blocked = (member.rank == 0).then(|| collectives.run(call.clone()));
        fails(
            blocked.unwrap_or_else(|| submitted(&mut collectives, &*stream, call)),
            Disconnected,
            "2",
        );
    });
}

/// It is aborted while it waits for the others, or before its turn has come.
#[apply(on_every_target!)]
fn an_abort_ends_the_call_on_every_member(target: &Target) {
    target.ranks(2, |member| {
        let (mut staging, arena) = (member.malloc(STAGING), member.arena(4096, true));
        for is_held_up in [false, true] {
            let (mut collectives, stream) = member.collectives(member.heap.world(), &mut staging);
            // It is too large to have been sent whole before the abort.
            let (idle, call) = (arena.holders(), gather(&arena, DType::U8, 1024, 2));
            if member.rank == 1 {
                member.heap.barrier().unwrap();
                fails(submitted(&mut collectives, &*stream, call), Disconnected, "rank 0 gave up");
                member.heap.barrier().unwrap();
                continue;
            }
            if is_held_up {
                let hold = Command::try_host_function(|yield_point| {
                    loop {
                        yield_point.pass()?;
                        std::thread::sleep(Duration::from_millis(1));
                    }
                });
                stream.submit(hold, patiently()).unwrap();
            }
            let last = collectives.submit(call).unwrap();
            std::thread::sleep(Duration::from_millis(10));
            stream.abort(patiently()).unwrap();
            fails(stream.wait(last, patiently()), Cancelled, "aborted");
            assert_eq!(arena.holders(), idle);
            member.heap.barrier().unwrap();
            member.heap.barrier().unwrap();
        }
    });
}

#[apply(on_the_stand_ins!)]
fn a_copy_that_fails_on_one_member_fails_the_call_on_all(target: &Target) {
    target.ranks(2, |member| {
        let (mut staging, arena) = (member.malloc(STAGING), member.arena(4096, false));
        let (mut collectives, _) = member.collectives(member.heap.world(), &mut staging);
        if member.rank == 1 {
            target.face.unwrap().set(Control::FailTask(1));
        }
        let error = collectives.run(gather(&arena, DType::U8, 8, 2)).unwrap_err();
        assert_eq!(
            error.kind(),
            [Disconnected, ErrorKind::Device][member.rank as usize],
            "{error}"
        );
    });
}

#[apply(on_the_host!)]
fn a_call_that_waits_for_a_member_can_be_parked(target: &Target) {
    target.ranks(2, |member| {
        let (team, mut staging) = (member.heap.world(), member.malloc(STAGING));
        let arena = member.arena(4 << 20, false);
        let (mut collectives, stream) = member.collectives(team, &mut staging);
        Case::new(Collective::AllGather, DType::U8, 600_000).check(team, &arena, |call| {
            if member.rank == 1 {
                team.barrier()?;
                return collectives.run(call);
            }
            let last = collectives.submit(call)?;
            std::thread::sleep(Duration::from_millis(10));
            stream.park(patiently())?;
            team.barrier()?;
            fails(
                stream.wait(last, Deadline::after(Duration::from_millis(20))),
                ErrorKind::Timeout,
                "",
            );
            stream.unpark();
            stream.wait(last, patiently())
        });
    });
}

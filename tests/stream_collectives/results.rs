//! What the collectives give.

use std::sync::mpsc;

use crate::cases::{Case, copying, reducing};
use crate::support::*;

/// So little that a few thousand elements take several rounds.
const STAGING: u64 = 8 << 10;

#[apply(on_every_target!)]
fn every_collective_is_right_for_every_kind_of_buffer(target: &Target) {
    for (ranks, hosts) in [(1, 1), (2, 1), (3, 1), (4, 1), (8, 1), (3, 2)] {
        Target { hosts, ..*target }.ranks(ranks, |member| {
            let (team, mut staging) = (member.heap.world(), member.malloc(STAGING));
            let arenas = [false, true].map(|is_symmetric| member.arena(1 << 20, is_symmetric));
            let (mut collectives, stream) = member.collectives(team, &mut staging);
            let reductions =
                reducing(team, Op::Sum).into_iter().filter(|_| target.reduces() || hosts > 1);
            for collective in copying(team).into_iter().chain(reductions) {
                for (arena, is_in_place) in arenas.iter().flat_map(|it| [(it, false), (it, true)]) {
                    let case = |count, skew| Case {
                        is_in_place,
                        skew,
                        ..Case::new(collective, DType::F32, count)
                    };
                    // Members need not agree on whether they block.
                    let mut run = |call| match member.rank % 2 {
                        0 => submitted(&mut collectives, &*stream, call),
                        _ => collectives.run(call),
                    };
                    case(2501 / u64::from(ranks.div_ceil(3)), 1).check(team, arena, &mut run);
                    if ranks < 4 {
                        case(0, 0).check(team, arena, &mut run);
                        case(1, 0).check(team, arena, &mut run);
                    }
                }
            }
            drop(collectives);
            member.heap.finalize().unwrap();
        });
    }
}

#[apply(on_targets_that_reduce!)]
fn every_dtype_and_operator_gives_the_bits_that_the_host_gives(target: &Target) {
    use DType::*;
    if !target.reduces() {
        return skip("this device has no kernels for reductions").unwrap_or_default();
    }
    target.ranks(3, |member| {
        let (team, mut staging) = (member.heap.world(), member.malloc(256 << 10));
        let arenas = [false, true].map(|is_symmetric| member.arena(4 << 20, is_symmetric));
        let (mut collectives, _) = member.collectives(team, &mut staging);
        let mut check = |case: Case, arena| case.check(team, arena, |call| collectives.run(call));
        for dtype in [U8, I8, U16, I16, U32, I32, U64, I64, F16, BF16, F32, F64] {
            let bitwise = [Op::And, Op::Or, Op::Xor].into_iter();
            let bitwise = bitwise.filter(|_| !matches!(dtype, F16 | BF16 | F32 | F64));
            for op in
                [Op::Sum, Op::Product, Op::Min, Op::Max, Op::Average].into_iter().chain(bitwise)
            {
                // The kernels read aligned elements several at a time, and the rest singly.
                for skew in [0, 1] {
                    check(
                        Case { skew, ..Case::new(Collective::AllReduce(op), dtype, 1027) },
                        &arenas[1],
                    );
                }
            }
        }
        // Large enough to be shared out among the members.
        for (arena, is_in_place) in arenas.iter().flat_map(|it| [(it, false), (it, true)]) {
            let case = Case::new(Collective::AllReduce(Op::Average), F64, 50_001);
            check(Case { is_in_place, ..case }, arena);
        }
    });
}

#[apply(on_every_target!)]
fn teams_with_no_common_member_share_their_staging(target: &Target) {
    target.ranks(4, |member| {
        let (mut staging, arena) = (member.malloc(STAGING), member.arena(1 << 20, false));
        let world = member.heap.world();
        let [odd, even] = [3, 2].map(|last| world.split_strided(Rank(last), -2, 2).unwrap());
        let team = odd.or(even).unwrap();
        let (mut collectives, _) = member.collectives(&team, &mut staging);
        for collective in copying(&team) {
            let case = Case::new(collective, DType::F8E4M3, 9000 + u64::from(member.rank % 2));
            case.check(&team, &arena, |call| collectives.run(call));
        }
        member.heap.barrier().unwrap();
    });
}

/// Each source is written by the stream just before its call, and written over just after it.
#[apply(on_every_target!)]
fn calls_keep_their_order_among_other_commands(target: &Target) {
    const CALLS: u64 = 40;
    const BLOCK: u64 = 5000;
    target.ranks(3, |member| {
        let (mut staging, results) =
            (member.malloc(STAGING), member.arena(CALLS * 3 * BLOCK, false));
        let sources = [false, true].map(|is_symmetric| member.arena(BLOCK, is_symmetric));
        let (mut collectives, stream) = member.collectives(member.heap.world(), &mut staging);
        let byte = |call: u64, rank: u32| (3 * call) as u8 + rank as u8;
        let mut random = fastrand::Rng::with_seed(member.rank.into());
        for call in 0..CALLS {
            let (src, delay) =
                (&sources[call as usize / 2 % 2], Duration::from_micros(random.u64(..500)));
            stream
                .submit(Command::host_function(move || std::thread::sleep(delay)), patiently())
                .unwrap();
            stream.submit(src.fill(0, BLOCK, byte(call, member.rank)), patiently()).unwrap();
            let dst = results.at(call * 3 * BLOCK, 3 * BLOCK);
            collectives.submit(Call::all_gather(DType::U8, &src.all, &dst)).unwrap();
        }
        collectives.run(Call::barrier()).unwrap();
        let blocks =
            (0..CALLS).flat_map(|call| (0..3).map(move |rank| [byte(call, rank); BLOCK as usize]));
        assert!(results.read(CALLS * 3 * BLOCK) == Vec::from_iter(blocks).concat());
    });
}

#[apply(on_every_target!)]
fn a_submitted_call_waits_for_nobody_and_holds_its_buffers(target: &Target) {
    target.ranks(2, |member| {
        let (mut staging, arena) = (member.malloc(STAGING), member.arena(64, false));
        let (mut collectives, stream) = member.collectives(member.heap.world(), &mut staging);
        let (idle, (pass, passed)) = (arena.holders(), mpsc::channel());
        if member.rank == 1 {
            member.heap.barrier().unwrap();
        }
        collectives.submit(Call::barrier()).unwrap();
        stream.submit(Command::host_function(move || pass.send(()).unwrap()), patiently()).unwrap();
        let last =
            collectives.submit(Call::all_gather(DType::U8, &arena.at(0, 8), &arena.at(8, 16)));
        if member.rank == 0 {
            passed.recv_timeout(Duration::from_millis(20)).unwrap_err();
            assert!(arena.holders() > idle);
            member.heap.barrier().unwrap();
        }
        stream.wait(last.unwrap(), patiently()).unwrap();
        assert_eq!((passed.try_recv(), arena.holders()), (Ok(()), idle));
    });
}

#[apply(on_the_stand_ins!)]
fn symmetric_buffers_need_no_staging(target: &Target) {
    target.ranks(2, |member| {
        let (team, mut staging) = (member.heap.world(), member.malloc(STAGING));
        let (arena, marks) = (member.arena(1 << 20, true), vec![0xa5_u8; STAGING as usize]);
        member.heap.put(&staging, &marks, member.heap.rank()).unwrap();
        let (mut collectives, _) = member.collectives(team, &mut staging);
        let reductions = reducing(team, Op::Max).into_iter().filter(|_| target.reduces());
        for collective in copying(team).into_iter().chain(reductions) {
            for is_in_place in [false, collective != Collective::AllToAll] {
                let case = Case { is_in_place, ..Case::new(collective, DType::I16, 9001) };
                case.check(team, &arena, |call| collectives.run(call));
            }
        }
        drop(collectives);
        let mut found = vec![0; STAGING as usize];
        member.heap.get(&mut found, &staging, member.heap.rank()).unwrap();
        assert!(found == marks);
    });
}

//! Importing or staging, and how many calls either takes.

use super::*;

const IMPORT: &str = "aclrtIpcMemImportByKey";
/// What each end calls before there is an import.
const STEPS: [(Side, &str); 3] = [
    (Side::Source, "aclrtIpcMemGetExportKey"),
    (Side::Source, "aclrtIpcMemSetImportPid"),
    (Side::Destination, IMPORT),
];

fn free_pair(op: Op) -> Pair {
    let free = || stocked(free_node(Route::DeviceIpc), FIRST, SIZE);
    Pair::of(Route::DeviceIpc, op, free(), free())
}

fn tiny_pieces() -> Vec<Run> {
    layout::scattered(20_000, 100, 400)
}

#[test]
fn left_to_itself_an_engine_stages_only_what_would_take_a_call_for_each_small_piece() {
    for op in [Op::Read, Op::Write] {
        let mut pair = free_pair(op);
        pair.assert_works();
        pair.path = if pair.destination.batches_device_copies() { Path::Ipc } else { Path::Ring };
        pair.assert_done(pair.run(pair.transfer(&tiny_pieces())), Sent, &tiny_pieces());
    }
}

#[test]
fn left_to_itself_an_engine_stages_what_it_cannot_import_and_does_not_ask_again() {
    if !has_stand_in() {
        return;
    }
    for op in [Op::Read, Op::Write] {
        for (side, function) in STEPS {
            let mut pair = Pair { path: Path::Ring, ..free_pair(op) };
            pair.node(side).steer(Control::FailCallTo(function.into(), 1));
            pair.assert_works();
            assert_eq!(calls(pair.node(side), &[function]), 1);

            pair.relink();
            pair.path = Path::Ipc;
            pair.assert_works();
        }
    }
}

#[test]
fn told_to_import_an_engine_says_why_it_cannot_and_then_tries_again() {
    if !has_stand_in() {
        return;
    }
    for (side, function) in STEPS {
        for pair in Pair::both_ways(Route::DeviceIpc) {
            pair.node(side).steer(Control::FailCallTo(function.into(), 1));
            let error = pair.run(pair.announced(&layout::large())).unwrap_err();
            error.naming("cannot import").naming(function);
            pair.destination.assert_has(Blank, &layout::whole());
            pair.target().assert_not_notified();
            pair.assert_works();
        }
    }
}

#[test]
fn a_region_that_one_device_has_imported_is_staged_for_another() {
    let mut pair = free_pair(Op::Read);
    if has_second_device(&pair.destination) {
        pair.assert_works();
        pair.destination.close(KV);
        pair.destination.provide(KV, SECOND, SIZE, Access::empty()).unwrap();
        pair.path = Path::Ring;
        pair.assert_works();
    }
}

#[apply(on_every_device_path)]
fn a_region_is_imported_once_or_never(route: Route) {
    if !has_stand_in() {
        return;
    }
    for pair in Pair::both_ways(route) {
        let started = [(); 8].map(|()| pair.start(pair.transfer(&layout::small())));
        assert!(started.into_iter().all(|pending| pair.wait(pending).is_ok()));
        pair.assert_works();
        assert_eq!(calls(&pair.destination, &[IMPORT]), u64::from(route == Route::DeviceIpc));
    }
}

#[test]
fn small_pieces_are_batched() {
    if !has_stand_in() {
        return;
    }
    let runs = tiny_pieces();
    let over_tcp = Pair::both_ways(Route::DeviceTcp);
    for pair in over_tcp.chain([free_pair(Op::Read), free_pair(Op::Write)]) {
        let copies = || Side::BOTH.map(|side| copy_calls(pair.node(side)));
        let before = copies();
        pair.run(pair.transfer(&runs)).unwrap();
        for (after, before) in copies().into_iter().zip(before) {
            let (made, most) = (after - before, runs.len() as u64 / 500);
            assert!((1..=most).contains(&made), "{} pieces took {made} calls", runs.len());
        }
        pair.destination.assert_has(Sent, &runs);
    }
}

//! Transfers as large as the limits allow really arrive.

use crate::support::*;

#[apply(on_every_path)]
fn four_million_pieces_arrive(route: Route) {
    let _turn = turn_with_memory();
    // An eighth where each is a call to the driver. Left to choose, an engine stages such a list.
    let count = if route == Route::DeviceIpc { 524_288 } else { 4_194_304 };
    let runs = layout::scattered(count, 2, 2);
    for pair in Pair::both_ways(route) {
        let result = pair.run(pair.transfer(&runs));
        assert_eq!(result.as_ref().unwrap().pieces, runs.len() as u64);
        pair.assert_done(result, Sent, &runs);
    }
}

#[apply(on_every_path)]
fn offsets_reach_the_end_of_a_terabyte(route: Route) {
    const END: u64 = 1024 * GIB;
    if route.is_on_device() && !has_stand_in() {
        return;
    }
    let vast = || {
        let node = bare_node(&settings(route));
        let backing = match route {
            Route::Pooled => Backing::SparsePool,
            _ if route.is_on_device() => {
                node.steer(Control::DeviceMemory(END));
                Backing::CallersDevice { made_by: Unit::First, registered_on: Unit::First }
            }
            _ => Backing::SparseMapping,
        };
        stocked(node, backing, END)
    };
    let places = [4 * GIB - 100, 5 * GIB, END - MIB];
    for op in [Op::Read, Op::Write] {
        let pair = Pair::unfilled(route, op, vast(), vast());
        places.iter().for_each(|&at| pair.source.fill_range(Sent, at..at + MIB));
        for len in [KIB, MIB] {
            let runs = [0, 1, 2].map(|at| Run { from: places[at], to: places[(at + 1) % 3], len });
            pair.assert_done(pair.run(pair.transfer(&runs)), Sent, &runs);
        }
    }
}

/// A device is given the same chunks of a long piece as of a short one, and may not have the room.
#[apply(on_every_host_path)]
fn one_piece_longer_than_four_gibibytes_arrives(route: Route) {
    const LEN: u64 = 4 * GIB + MIB;
    let _turn = turn_with_memory();
    let [source, destination] = [(); 2].map(|()| bare_node(&settings(route)));
    let provided = source
        .provide(KV, backing(route), LEN, Access::READ)
        .and_then(|()| destination.provide(KV, Backing::HugePages, LEN, Access::WRITE));
    if provided.is_err() {
        return skip(provided.fails_with(ErrorKind::OutOfMemory));
    }

    // Only marks are written and checked: one every 64 MiB, and one across 4 GiB to the end.
    let starts = (0..4 * GIB).step_by(64 * MIB as usize);
    let ranges = starts.map(|at| at..at + 4 * KIB).chain(std::iter::once(4 * GIB - MIB..LEN));
    let marks: Vec<_> = ranges.map(Run::over).collect();
    let send = |pair: &Pair, pattern| {
        marks.iter().for_each(|at| pair.source.fill_range(pattern, at.from..at.from + at.len));
        let receipt = pair.run(pair.transfer(&[Run::over(0..LEN)]));
        assert_eq!(receipt, Ok(Receipt { bytes: LEN, pieces: 1, path: route.path() }));
        pair.destination.assert_has(pattern, &marks);
    };
    let pair = Pair::unfilled(route, Op::Read, source, destination);
    send(&pair, Sent);
    send(&pair.turned(), Later);
}

//! The report's sections on the heap: each time beside Open MPI's, and each speed-up's target.

use super::{Collective, MIB, Program, Ranks, SIZES, Series, size_name, targets};
use crate::compare::markdown::{figure, section};
use crate::compare::matrix::Job;
use crate::compare::report::{Report, ratio};
use crate::compare::results::Results;
use crate::compare::statistics::Spread;

const OPEN_MPI: [Program; 2] = [Program::Mpi, Program::OpenShmem];

const ONE_SIDED: [Case; 12] = [
    Case { op: "put+quiet", bytes: 8, ranks: Ranks::Two },
    Case { op: "get", bytes: 8, ranks: Ranks::Two },
    Case { op: "fetch-add", bytes: 8, ranks: Ranks::Two },
    Case { op: "put+quiet", bytes: MIB, ranks: Ranks::Two },
    Case { op: "barrier", bytes: 0, ranks: Ranks::Two },
    Case { op: "barrier", bytes: 0, ranks: Ranks::Four },
    Case { op: "barrier", bytes: 0, ranks: Ranks::Eight },
    Case { op: "put+quiet", bytes: 8, ranks: Ranks::TwoOverTcp },
    Case { op: "get", bytes: 8, ranks: Ranks::TwoOverTcp },
    Case { op: "fetch-add", bytes: 8, ranks: Ranks::TwoOverTcp },
    Case { op: "put+quiet", bytes: MIB, ranks: Ranks::TwoOverTcp },
    Case { op: "barrier", bytes: 0, ranks: Ranks::TwoOverTcp },
];

pub(in crate::compare) fn sections(report: &mut Report) -> String {
    [
        one_sided(report),
        collective(report, Collective::Allgather, "AllGather"),
        collective(report, Collective::Allreduce, "AllReduce"),
        start(report),
    ]
    .concat()
}

fn one_sided(report: &mut Report) -> String {
    let results = report.results;
    let cases = ONE_SIDED.into_iter().filter(|case| case.was_attempted(results, Program::Oshcc));
    let rows = cases.map(|case @ Case { op, bytes, ranks }| {
        let over_best = case.speed_up(results, Program::Oshcc, &OPEN_MPI);
        let over_openshmem = case.speed_up(results, Program::Oshcc, &[Program::OpenShmem]);
        [
            if bytes == 0 { op.to_owned() } else { format!("{op}, {}", size_name(bytes)) },
            ranks.to_string(),
            case.median(results, Program::Oshcc),
            case.median(results, Program::BenchShmem),
            case.median(results, Program::Mpi),
            case.median(results, Program::OpenShmem),
            ratio(over_best),
            report.judge_ratio(Some(targets::over_best(ranks)), over_best),
            ratio(over_openshmem),
            report.judge_ratio(targets::over_openshmem(bytes, ranks), over_openshmem),
        ]
    });
    section(
        "One-sided operations and the barrier",
        "Microseconds a call. *xlane in C*, *MPI* and *OpenSHMEM* are one program, `pgas_peers.c`, \
         built with our `oshcc` and on Open MPI; *in Rust* is `xlane bench shmem`. A ratio is Open \
         MPI's time over that of xlane in C, so a higher one is better.",
        [
            "Operation",
            "Ranks",
            "xlane in C",
            "In Rust",
            "MPI",
            "OpenSHMEM",
            "Over the better",
            "Target",
            "Over OpenSHMEM",
            "Target",
        ],
        rows,
    )
}

fn collective(report: &mut Report, collective: Collective, title: &str) -> String {
    let (results, op) = (report.results, collective.to_string());
    let mut rows = Vec::new();
    for ranks in [Ranks::Two, Ranks::Four, Ranks::TwoOverTcp] {
        for series @ Series(_, buffers) in Series::ALL.into_iter().filter(|it| it.0 == collective) {
            for bytes in SIZES {
                let (case, ours) = (Case { op: &op, bytes, ranks }, Program::Bench(series, bytes));
                if case.was_attempted(results, ours) {
                    let speed_up = case.speed_up(results, ours, &OPEN_MPI);
                    rows.push([
                        ranks.to_string(),
                        buffers.to_string(),
                        size_name(bytes),
                        case.median(results, ours),
                        case.median(results, Program::Mpi),
                        case.median(results, Program::OpenShmem),
                        ratio(speed_up),
                        report.judge_ratio(targets::collective(buffers, bytes, ranks), speed_up),
                    ]);
                }
            }
        }
    }
    let note = format!(
        "Microseconds a call, out of place, from `xlane bench {op}` with the loops of \
         `pgas_peers.c`. A ratio is Open MPI's better time over xlane's, so a higher one is better."
    );
    let header = ["Ranks", "Buffers", "Per rank", "xlane", "MPI", "OpenSHMEM", "Ratio", "Target"];
    section(title, &note, header, rows)
}

fn start(report: &mut Report) -> String {
    let case = Case { op: "start", bytes: 0, ranks: Ranks::SixtyFour };
    let row = case.was_attempted(report.results, Program::BenchShmem).then(|| {
        let times = case.times(report.results, Program::BenchShmem);
        let seconds = Spread::of(times.map(|(_, us)| us / 1e6));
        let verdict = report.judge_ratio(Some(targets::START_SECONDS), seconds);
        [case.ranks.to_string(), ratio(seconds), verdict]
    });
    section(
        "Starting a job",
        "From before the first rank's process starts, to the end of the first barrier.",
        ["Ranks", "Seconds", "Target"],
        row,
    )
}

/// One line of `pgas_peers.c`.
#[derive(Clone, Copy)]
struct Case<'a> {
    op: &'a str,
    /// From each rank.
    bytes: u64,
    ranks: Ranks,
}

impl Case<'_> {
    fn was_attempted(self, results: &Results, program: Program) -> bool {
        results.attempted(Job::Heap(program, self.ranks))
    }

    /// The microseconds of `program`, each with its round.
    fn times(self, results: &Results, program: Program) -> impl Iterator<Item = (u32, f64)> {
        let bytes = match program {
            Program::Bench(Series(collective, _), _) => collective.size(self.bytes, self.ranks),
            _ => self.bytes,
        };
        let rows = results.of(Job::Heap(program, self.ranks)).filter(move |row| {
            (row.text("op"), row.number("bytes")) == (Some(self.op), Some(bytes as f64))
                && row.fields.get("in_place") != Some(&true.into())
        });
        rows.filter_map(|row| Some((row.round, row.number("us")?)))
    }

    fn median(self, results: &Results, program: Program) -> String {
        figure(Spread::of(self.times(results, program).map(|(_, us)| us)).map(|it| it.median))
    }

    /// The time of each round's best rival, over ours in that round.
    fn speed_up(self, results: &Results, ours: Program, rivals: &[Program]) -> Option<Spread> {
        Spread::of(self.times(results, ours).filter_map(|(round, us)| {
            let theirs = rivals.iter().flat_map(|&rival| self.times(results, rival));
            let best = theirs.filter(|it| it.0 == round).map(|it| it.1).min_by(f64::total_cmp);
            Some(best? / us)
        }))
    }
}

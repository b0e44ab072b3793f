//! The Markdown report: every figure beside its peer, its limit and its target.

use std::collections::BTreeSet;

use clap::ValueEnum;

use super::faults::{self, Fault};
use super::markdown::{ABSENT, figure, section};
use super::matrix::{Job, Op, Path, Peer, Suite, Workload};
use super::results::Results;
use super::statistics::Spread;
use super::targets::{self, Target};
use super::{heap, ucx};

const MIB: f64 = 1024.0 * 1024.0;
const FROM_PYTHON: &str = "Every transfer engine is called from Python, unless a table says Rust. ";

pub(super) fn render(results: &Results) -> String {
    let mut report = Report { results, met: 0, judged: 0 };
    let body = [
        report.failures(),
        report.bandwidth(),
        report.streaming_share(),
        report.latency(),
        report.python_bandwidth(),
        report.python_latency(),
        report.connect(),
        report.idle(),
        report.without_peers(),
        report.peers(),
        report.limits(),
        report.latency_limits(),
        report.promises(),
        report.late_bytes(),
        heap::sections(&mut report),
        ucx::section_of(&mut report),
    ];
    let (peers, callers) = match (results.has(Suite::Transfers), results.has(Suite::Heap)) {
        (false, true) => ("Open MPI", ""),
        (true, true) => ("NIXL, Mooncake and Open MPI", FROM_PYTHON),
        (false, false) if results.has(Suite::Ucx) => ("NIXL and UCX", ""),
        (_, false) => ("NIXL and Mooncake", FROM_PYTHON),
    };
    format!(
        "# xlane beside {peers}\n\n\
         - Host: {}\n- Peers: `{}`\n- Rounds: {}\n- Targets met: {} of {}\n\n\
         {callers}A figure is the median over the rounds in which it was measured. A ratio is \
         taken within each round, against that round's best peer; its lowest and highest follow \
         in brackets.\n{}",
        results.host,
        results.host.peers.join("`, `"),
        results.rounds(),
        report.met,
        report.judged,
        body.concat(),
    )
}

pub(super) struct Report<'a> {
    pub(super) results: &'a Results,
    met: usize,
    judged: usize,
}

impl Report<'_> {
    fn failures(&self) -> String {
        let mut rows: Vec<_> = self
            .results
            .failures()
            .map(|row| [row.job.to_string(), row.round.to_string(), row.flaw().unwrap_or_default()])
            .collect();
        rows.dedup();
        section("Failed runs", "No figure below uses these.", ["Run", "Round", "Cause"], rows)
    }

    fn bandwidth(&mut self) -> String {
        let results = self.results;
        let rows = self.cells(&Workload::BULK).into_iter().map(|(path, workload, op)| {
            let job = Job::Python(path, workload, op);
            let duel = results.duel(path, workload, op);
            [
                self.route(path, job),
                format!("{workload} {op}"),
                figure(duel.xlane),
                figure(results.median(job, "first_gbps")),
                named(duel.peer),
                named(results.limit(path, workload).map(|limit| (limit.name, limit.value))),
                ratio(duel.ratio),
                self.judge_ratio(targets::ratio(path, workload, op), duel.ratio),
            ]
        });
        section(
            "Bandwidth",
            "In GB/s. *First* is the first transfer on a new link. *Host limit* is the bare \
             mechanism under the path, with no engine around it.",
            ["Path", "Workload", "xlane", "First", "Best peer", "Host limit", "Ratio", "Target"],
            rows,
        )
    }

    fn streaming_share(&mut self) -> String {
        let cells = self.cells(&[Workload::R1]).into_iter();
        let rows = cells.filter(|&(path, ..)| path == Path::Pooled).map(|(path, workload, op)| {
            let share = self.results.share(path, workload, op, targets::STREAMING_LIMIT);
            let verdict = self.judge_ratio(Some(targets::STREAMING_SHARE), share);
            [format!("{workload} {op}"), ratio(share), verdict]
        });
        let note = format!("Pooled bandwidth over that of `{}`.", targets::STREAMING_LIMIT);
        section("Share of the host's limit", &note, ["Workload", "Share", "Target"], rows)
    }

    fn latency(&mut self) -> String {
        let results = self.results;
        let rows = self.cells(&[Workload::Ping]).into_iter().map(|(path, workload, op)| {
            let job = Job::Python(path, workload, op);
            let duel = results.duel(path, workload, op);
            [
                self.route(path, job),
                op.to_string(),
                figure(duel.xlane),
                figure(results.median(job, "p99_us")),
                named(duel.peer),
                ratio(duel.ratio),
                self.judge_ratio(targets::ratio(path, workload, op), duel.ratio),
            ]
        });
        section(
            "Latency",
            "Microseconds for 4 KiB, so a lower ratio is better.",
            ["Path", "Op", "xlane", "p99", "Best peer", "Ratio", "Target"],
            rows,
        )
    }

    fn python_bandwidth(&mut self) -> String {
        section(
            "Bandwidth from Python and from Rust",
            "In GB/s. *Share* is the first over the second, within each round.",
            ["Path", "Workload", "Python", "Rust", "Share", "Target"],
            self.against_rust(&Workload::BULK, |python, rust| python / rust),
        )
    }

    fn python_latency(&mut self) -> String {
        section(
            "Latency from Python and from Rust",
            "Microseconds for 4 KiB. *Added* is the difference within each round.",
            ["Path", "Workload", "Python", "Rust", "Added", "Target"],
            self.against_rust(&[Workload::Ping], |python, rust| python - rust),
        )
    }

    fn against_rust(
        &mut self,
        workloads: &[Workload],
        compare: fn(f64, f64) -> f64,
    ) -> Vec<[String; 6]> {
        let results = self.results;
        let rows = self.cells(workloads).into_iter().map(|cell @ (path, workload, op)| {
            let median = |job| figure(results.median(job, workload.figures()[0]));
            let compared = results.against_rust(cell, compare);
            [
                path.title().to_owned(),
                format!("{workload} {op}"),
                median(Job::Python(path, workload, op)),
                median(Job::Rust(path, workload, op)),
                ratio(compared),
                self.judge_ratio(targets::python(workload), compared),
            ]
        });
        rows.collect()
    }

    fn connect(&self) -> String {
        let rows = self.cells(&[Workload::Connect]).into_iter().map(|(path, workload, op)| {
            let duel = self.results.duel(path, workload, op);
            let rust = figure(self.results.median(Job::Rust(path, workload, op), "us"));
            [path.title().into(), figure(duel.xlane), named(duel.peer), ratio(duel.ratio), rust]
        });
        section(
            "Connecting",
            "Microseconds from knowing the target's address to the end of a first 4 KiB transfer.",
            ["Path", "xlane", "Best peer", "Ratio", "xlane in Rust"],
            rows,
        )
    }

    fn idle(&mut self) -> String {
        let results = self.results;
        let mut rows = Vec::new();
        for op in Op::ALL {
            let ours = Path::ALL
                .map(|path| (format!("xlane {path}"), Job::Python(path, Workload::Idle, op)));
            let in_rust = Path::ALL
                .map(|path| (format!("xlane in Rust {path}"), Job::Rust(path, Workload::Idle, op)));
            let theirs =
                Peer::ALL.map(|peer| (peer.to_string(), Job::Peer(peer, Workload::Idle, op)));
            for (name, job) in ours.into_iter().chain(in_rust).chain(theirs) {
                if results.attempted(job) {
                    let initiator = results.median(job, "initiator_cpu_percent");
                    let target = results.median(job, "target_cpu_percent");
                    let busier = initiator.zip(target).map(|(a, b)| a.max(b));
                    let verdict =
                        self.judge(job.is_xlane().then_some(targets::IDLE_PERCENT), busier);
                    rows.push([name, figure(initiator), figure(target), verdict]);
                }
            }
        }
        section(
            "Idle",
            "Percent of a core, for a connected pair. NIXL is tuned for speed, so its target \
             spins; it can be told to sleep instead, at a cost in latency.",
            ["Engine", "Initiator", "Target side", "Target"],
            rows,
        )
    }

    fn without_peers(&mut self) -> String {
        let results = self.results;
        let mut rows = Vec::new();
        for workload in [Workload::Wake, Workload::Urgent, Workload::Submit, Workload::Scale] {
            for (path, _, op) in self.cells(&[workload]) {
                for Finding { what, value, detail, target } in findings(results, path, workload, op)
                {
                    let (path, verdict) = (path.title().to_owned(), self.judge(target, value));
                    rows.push([
                        what.to_owned(),
                        path,
                        op.to_string(),
                        figure(value),
                        detail,
                        verdict,
                    ]);
                }
            }
        }
        rows.sort_by(|a, b| a[0].cmp(&b[0]));
        section(
            "xlane alone",
            "From Rust: the Python harness has no such workloads.",
            ["Measure", "Path", "Op", "xlane", "Detail", "Target"],
            rows,
        )
    }

    fn peers(&self) -> String {
        let mut rows = Vec::new();
        for workload in Workload::BULK.into_iter().chain([Workload::Ping, Workload::Connect]) {
            for op in Op::ALL {
                let jobs = Peer::ALL.map(|peer| Job::Peer(peer, workload, op));
                if jobs.iter().any(|&job| self.results.attempted(job)) {
                    let median = |job| figure(self.results.median(job, workload.figures()[0]));
                    let unit = if workload.is_bulk() { "GB/s" } else { "µs" };
                    let [a, b, c, d] = jobs.map(median);
                    rows.push([format!("{workload} {op}, {unit}"), a, b, c, d]);
                }
            }
        }
        let [a, b, c, d] = Peer::ALL.map(|peer| peer.to_string());
        section("Every peer", "Each is tuned for the workload.", ["Workload", &a, &b, &c, &d], rows)
    }

    fn limits(&self) -> String {
        let columns = Workload::BULK.map(|workload| self.results.limits(workload));
        let mechanisms = columns.iter().max_by_key(|limits| limits.len()).into_iter().flatten();
        let rows = mechanisms.map(|wanted| {
            let [a, b, c, d] = columns.each_ref().map(|limits| {
                let same = limits.iter().find(|it| (it.name, it.op) == (wanted.name, wanted.op));
                figure(same.map(|limit| limit.value))
            });
            [format!("{} {}", wanted.name, wanted.op), a, b, c, d]
        });
        let [a, b, c, d] = Workload::BULK.map(|workload| workload.to_string());
        section(
            "The host's bandwidth",
            "In GB/s, on one thread (`x1`) or two (`x2`).",
            ["Mechanism", &a, &b, &c, &d],
            rows,
        )
    }

    fn latency_limits(&self) -> String {
        let limits = self.results.limits(Workload::Ping).into_iter();
        section(
            "The host's latency",
            "A cache line there and back, or 4 KiB and its acknowledgement.",
            ["Mechanism", "µs"],
            limits.map(|limit| [limit.name.to_owned(), figure(limit.value)]),
        )
    }

    fn promises(&self) -> String {
        let rows = Fault::value_variants().iter().filter_map(|&fault| {
            let jobs = Path::ALL.map(|path| Job::Promise(path, fault));
            let [a, b, c] = jobs.map(|job| {
                let endings: Vec<_> = self.results.of(job).filter_map(faults::ending).collect();
                match (self.results.attempted(job), endings.is_empty()) {
                    (false, _) => ABSENT.to_owned(),
                    (true, true) => "**FAILED**".to_owned(),
                    (true, false) => endings.join(", ").replace("Error", ""),
                }
            });
            let ran = jobs.iter().any(|&job| self.results.attempted(job));
            ran.then(|| [fault.title().to_owned(), a, b, c])
        });
        let [a, b, c] = Path::ALL.map(Path::title);
        section(
            "xlane's promises",
            "How each call ended, in order. A run fails on any other ending than was promised, \
             and on any byte out of place.",
            ["Accident", a, b, c],
            rows,
        )
    }

    fn late_bytes(&self) -> String {
        let mut rows = Vec::new();
        for (fault, op) in Fault::LATE.into_iter().zip(Op::ALL) {
            let ours = Path::ALL.map(|path| (format!("xlane {path}"), Job::Promise(path, fault)));
            let theirs = Peer::ALL.map(|peer| (peer.to_string(), Job::Fault(peer, fault)));
            for (name, job) in ours.into_iter().chain(theirs) {
                let Some(first) = self.results.of(job).next() else { continue };
                rows.push([
                    name,
                    op.to_string(),
                    faults::ending(first).unwrap_or(ABSENT).to_owned(),
                    figure(first.number("seconds")),
                    figure(self.results.median(job, "late_bytes").map(|bytes| bytes / 1e6)),
                ]);
            }
        }
        section(
            "After a timeout",
            "The target is frozen, a transfer returns, the caller reuses its buffer, and the \
             target resumes. A late read overwrites the reused buffer; a late write delivers it.",
            ["Engine", "Op", "The call ended in", "After s", "MB corrupted"],
            rows,
        )
    }

    /// The combinations on which xlane was run.
    fn cells(&self, workloads: &[Workload]) -> Vec<(Path, Workload, Op)> {
        let mut cells = Vec::new();
        for path in Path::ALL {
            for &workload in workloads {
                cells.extend(Op::ALL.map(|op| (path, workload, op)));
            }
        }
        cells.retain(|&(path, workload, op)| {
            let jobs = [Job::Python, Job::Rust].map(|job| job(path, workload, op));
            jobs.into_iter().any(|job| self.results.attempted(job))
        });
        cells
    }

    /// The path's title, with the mechanism that xlane chose where it has a choice.
    fn route(&self, path: Path, job: Job) -> String {
        let taken: BTreeSet<_> = self.results.of(job).filter_map(|row| row.text("path")).collect();
        if path.mechanisms().len() == 1 || taken.is_empty() {
            return path.title().to_owned();
        }
        format!("{} ({})", path.title(), Vec::from_iter(taken).join(", "))
    }

    pub(super) fn judge_ratio(&mut self, target: Option<Target>, ratio: Option<Spread>) -> String {
        self.judge(target, ratio.map(|ratio| ratio.median))
    }

    /// States the target with its verdict, and counts both.
    fn judge(&mut self, target: Option<Target>, value: Option<f64>) -> String {
        let Some(target) = target else { return String::new() };
        self.judged += 1;
        match value.map(|value| target.is_met_by(value)) {
            Some(true) => {
                self.met += 1;
                format!("{target} met")
            }
            Some(false) => format!("{target} **MISSED**"),
            None => format!("{target} **not measured**"),
        }
    }
}

/// One figure from a workload that only xlane runs.
struct Finding {
    what: &'static str,
    value: Option<f64>,
    detail: String,
    target: Option<Target>,
}

fn findings(results: &Results, path: Path, workload: Workload, op: Op) -> Vec<Finding> {
    let median = |key| results.median(Job::Rust(path, workload, op), key);
    match workload {
        Workload::Wake => vec![Finding {
            what: "wake: 4 KiB after idling, µs",
            value: median("us"),
            detail: format!("p99 {}", figure(median("p99_us"))),
            target: None,
        }],
        Workload::Urgent => vec![Finding {
            what: "urgent: 4 KiB behind 2 GiB, % of its time",
            value: median("percent"),
            detail: format!("{} of {} µs", figure(median("us")), figure(median("bulk_us"))),
            target: Some(targets::URGENT_PERCENT),
        }],
        Workload::Submit => vec![Finding {
            what: "submit: caller held by 100,000 pieces, µs",
            value: median("us"),
            detail: String::new(),
            target: Some(targets::SUBMIT_US),
        }],
        Workload::Scale => vec![
            Finding {
                what: "scale: time for ten times the pieces, ×",
                value: median("time_ratio"),
                detail: format!("{} pieces", figure(median("pieces"))),
                target: Some(targets::SCALE_TIME_RATIO),
            },
            Finding {
                what: "scale: memory beyond the regions, MiB",
                value: median("overhead_bytes").map(|bytes| bytes / MIB),
                detail: format!("{} pieces", figure(median("pieces"))),
                target: median("budget_bytes").map(|bytes| Target::AtMost(bytes / MIB)),
            },
        ],
        _ => Vec::new(),
    }
}

fn named(entry: Option<(impl std::fmt::Display, f64)>) -> String {
    entry.map_or(ABSENT.to_owned(), |(name, value)| format!("{} {name}", figure(value)))
}

pub(super) fn ratio(spread: Option<Spread>) -> String {
    spread.map_or(ABSENT.to_owned(), |Spread { median, min, max }| {
        let to = if min < 0.0 { " to " } else { "–" };
        format!("{} ({}{to}{})", figure(median), figure(min), figure(max))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compare::fixture;

    /// Asserts that the fixture's report has each of these lines, padding aside.
    #[track_caller]
    fn check(expected: &[&str]) {
        let report = render(&fixture::results());
        let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
        for line in expected {
            assert!(report.lines().any(|it| squeeze(it) == *line), "no `{line}` in\n{report}");
        }
    }

    #[test]
    fn figures_stand_beside_their_peers_limits_and_targets() {
        check(&[
            "| Pooled | r1 read | 15.0 | 7.00 | 6.50 NIXL shm | 20.0 streaming-shared-x2 \
             | 2.00 (1.25–3.00) | ≥ 1.5 met |",
            "| TCP | tiny write | 0.880 | n/a | 0.080 NIXL tcp | n/a | 11.0 (11.0–11.0) \
             | ≥ 12 **MISSED** |",
            "| r1 read | 0.750 (0.500–0.800) | ≥ 0.8 **MISSED** |",
            "| Pooled | read | 1.25 | 3.00 | 5.00 NIXL cma | 0.250 (0.250–0.250) \
             | ≤ 0.2 **MISSED** |",
            "| xlane tcp | 0.100 | 0.600 | < 0.5 **MISSED** |",
            "| scale: memory beyond the regions, MiB | Pooled | read | 32.0 | 1000000 pieces \
             | ≤ 128 met |",
            "- Host: Test CPU, 2 cores, Linux 6.1",
            "- Targets met: 7 of 21",
        ]);
    }

    #[test]
    fn python_is_set_against_rust_within_each_round() {
        check(&[
            "| Pooled | r1 read | 15.0 | 16.0 | 0.938 (0.800–1.00) | ≥ 0.95 **MISSED** |",
            "| Pooled | ping read | 1.25 | 1.50 | −0.250 (−0.250 to −0.250) | < 2 met |",
        ]);
    }

    #[test]
    fn the_heap_is_set_against_each_rounds_better_half_of_open_mpi() {
        check(&[
            "| get, 8 B | 2 | 0.030 | n/a | 0.050 | 0.070 | 1.62 (1.25–2.00) | ≥ 1 met \
             | 2.88 (1.25–4.50) | ≥ 2 met |",
            "| 2 | ordinary | 4 KiB | 4.00 | 5.00 | n/a | 1.25 (1.25–1.25) | ≥ 1.5 **MISSED** |",
            "| 64 | 0.500 (0.500–0.500) | < 2 met |",
        ]);
    }

    #[test]
    fn a_failed_run_is_listed_and_meets_no_target() {
        check(&[
            "| NIXL shm r1 read | 3 | the bytes failed verification |",
            "| xlane caller big read | 1 | killed \\| twice |",
            "| Caller-owned | big read | n/a | n/a | n/a | n/a | n/a | ≥ 1 **not measured** |",
        ]);
    }

    #[test]
    fn a_fault_shows_how_much_was_corrupted() {
        check(&[
            "| Mooncake | write | RuntimeError | 5.30 | 288 |",
            "| xlane tcp | write | UnconfirmedError | 5.00 | 0 |",
            "| A buffer is reused after a write | **FAILED** | n/a | Unconfirmed, success |",
        ]);
    }

    #[test]
    fn what_was_not_run_has_no_section() {
        assert!(!render(&fixture::results()).contains("## Connecting"));
    }
}

//! Which jobs run, and in what order.

use clap::ValueEnum;

use super::faults::Fault;
use super::heap::Ranks;
use super::matrix::{Job, Op, Path, Peer, Suite, Workload};
use super::ucx;

#[derive(clap::Args)]
pub(super) struct Selection {
    /// Interleaved rounds; a ratio is the median over them
    #[arg(long, default_value_t = 5)]
    rounds: u32,
    /// Run this part of the comparison [default: whichever other flags narrow, else all]
    #[arg(long = "suite", value_name = "SUITE", value_delimiter = ',')]
    suites: Vec<Suite>,
    /// Run the heap only with these numbers of ranks
    #[arg(long, value_name = "N", value_delimiter = ',')]
    ranks: Vec<Ranks>,
    /// Run only these workloads, each in every round
    #[arg(long = "workload", value_name = "WORKLOAD", value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// Run only these paths, and their peers
    #[arg(long = "path", value_name = "PATH", value_delimiter = ',')]
    paths: Vec<Path>,
    /// Run only this direction
    #[arg(long = "op", value_name = "OP", value_delimiter = ',')]
    ops: Vec<Op>,
    /// Run only xlane: install no peer, and measure no limit
    #[arg(long)]
    pub(super) alone: bool,
    /// Also hold xlane to its promises in every accident, and reuse the peers' buffers after a
    /// timeout; with `--rounds 0`, do only that
    #[arg(long)]
    faults: bool,
}

impl Selection {
    /// Every job with its round, in running order.
    pub(super) fn plan(&self) -> Vec<(u32, Job)> {
        let mut plan = Vec::new();
        for round in 1..=self.rounds {
            let mut jobs: Vec<_> = chosen(&self.workloads)
                .flat_map(|workload| self.jobs(workload))
                .chain(chosen(&self.ranks).flat_map(heap_jobs))
                .chain(ucx::jobs())
                .filter(|&job| self.includes(job.suite()) && (round == 1 || self.repeats(job)))
                .collect();
            // Nobody always runs first, so a steady drift favours nobody.
            if round % 2 == 0 {
                jobs.reverse();
            }
            plan.extend(jobs.into_iter().map(|job| (round, job)));
        }
        if self.faults {
            for &fault in Fault::value_variants() {
                plan.extend(chosen(&self.paths).map(|path| (1, Job::Promise(path, fault))));
            }
            for fault in Fault::LATE {
                plan.extend(self.peers().map(|peer| (1, Job::Fault(peer, fault))));
            }
        }
        plan.retain(|(_, job)| job.is_xlane() || !self.alone);
        plan
    }

    fn includes(&self, suite: Suite) -> bool {
        let is_named = |suite| {
            let is_narrowed = match suite {
                Suite::Transfers => self.workloads.len() + self.paths.len() + self.ops.len() > 0,
                Suite::Heap => !self.ranks.is_empty(),
                Suite::Ucx => false,
            };
            is_narrowed || self.suites.contains(&suite)
        };
        is_named(suite) || !Suite::value_variants().iter().copied().any(is_named)
    }

    /// Keeps the jobs that are divided by each other close together in time.
    fn jobs(&self, workload: Workload) -> Vec<Job> {
        let mut jobs = Vec::new();
        for (index, op) in chosen(&self.ops).enumerate() {
            if index > 0 && matches!(workload, Workload::Connect | Workload::Idle) {
                break;
            }
            for path in chosen(&self.paths) {
                jobs.push(Job::Rust(path, workload, op));
                let peers = path.peers().map(|peer| Job::Peer(peer, workload, op));
                for job in [Job::Python(path, workload, op)].into_iter().chain(peers) {
                    if workload.has_peers() && !jobs.contains(&job) {
                        jobs.push(job);
                    }
                }
            }
            if index == 0 && (workload.is_bulk() || workload == Workload::Ping) {
                jobs.push(Job::Limits(workload));
            }
        }
        jobs
    }

    /// Slow jobs that feed no ratio between programs run once, unless asked for by name.
    fn repeats(&self, job: Job) -> bool {
        match job {
            Job::Python(_, workload, _) | Job::Rust(_, workload, _) | Job::Peer(_, workload, _) => {
                !self.workloads.is_empty() || (workload.has_peers() && workload != Workload::Idle)
            }
            Job::Limits(workload) => {
                workload == Workload::R1 && chosen(&self.paths).any(|path| path == Path::Pooled)
            }
            Job::Promise(..) | Job::Fault(..) => false,
            Job::Heap(..) | Job::Ucx(..) => true,
        }
    }

    fn peers(&self) -> impl Iterator<Item = Peer> {
        let wanted = |peer: &Peer| chosen(&self.paths).any(|path| path.peers().contains(peer));
        Peer::ALL.into_iter().filter(wanted)
    }
}

fn heap_jobs(ranks: Ranks) -> impl Iterator<Item = Job> {
    ranks.programs().into_iter().map(move |program| Job::Heap(program, ranks))
}

/// The values that a filter lets through; an empty one lets through all.
fn chosen<T: ValueEnum + Copy + PartialEq>(filter: &[T]) -> impl Iterator<Item = T> {
    T::value_variants().iter().copied().filter(|value| filter.is_empty() || filter.contains(value))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        selection: Selection,
    }

    fn plan(args: &str) -> Vec<String> {
        let command = Command::parse_from(["compare"].into_iter().chain(args.split_whitespace()));
        command.selection.plan().iter().map(|(round, job)| format!("{round} {job}")).collect()
    }

    #[test]
    fn one_cell_runs_with_its_peers_in_alternating_order() {
        assert_eq!(
            plan("--workload tiny --path tcp --op read --rounds 2"),
            [
                "1 xlane in Rust tcp tiny read",
                "1 xlane tcp tiny read",
                "1 NIXL tcp tiny read",
                "1 Mooncake tiny read",
                "1 limits tiny",
                "2 Mooncake tiny read",
                "2 NIXL tcp tiny read",
                "2 xlane tcp tiny read",
                "2 xlane in Rust tcp tiny read",
            ]
        );
    }

    #[test]
    fn the_heap_runs_with_the_rest_or_by_itself() {
        assert_eq!(
            plan("--ranks 8,64 --rounds 1"),
            [
                "1 xlane bench shmem, 8 ranks",
                "1 OpenSHMEM, 8 ranks",
                "1 xlane in C, 8 ranks",
                "1 MPI, 8 ranks",
                "1 xlane bench shmem, 64 ranks",
            ]
        );
        let parts =
            ["transfers", "heap", "ucx"].map(|it| plan(&format!("--suite {it} --rounds 1")));
        assert!(parts[1].iter().all(|line| line.ends_with("ranks")));
        assert_eq!(parts.concat(), plan("--rounds 1"));
    }

    #[test]
    fn alone_runs_only_xlane() {
        assert_eq!(
            plan("--workload r1 --path pooled --op read --rounds 1 --alone"),
            ["1 xlane in Rust pooled r1 read", "1 xlane pooled r1 read"]
        );
    }

    #[test]
    fn xlane_meets_every_fault_and_the_peers_the_late_ones() {
        let plan = plan("--path tcp --rounds 0 --faults");
        let (ours, theirs) = plan.split_at(8);
        assert!(ours.iter().all(|line| line.starts_with("1 xlane tcp")), "{ours:?}");
        assert_eq!(
            theirs,
            [
                "1 NIXL tcp late_read",
                "1 Mooncake late_read",
                "1 NIXL tcp late_write",
                "1 Mooncake late_write",
            ]
        );
    }

    #[test]
    fn only_what_feeds_a_ratio_repeats_unless_named() {
        let runs = |args, job| plan(args).iter().filter(|line| line.ends_with(job)).count();
        assert_eq!(runs("", "NIXL shm big write"), 5);
        assert_eq!(runs("", "limits r1"), 5);
        assert_eq!(runs("", "Rust tcp urgent read"), 1);
        assert_eq!(runs("--workload urgent", "Rust tcp urgent read"), 5);
        assert_eq!(runs("", "xlane tcp urgent read"), 0);
        assert_eq!(runs("", "Mooncake urgent read"), 0);
    }
}

//! Which jobs run, and in what order.

use clap::ValueEnum;

use super::matrix::{Job, Op, Path, Peer, Workload};

#[derive(clap::Args)]
pub(super) struct Selection {
    /// Interleaved rounds; a ratio is the median over them
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Run only these workloads, each in every round
    #[arg(long = "workload", value_name = "WORKLOAD", value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// Run only these paths, and their peers
    #[arg(long = "path", value_name = "PATH", value_delimiter = ',')]
    paths: Vec<Path>,
    /// Run only this direction
    #[arg(long = "op", value_name = "OP", value_delimiter = ',')]
    ops: Vec<Op>,
    /// Also show what the peers do when a buffer is reused after a timeout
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
                .filter(|&job| round == 1 || self.repeats(job))
                .collect();
            // Nobody always runs first, so a steady drift favours nobody.
            if round % 2 == 0 {
                jobs.reverse();
            }
            plan.extend(jobs.into_iter().map(|job| (round, job)));
        }
        if self.faults {
            for op in chosen(&self.ops) {
                plan.extend(self.peers().map(|peer| (1, Job::Fault(peer, op))));
            }
        }
        plan
    }

    /// Keeps the jobs that are divided by each other close together in time.
    fn jobs(&self, workload: Workload) -> Vec<Job> {
        let mut jobs = Vec::new();
        for (index, op) in chosen(&self.ops).enumerate() {
            if index > 0 && matches!(workload, Workload::Connect | Workload::Idle) {
                break;
            }
            for path in chosen(&self.paths) {
                jobs.push(Job::Xlane(path, workload, op));
                for job in path.peers().map(|peer| Job::Peer(peer, workload, op)) {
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
            Job::Xlane(_, workload, _) | Job::Peer(_, workload, _) => {
                !self.workloads.is_empty() || (workload.has_peers() && workload != Workload::Idle)
            }
            Job::Limits(workload) => {
                workload == Workload::R1 && chosen(&self.paths).any(|path| path == Path::Pooled)
            }
            Job::Fault(..) => false,
        }
    }

    fn peers(&self) -> impl Iterator<Item = Peer> {
        let wanted = |peer: &Peer| chosen(&self.paths).any(|path| path.peers().contains(peer));
        Peer::ALL.into_iter().filter(wanted)
    }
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
            plan("--workload tiny --path tcp --op read --rounds 2 --faults"),
            [
                "1 xlane tcp tiny read",
                "1 NIXL tcp tiny read",
                "1 Mooncake tiny read",
                "1 limits tiny",
                "2 Mooncake tiny read",
                "2 NIXL tcp tiny read",
                "2 xlane tcp tiny read",
                "1 NIXL tcp late read",
                "1 Mooncake late read",
            ]
        );
    }

    #[test]
    fn only_what_feeds_a_ratio_repeats_unless_named() {
        let runs = |args, job| plan(args).iter().filter(|line| line.ends_with(job)).count();
        assert_eq!(runs("", "NIXL shm big write"), 5);
        assert_eq!(runs("", "limits r1"), 5);
        assert_eq!(runs("", "xlane tcp urgent read"), 1);
        assert_eq!(runs("--workload urgent", "xlane tcp urgent read"), 5);
        assert_eq!(runs("", "Mooncake urgent read"), 0);
    }
}

//! Medians and ratios over rounds. The host's speed drifts, so division stays within a round.

use super::matrix::{Job, Op, Path, Peer, Workload};
use super::results::{Results, Row};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Spread {
    pub(super) median: f64,
    pub(super) min: f64,
    pub(super) max: f64,
}

impl Spread {
    pub(super) fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<_> = values.collect();
        values.sort_by(f64::total_cmp);
        let (&min, &max) = (values.first()?, values.last()?);
        let median = values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]);
        Some(Self { median, min, max })
    }
}

/// xlane against the best peer, both from Python, on one path, workload and direction.
pub(super) struct Duel {
    pub(super) xlane: Option<f64>,
    /// The peer with the best median, and that median.
    pub(super) peer: Option<(Peer, f64)>,
    /// xlane's figure over that of whichever peer was best in the same round.
    pub(super) ratio: Option<Spread>,
}

/// A mechanism of `limits.c`, with its median.
pub(super) struct Limit<'a> {
    pub(super) name: &'a str,
    pub(super) op: &'a str,
    pub(super) value: f64,
}

impl Results {
    pub(super) fn spread(&self, job: Job, key: &str) -> Option<Spread> {
        Spread::of(self.of(job).filter_map(|row| row.number(key)))
    }

    pub(super) fn median(&self, job: Job, key: &str) -> Option<f64> {
        self.spread(job, key).map(|spread| spread.median)
    }

    pub(super) fn duel(&self, path: Path, workload: Workload, op: Op) -> Duel {
        let key = workload.figures()[0];
        let xlane = Job::Python(path, workload, op);
        let peers = path.peers().map(|peer| (peer, Job::Peer(peer, workload, op)));
        let medians = peers.iter().filter_map(|&(peer, job)| Some((peer, self.median(job, key)?)));
        Duel {
            xlane: self.median(xlane, key),
            peer: best(workload, medians, |&(_, median)| median),
            ratio: self.ratio(xlane, workload, |row| peers.iter().any(|&(_, job)| row.job == job)),
        }
    }

    /// xlane's bandwidth over that of one mechanism of `limits.c`.
    pub(super) fn share(&self, path: Path, workload: Workload, op: Op, of: &str) -> Option<Spread> {
        self.ratio(Job::Python(path, workload, op), workload, |row| {
            row.job == Job::Limits(workload) && row.text("transport") == Some(of)
        })
    }

    /// What `compare` makes of xlane's figures from Python and from Rust in the same round.
    pub(super) fn against_rust(
        &self,
        (path, workload, op): (Path, Workload, Op),
        compare: fn(f64, f64) -> f64,
    ) -> Option<Spread> {
        Spread::of(self.of(Job::Python(path, workload, op)).filter_map(|row| {
            let rust = self.of(Job::Rust(path, workload, op)).find(|it| it.round == row.round)?;
            Some(compare(headline(row, workload)?, headline(rust, workload)?))
        }))
    }

    /// Every mechanism of `limits.c`, in the order that it prints them.
    pub(super) fn limits(&self, workload: Workload) -> Vec<Limit<'_>> {
        let rows = || self.of(Job::Limits(workload));
        let mut limits: Vec<Limit> = Vec::new();
        for (name, op) in rows().filter_map(mechanism) {
            let same = rows().filter(|row| mechanism(row) == Some((name, op)));
            if !limits.iter().any(|limit| (limit.name, limit.op) == (name, op))
                && let Some(spread) = Spread::of(same.filter_map(|row| headline(row, workload)))
            {
                limits.push(Limit { name, op, value: spread.median });
            }
        }
        limits
    }

    /// The best that the bare mechanism under `path` did.
    pub(super) fn limit(&self, path: Path, workload: Workload) -> Option<Limit<'_>> {
        let limits = self.limits(workload).into_iter();
        let family = limits.filter(|limit| limit.name.starts_with(path.limit_family()));
        best(workload, family, |limit| limit.value)
    }

    fn ratio(
        &self,
        job: Job,
        workload: Workload,
        is_rival: impl Fn(&Row) -> bool,
    ) -> Option<Spread> {
        Spread::of(self.of(job).filter_map(|row| {
            let rivals = self
                .rows
                .iter()
                .filter(|other| {
                    other.round == row.round && is_rival(other) && other.flaw().is_none()
                })
                .filter_map(|rival| headline(rival, workload));
            Some(headline(row, workload)? / best(workload, rivals, |&figure| figure)?)
        }))
    }
}

fn mechanism(row: &Row) -> Option<(&str, &str)> {
    row.text("transport").zip(row.text("op"))
}

fn headline(row: &Row, workload: Workload) -> Option<f64> {
    row.number(workload.figures()[0])
}

/// The highest bandwidth, or the lowest time.
fn best<T>(
    workload: Workload,
    candidates: impl Iterator<Item = T>,
    figure: impl Fn(&T) -> f64,
) -> Option<T> {
    let order = |a: &T, b: &T| figure(a).total_cmp(&figure(b));
    if workload.is_bulk() { candidates.max_by(order) } else { candidates.min_by(order) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compare::fixture;

    #[test]
    fn an_even_count_has_its_median_between_the_middle_two() {
        let spread = Spread::of([9.0, 1.0, 2.0, 4.0].into_iter());
        assert_eq!(spread, Some(Spread { median: 3.0, min: 1.0, max: 9.0 }));
        assert_eq!(Spread::of(std::iter::empty()), None);
    }

    #[test]
    fn a_ratio_is_taken_against_each_rounds_best_verified_peer() {
        let duel = fixture::results().duel(Path::Pooled, Workload::R1, Op::Read);
        assert_eq!(duel.ratio, Some(Spread { median: 2.0, min: 1.25, max: 3.0 }));
        assert_eq!(duel.peer, Some((Peer::NixlShm, 6.5)));
    }

    #[test]
    fn the_best_latency_is_the_lowest() {
        let duel = fixture::results().duel(Path::Pooled, Workload::Ping, Op::Read);
        assert_eq!(duel.peer, Some((Peer::NixlCma, 5.0)));
        assert_eq!(duel.ratio.unwrap().median, 0.25);
    }
}

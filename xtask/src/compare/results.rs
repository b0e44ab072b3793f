//! The raw record of a comparison: a JSON line for the host, then one for each measurement.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::host::Host;
use super::matrix::{Job, Suite, Workload};
use super::sandbox::Outcome;
use super::ucx::Contestant;

/// A line as its driver printed it, with the round and the job that it came from.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Row {
    pub(super) round: u32,
    pub(super) job: Job,
    #[serde(flatten)]
    pub(super) fields: Map<String, Value>,
}

impl Row {
    pub(super) fn number(&self, key: &str) -> Option<f64> {
        self.fields.get(key)?.as_f64()
    }

    pub(super) fn text(&self, key: &str) -> Option<&str> {
        self.fields.get(key)?.as_str()
    }

    /// Why this row must not be used, if it must not.
    pub(super) fn flaw(&self) -> Option<String> {
        if let Some(error) = self.text("error") {
            return Some(error.to_owned());
        }
        // `ucx_perftest` checks no bytes.
        let is_exempt = matches!(
            self.job,
            Job::Promise(..) | Job::Fault(..) | Job::Ucx(_, Contestant::Perftest)
        );
        if !is_exempt && self.fields.get("verified") != Some(&Value::Bool(true)) {
            return Some("the bytes failed verification".to_owned());
        }
        let figures = match self.job.suite() {
            Suite::Transfers => self.job.workload().map_or(&[][..], Workload::figures),
            Suite::Heap => &["us"],
            Suite::Ucx => &["gbps"],
        };
        if let Some(key) = figures.iter().find(|key| self.number(key).is_none()) {
            return Some(format!("it reported no `{key}`"));
        }
        let taken = self.text("path").unwrap_or("unnamed");
        (!self.job.path()?.mechanisms().contains(&taken))
            .then(|| format!("it took the {taken} path instead"))
    }
}

/// The rows that a job printed. A job that failed yields at least one flawed row, and no other.
pub(super) fn interpret(round: u32, job: Job, outcome: Result<Outcome>) -> Vec<Row> {
    let Outcome { stdout, failure } = outcome.unwrap_or_else(|error| Outcome {
        stdout: String::new(),
        failure: Some(format!("{error:#}")),
    });
    let mut rows: Vec<_> = stdout
        .lines()
        .filter_map(|line| Some(Row { round, job, fields: serde_json::from_str(line).ok()? }))
        .collect();
    if rows.is_empty() {
        let error = failure.unwrap_or_else(|| "it printed no JSON line".to_owned());
        return vec![Row { round, job, fields: Map::from_iter([("error".into(), error.into())]) }];
    }
    let breach = if let Job::Promise(_, fault) = job { fault.breach(&rows) } else { None };
    if let Some(failure) = failure.or(breach) {
        for row in rows.iter_mut().filter(|row| row.flaw().is_none()) {
            row.fields.insert("error".into(), failure.as_str().into());
        }
    }
    rows
}

/// A few words on one job's rows, for the progress log.
pub(super) fn digest(rows: &[Row]) -> String {
    if let Some(flaw) = rows.iter().find_map(Row::flaw) {
        return format!("FAILED: {flaw}");
    }
    match rows {
        [row] if let Some(workload) = row.job.workload() => {
            let headline = workload.figures()[0];
            format!("{headline} {}", row.fields[headline])
        }
        _ => format!("{} rows", rows.len()),
    }
}

/// Writes rows as they come, so that an interrupted run keeps what it measured.
pub(super) struct Recorder(File);

impl Recorder {
    pub(super) fn create(path: &Path, host: &Host) -> Result<Self> {
        let file =
            File::create(path).with_context(|| format!("cannot create {}", path.display()))?;
        let mut recorder = Self(file);
        recorder.append(&[host])?;
        Ok(recorder)
    }

    pub(super) fn append(&mut self, records: &[impl Serialize]) -> Result<()> {
        for record in records {
            let line = serde_json::to_string(record)? + "\n";
            self.0.write_all(line.as_bytes()).context("cannot record a result")?;
        }
        Ok(())
    }
}

#[derive(Debug)]
pub(super) struct Results {
    pub(super) host: Host,
    pub(super) rows: Vec<Row>,
}

impl Results {
    pub(super) fn load(path: &Path) -> Result<Self> {
        let read = || -> Result<Self> {
            let text = fs::read_to_string(path)?;
            let mut lines = text.lines();
            let host = serde_json::from_str(lines.next().context("it is empty")?)
                .context("line 1 does not describe a host")?;
            let rows = lines.zip(2..).map(|(line, number)| {
                serde_json::from_str(line).with_context(|| format!("line {number} is not a result"))
            });
            Ok(Self { host, rows: rows.collect::<Result<_>>()? })
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Adds the rows at `path`, so that a long comparison can be made in parts.
    pub(super) fn join(mut self, path: &Path) -> Result<Self> {
        let Self { host, rows } = Self::load(path)?;
        ensure!(host == self.host, "{} is from another host, or other peers", path.display());
        // Its rounds ran at another time, so no ratio may pair them with these.
        let earlier = self.rows.iter().map(|row| row.round).max().unwrap_or(0);
        self.rows.extend(rows.into_iter().map(|row| Row { round: earlier + row.round, ..row }));
        Ok(self)
    }

    /// The rows of `job` that can be trusted.
    pub(super) fn of(&self, job: Job) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(move |row| row.job == job && row.flaw().is_none())
    }

    pub(super) fn attempted(&self, job: Job) -> bool {
        self.rows.iter().any(|row| row.job == job)
    }

    pub(super) fn failures(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(|row| row.flaw().is_some())
    }

    /// The most times that an engine ran one workload.
    pub(super) fn rounds(&self) -> usize {
        let is_timed = |job: &Job| job.workload().is_some() || job.suite() != Suite::Transfers;
        let rounds = |job| {
            let rows = self.rows.iter().filter(|row| row.job == job);
            rows.map(|row| row.round).collect::<BTreeSet<_>>().len()
        };
        self.rows.iter().map(|row| row.job).filter(is_timed).map(rounds).max().unwrap_or(0)
    }

    pub(super) fn has(&self, suite: Suite) -> bool {
        self.rows.iter().any(|row| row.job.suite() == suite)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compare::fixture;
    use crate::compare::matrix::{Op, Path};

    fn digest_of(stdout: &str, failure: Option<&str>) -> String {
        let outcome = Outcome { stdout: stdout.into(), failure: failure.map(String::from) };
        digest(&interpret(1, Job::Python(Path::Caller, Workload::R1, Op::Read), Ok(outcome)))
    }

    #[test]
    fn only_a_verified_complete_row_from_a_clean_exit_counts() {
        let good = r#"{"path": "cma", "gbps": 9.5, "verified": true}"#;
        let with = |from, to| digest_of(&good.replace(from, to), None);
        assert_eq!(digest_of(good, None), "gbps 9.5");
        assert_eq!(digest_of(good, Some("killed")), "FAILED: killed");
        assert_eq!(digest_of("chatter", None), "FAILED: it printed no JSON line");
        assert_eq!(with("true", "false"), "FAILED: the bytes failed verification");
        assert_eq!(with("gbps", "us"), "FAILED: it reported no `gbps`");
        assert_eq!(with("cma", "pooled"), "FAILED: it took the pooled path instead");
    }

    #[test]
    fn a_record_reads_back_and_a_bad_line_is_named() {
        let dir = xshell::Shell::new().unwrap().create_temp_dir().unwrap();
        let path = dir.path().join("results.jsonl");
        let written = fixture::results();
        let mut recorder = Recorder::create(&path, &written.host).unwrap();
        recorder.append(&written.rows).unwrap();
        assert_eq!(format!("{:?}", Results::load(&path).unwrap()), format!("{written:?}"));

        let twice = fixture::results().join(&path).unwrap();
        assert_eq!((twice.rounds(), twice.rows[written.rows.len()].round), (6, 4));
        let mut elsewhere = fixture::results();
        elsewhere.host.cores += 1;
        assert!(elsewhere.join(&path).unwrap_err().to_string().contains("another host"));

        recorder.append(&["stray"]).unwrap();
        let error = format!("{:#}", Results::load(&path).unwrap_err());
        assert!(error.contains(&format!("line {} is not", written.rows.len() + 2)), "{error}");
    }
}

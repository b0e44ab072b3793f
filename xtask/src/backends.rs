//! Which back ends the device suite ran on, and why it skipped the others.
//!
//! Each of its tests appends a line to a file: its target and, if it was skipped, a tab and why.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use xshell::cmd;

use crate::suites;
use crate::workspace::Workspace;

const RECORD_VARIABLE: &str = "XLANE_TEST_RECORD";
/// These need no hardware, so they have no excuse.
const REQUIRED: [&str; 3] = ["host", "ascend stand-in", "cuda stand-in"];
const ACCELERATORS: [&str; 2] = ["ascend", "cuda"];

/// A line of `xlane doctor --json`.
#[derive(Deserialize)]
struct Finding {
    name: String,
    works: bool,
    detail: String,
}

fn record_file(workspace: &Workspace) -> PathBuf {
    workspace.metadata.target_directory.join("tmp/back-ends.tsv").into()
}

/// Runs every test program but the conformance suite's, and keeps their record.
pub(crate) fn record(workspace: &Workspace) -> Result<()> {
    let file = record_file(workspace);
    workspace.sh.write_file(&file, "")?;
    let mut tests =
        suites::programs(&suites::build(workspace)?, |name| name != suites::CONFORMANCE);
    tests
        .iter_mut()
        .try_for_each(|test| suites::pass(test.arg("--test-threads=2").env(RECORD_VARIABLE, &file)))
}

/// Prints what was [recorded](record).
pub(crate) fn report(workspace: &Workspace) -> Result<()> {
    let (sh, artifacts) = (&workspace.sh, suites::build(workspace)?);
    let xlane = (artifacts.iter())
        .filter(|built| built.target.name == "xlane" && !built.profile.test)
        .find_map(|built| built.executable.as_ref())
        .context("Cargo built no `xlane`")?;
    // Given a secret, it makes none in the user's home.
    let doctor = cmd!(sh, "{xlane} doctor --json").env("XLANE_SECRET", "not used by any link");
    let doctor = doctor.env("UCX_NET_DEVICES", "lo");
    let findings =
        doctor.read()?.lines().map(serde_json::from_str).collect::<Result<Vec<_>, _>>()?;
    for (target, outcome) in rows(&sh.read_file(record_file(workspace))?, &findings)? {
        eprintln!("    {target:<18}{outcome}");
    }
    Ok(())
}

fn rows(record: &str, findings: &[Finding]) -> Result<Vec<(String, String)>> {
    let mut counts = BTreeMap::<_, u32>::new();
    for line in record.lines() {
        let key = line.split_once('\t').map_or((line, None), |(target, why)| (target, Some(why)));
        *counts.entry(key).or_default() += 1;
    }
    let outcomes = |target: &str| {
        let own = counts.iter().filter(|((name, _), _)| *name == target);
        Vec::from_iter(own.map(|((_, why), count)| match why {
            None => (target.to_owned(), format!("ran {count} of the device suite's tests")),
            Some(why) => (target.to_owned(), format!("skipped {count}: {why}")),
        }))
    };

    let mut rows = Vec::new();
    for target in REQUIRED {
        ensure!(counts.contains_key(&(target, None)), "no test ran on the {target}");
        rows.extend(outcomes(target));
    }
    for backend in ACCELERATORS {
        for Finding { name, works, detail } in
            findings.iter().filter(|it| it.name.starts_with(backend))
        {
            let tested = outcomes(name);
            if tested.is_empty() {
                let cure = format!("set XLANE_TEST_DEVICE={name} to test it");
                let why = if *works { &cure } else { detail };
                let target =
                    if name == backend { format!("{name} hardware") } else { name.clone() };
                rows.push((target, format!("skipped: {why}")));
            }
            rows.extend(tested);
        }
    }
    Ok(rows)
}

#[cfg(test)]
mod tests {
    use super::*;

    const STAND_INS: &str = "host\nascend stand-in\ncuda stand-in\nascend stand-in\n";

    fn lines(record: &str, findings: &[(&str, bool, &str)]) -> Result<Vec<String>> {
        let finding = |&(name, works, detail): &(&str, bool, &str)| Finding {
            name: name.into(),
            works,
            detail: detail.into(),
        };
        let rows = rows(record, &Vec::from_iter(findings.iter().map(finding)))?;
        Ok(rows.iter().map(|(target, outcome)| format!("{target} | {outcome}")).collect())
    }

    #[test]
    fn each_back_end_ran_or_has_a_reason() {
        let record = format!("{STAND_INS}cuda:1\ncuda:1\tno pins\ncuda:1\tno pins\n");
        let findings = [
            ("host", true, "x86_64"),
            ("ascend", false, "no driver"),
            ("cuda:0", true, "a GPU"),
            ("cuda:1", true, "a GPU"),
            ("tcp", true, "streams"),
        ];
        let expected = [
            "host | ran 1 of the device suite's tests",
            "ascend stand-in | ran 2 of the device suite's tests",
            "cuda stand-in | ran 1 of the device suite's tests",
            "ascend hardware | skipped: no driver",
            "cuda:0 | skipped: set XLANE_TEST_DEVICE=cuda:0 to test it",
            "cuda:1 | ran 1 of the device suite's tests",
            "cuda:1 | skipped 2: no pins",
        ];
        assert_eq!(lines(&record, &findings).unwrap(), expected);
    }

    #[test]
    fn a_stand_in_that_ran_nothing_is_a_failure() {
        let record = STAND_INS.replace("cuda stand-in", "cuda stand-in\tnot built");
        let error = lines(&record, &[]).unwrap_err();
        assert_eq!(error.to_string(), "no test ran on the cuda stand-in");
    }
}

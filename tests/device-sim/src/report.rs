//! What a stand-in has seen, and the lines in which that leaves the library or the process.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// What a stand-in has seen. The text of several reports, joined, parses as their sum.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// Each broken rule, as `function: cause`.
    pub violations: Vec<String>,
    /// How many resources of each kind are live. Once a process has exited, these are its leaks.
    pub live: BTreeMap<String, u64>,
    /// How often each function was called.
    pub calls: BTreeMap<String, u64>,
    /// How many calls and tasks were failed on request.
    pub injected: u64,
}

impl Report {
    /// How often `function` was called.
    pub fn calls_to(&self, function: &str) -> u64 {
        self.calls.get(function).copied().unwrap_or(0)
    }

    /// How many calls there were in all.
    pub fn total_calls(&self) -> u64 {
        self.calls.values().sum()
    }

    /// Panics if a rule was broken or a resource is live.
    #[track_caller]
    pub fn assert_clean(&self) {
        assert!(self.violations.is_empty(), "rules were broken: {:#?}", self.violations);
        assert!(self.live.is_empty(), "resources were leaked: {:?}", self.live);
    }

    fn add_line(&mut self, line: &str) -> Option<()> {
        let add = |counts: &mut BTreeMap<String, u64>, entry: &str| {
            let (count, name) = entry.split_once(' ')?;
            *counts.entry(name.into()).or_default() += count.parse::<u64>().ok()?;
            Some(())
        };
        match line.split_once(' ')? {
            ("violation", text) => self.violations.push(text.into()),
            ("forgiven", text) => {
                self.violations.remove(self.violations.iter().position(|seen| seen == text)?);
            }
            ("live", entry) => add(&mut self.live, entry)?,
            ("calls", entry) => add(&mut self.calls, entry)?,
            ("injected", count) => self.injected += count.parse::<u64>().ok()?,
            _ => return None,
        }
        Some(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.violations.iter().try_for_each(|text| writeln!(f, "violation {text}"))?;
        self.live.iter().try_for_each(|(kind, count)| writeln!(f, "live {count} {kind}"))?;
        self.calls.iter().try_for_each(|(name, count)| writeln!(f, "calls {count} {name}"))?;
        writeln!(f, "injected {}", self.injected)
    }
}

impl FromStr for Report {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut report = Self::default();
        for line in text.lines() {
            report.add_line(line).ok_or_else(|| format!("`{line}` is no line of a report"))?;
        }
        Ok(report)
    }
}

//! Counts calls and live resources, and remembers violations.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::OnceLock;

use parking_lot::Mutex;

use crate::{Report, control};

struct Ledger {
    violations: Vec<String>,
    live: BTreeMap<&'static str, u64>,
    calls: BTreeMap<&'static str, u64>,
    injected: u64,
}

static LEDGER: Mutex<Ledger> = Mutex::new(Ledger {
    violations: Vec::new(),
    live: BTreeMap::new(),
    calls: BTreeMap::new(),
    injected: 0,
});

/// The file to which any number of processes append their reports.
pub(crate) static REPORT_FILE: OnceLock<PathBuf> = OnceLock::new();

/// Counts as one live resource until it is dropped.
#[derive(Debug)]
pub struct Live(&'static str);

impl Live {
    /// Counts one more of `kind`.
    pub fn new(kind: &'static str) -> Self {
        *LEDGER.lock().live.entry(kind).or_default() += 1;
        Self(kind)
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        *LEDGER.lock().live.entry(self.0).or_default() -= 1;
    }
}

/// Counts a call, and says whether it is the one that was chosen to fail.
#[must_use]
pub fn count_call(function: &'static str) -> bool {
    let fails = control::call_fails(function);
    let mut ledger = LEDGER.lock();
    *ledger.calls.entry(function).or_default() += 1;
    ledger.injected += u64::from(fails);
    fails
}

/// As [`count_call`], for a copy, fill or kernel on a stream.
pub(crate) fn count_task() -> bool {
    let fails = control::task_fails();
    LEDGER.lock().injected += u64::from(fails);
    fails
}

/// Records a broken rule. It is written at once, so that it survives a kill.
pub fn record_violation(function: &str, cause: impl Display) {
    let text = format!("{function}: {cause}").replace(['\n', '\r'], " ");
    let mut ledger = LEDGER.lock();
    append(&format!("violation {text}\n"));
    ledger.violations.push(text);
}

/// Strikes out the violations so far, here and in the file.
pub(crate) fn forgive() {
    LEDGER.lock().violations.drain(..).for_each(|text| append(&format!("forgiven {text}\n")));
}

/// What has been seen in this process.
pub fn report() -> Report {
    let owned = |counts: &BTreeMap<&str, u64>| {
        let present = counts.iter().filter(|&(_, &count)| count > 0);
        present.map(|(&name, &count)| (name.to_owned(), count)).collect()
    };
    let ledger = LEDGER.lock();
    Report {
        violations: ledger.violations.clone(),
        live: owned(&ledger.live),
        calls: owned(&ledger.calls),
        injected: ledger.injected,
    }
}

/// Writes what is not yet in the file.
pub(crate) fn close() {
    append(&Report { violations: Vec::new(), ..report() }.to_string());
}

fn append(lines: &str) {
    let Some(path) = REPORT_FILE.get() else { return };
    let file = File::options().create(true).append(true).open(path);
    if let Err(cause) = file.and_then(|mut file| file.write_all(lines.as_bytes())) {
        panic!("cannot add to the report {}: {cause}\n{lines}", path.display());
    }
}

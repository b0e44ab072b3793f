//! Who has metrics in this process, and the counts that those who have ended left behind.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::{fmt, mem, process};

use parking_lot::Mutex;

use super::Sheet;

/// How many different lists of names become labels, and how many characters of each name.
const MOST_NAMES: usize = 256;
const NAME_CHARACTERS: usize = 128;
const OTHER: &str = "(other)";

/// Its lock is never held over a report, so one that waits holds up nobody else.
#[derive(Default)]
struct Roll {
    sources: Vec<Arc<Mutex<Source>>>,
    ended: Sheet,
    names: BTreeSet<Vec<String>>,
}

enum Source {
    Live(Box<dyn Fn(&mut Sheet) + Send>),
    /// Its last report.
    Ended(Sheet),
}

/// A forked child starts a roll of its own. Its parent's counts are not its own, and their locks
/// may be held by threads that it lacks.
#[derive(Default)]
struct Generation {
    process: OnceLock<u32>,
    roll: Mutex<Roll>,
    child: OnceLock<Box<Self>>,
}

fn this_process() -> &'static Mutex<Roll> {
    static FIRST: OnceLock<Generation> = OnceLock::new();
    let (mut generation, id) = (FIRST.get_or_init(Generation::default), process::id());
    while *generation.process.get_or_init(|| id) != id {
        generation = generation.child.get_or_init(Box::default);
    }
    &generation.roll
}

impl Roll {
    fn sweep(&mut self) {
        self.sources.retain(|source| match source.try_lock().as_deref() {
            Some(Source::Ended(last)) => {
                self.ended.inherit(last);
                false
            }
            _ => true,
        });
    }

    fn admit<const N: usize>(&mut self, names: [&str; N]) -> [String; N] {
        let names = names.map(|name| String::from_iter(name.chars().take(NAME_CHARACTERS)));
        if self.names.len() < MOST_NAMES {
            self.names.insert(names.to_vec());
        }
        if self.names.contains(&names[..]) { names } else { names.map(|_| OTHER.into()) }
    }
}

/// A source of metrics. Dropping it takes a last report, whose counters stay in the totals.
#[must_use]
pub struct Enrolled(Arc<Mutex<Source>>);

/// Has `report` called for each scrape, on the scraper's thread.
pub fn enrol(report: impl Fn(&mut Sheet) + Send + 'static) -> Enrolled {
    let source = Arc::new(Mutex::new(Source::Live(Box::new(report))));
    let mut roll = this_process().lock();
    roll.sweep();
    roll.sources.push(source.clone());
    Enrolled(source)
}

/// The labels for `names` that users or peers chose. Only so many get series of their own.
pub fn admit<const N: usize>(names: [&str; N]) -> [String; N] {
    this_process().lock().admit(names)
}

pub(crate) fn collect() -> Sheet {
    let mut roll = this_process().lock();
    roll.sweep();
    let (mut sheet, sources) = (roll.ended.clone(), roll.sources.clone());
    drop(roll);
    for source in sources {
        match &*source.lock() {
            Source::Live(report) => report(&mut sheet),
            Source::Ended(last) => sheet.inherit(last),
        }
    }
    sheet
}

impl Drop for Enrolled {
    fn drop(&mut self) {
        let (mut source, mut last) = (self.0.lock(), Sheet::default());
        if let Source::Live(report) = &*source {
            report(&mut last);
        }
        let _dropped_after_unlocking = mem::replace(&mut *source, Source::Ended(last));
        drop(source);
    }
}

impl fmt::Debug for Enrolled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Enrolled")
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;
    use crate::meter::Metric;

    fn value(name: &str) -> Option<u64> {
        let text = collect().into_text();
        text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
    }

    #[test]
    fn counters_never_fall_as_sources_come_and_go() {
        let report = |sheet: &mut Sheet| {
            sheet.counter(Metric::new("made_total", "Help."), &[], 1);
            sheet.gauge(Metric::new("open", "Help."), &[], 1);
        };
        let kept = enrol(report);
        let churn = thread::spawn(move || (0..2000).for_each(|_| drop(enrol(report))));
        let mut seen = Some(1);
        while !churn.is_finished() {
            let before = mem::replace(&mut seen, value("made_total"));
            assert!(seen >= before, "{before:?} fell to {seen:?}");
        }
        assert_eq!((value("made_total"), value("open")), (Some(2001), Some(1)));
        drop(kept);
        assert_eq!((value("made_total"), value("open")), (Some(2001), None));
        assert!(this_process().lock().sources.is_empty());
    }

    #[test]
    fn names_are_bounded_in_number_and_length() {
        let mut roll = Roll::default();
        assert_eq!(roll.admit([&*"é".repeat(500), "host"]), [&*"é".repeat(128), "host"]);
        let admitted = Vec::from_iter((1..=256).map(|n| roll.admit([&n.to_string(), "host"])));
        assert_eq!(admitted[254..], [["255", "host"], [OTHER, OTHER]]);
        assert_eq!(roll.admit(["1", "host"]), ["1", "host"]);
    }
}

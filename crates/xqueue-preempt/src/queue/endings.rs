//! Which jobs ended otherwise than by completing.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use xlane_core::{Error, ErrorKind, Result};

use super::job::Status;

/// How many separate runs of dropped jobs are remembered.
const DROPS_REMEMBERED: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Endings {
    /// The last job of each run, by its first.
    dropped: BTreeMap<u64, u64>,
    first_dropped: Option<u64>,
    /// Up to here, it is no longer known which jobs were dropped.
    forgotten: u64,
    /// The job that failed. All after it are dropped.
    failure: Option<(u64, Error)>,
}

impl Endings {
    pub(super) fn note_dropped(&mut self, numbers: RangeInclusive<u64>) {
        let (first, mut last) = numbers.into_inner();
        self.first_dropped = Some(self.first_dropped.map_or(first, |known| known.min(first)));
        for (_, inner) in self.dropped.extract_if(first..=last, |_, _| true) {
            last = last.max(inner);
        }
        self.dropped.insert(first, last);
        if self.dropped.len() > DROPS_REMEMBERED {
            self.forgotten = self.dropped.pop_first().map_or(0, |(_, last)| last);
        }
    }

    /// Of several failures the earliest job's counts, as the others follow from it. Gives `error`
    /// as a waiter may be told it.
    pub(super) fn note_failed(&mut self, number: u64, error: Error) -> Error {
        let error = error.as_ending();
        if number < self.first_failed() {
            self.failure = Some((number, error.clone()));
        }
        error
    }

    pub(super) fn first_failed(&self) -> u64 {
        self.failure.as_ref().map_or(u64::MAX, |failure| failure.0)
    }

    pub(super) fn first_incomplete(&self) -> u64 {
        self.first_failed().min(self.first_dropped.unwrap_or(u64::MAX))
    }

    /// How a job ended.
    pub(super) fn status(&self, number: u64) -> Result<Status> {
        if (self.first_incomplete()..=self.forgotten).contains(&number) {
            let message = format_args!("command {number} ended too many drops ago to say how");
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        let in_a_run =
            self.dropped.range(..=number).next_back().is_some_and(|run| number <= *run.1);
        Ok(match self.first_failed() {
            failed if number == failed => Status::Failed,
            failed if number > failed || in_a_run => Status::Dropped,
            _ => Status::Completed,
        })
    }

    /// The result of a job that has ended.
    pub(super) fn outcome(&self, number: u64) -> Result<()> {
        match self.status(number)? {
            Status::Completed => Ok(()),
            _ => Err(self.why_not_run(number)),
        }
    }

    /// Fails if job `number`, or an earlier one, failed.
    pub(super) fn check_through(&self, number: u64) -> Result<()> {
        let failure = self.failure.as_ref().filter(|failure| failure.0 <= number);
        failure.map_or(Ok(()), |failure| Err(failure.1.clone()))
    }

    pub(super) fn why_not_run(&self, number: u64) -> Error {
        let dropped = || Error::new(ErrorKind::Cancelled, "the command was dropped before it ran");
        self.check_through(number).err().unwrap_or_else(dropped)
    }
}

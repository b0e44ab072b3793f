//! How often each thing has happened.

use std::collections::BTreeMap;
use std::fmt;

use hixl_exec::Result;

use super::crowd::{CIRCLES, circle_of};
use super::script::{Mishap, Move};
use crate::support::*;

const BY_CROSS_MEMORY: &str = "done by: cma";
/// A run in which one of these never happens has not tested what it claims to.
const REQUIRED: [&str; 28] = [
    "accident: freeze",
    "accident: hang-up",
    "accident: kill and restart",
    "accident: region closed",
    BY_CROSS_MEMORY,
    "done by: pooled",
    "done by: ring",
    "done by: tcp",
    "done by: tls",
    "done: Read through a Grant",
    "done: Read through a Lease",
    "done: Read through a Region",
    "done: Read through a View",
    "done: Write through a Grant",
    "done: Write through a Lease",
    "done: Write through a View",
    "failed: Cancelled",
    "failed: Disconnected",
    "failed: Revoked",
    "failed: Timeout",
    "failed: Unconfirmed",
    "lease: Expired",
    "lease: Filled",
    "lease: Released",
    "lease: Released unused",
    "lease: Withdrawn",
    TRANSFERS,
    VERIFIED,
];
const TRANSFERS: &str = "transfers";
const VERIFIED: &str = "verified bytes";

pub(super) struct Tally(BTreeMap<String, u64>);

impl Tally {
    pub(super) fn new(has_cross_memory: bool) -> Self {
        let possible = REQUIRED.into_iter().filter(|&it| has_cross_memory || it != BY_CROSS_MEMORY);
        Self(possible.map(|what| (what.into(), 0)).collect())
    }

    pub(super) fn count(&mut self, what: impl Into<String>) {
        *self.0.entry(what.into()).or_default() += 1;
    }

    pub(super) fn record(
        &mut self,
        it: &Move,
        outcome: Option<Result<Path>>,
        ending: Option<Ending>,
    ) {
        self.count(TRANSFERS);
        if let Some(ending) = ending {
            let unused = if it.mishap == Mishap::Release { " unused" } else { "" };
            self.count(format!("lease: {ending:?}{unused}"));
        }
        let Move { op, door, shape: (pieces, len, _), .. } = it;
        match outcome {
            Some(Ok(path)) => {
                self.count(format!("done: {op:?} through a {door:?}"));
                self.count(match circle_of(it.source.who) == CIRCLES[0] {
                    true => format!("done by: {path}"),
                    false => "done by: tls".into(),
                });
                *self.0.entry(VERIFIED.into()).or_default() += pieces * len;
            }
            Some(Err(error)) => self.count(format!("failed: {:?}", error.kind())),
            None => self.count("lost with a killed process"),
        }
    }

    pub(super) fn transfers(&self) -> u64 {
        self.0[TRANSFERS]
    }

    pub(super) fn missing(&self) -> Vec<&str> {
        self.0.iter().filter(|(_, count)| **count == 0).map(|(what, _)| &**what).collect()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(what, count)| writeln!(f, "{count:>14}  {what}"))
    }
}

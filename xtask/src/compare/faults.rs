//! The accidents of `kv_faults.py`, and what xlane's promises allow each to come to.

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use self::Check::{Ends, Within, Zero};
use super::matrix::write_value;
use super::results::Row;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub(super) enum Fault {
    Kill,
    Stop,
    Restart,
    Range,
    Zero,
    Deregister,
    LateRead,
    LateWrite,
}

enum Check {
    /// The step ends in one of these ways.
    Ends(&'static str, &'static [&'static str]),
    /// The step takes at most so many seconds.
    Within(&'static str, f64),
    /// The count is reported, and is always 0.
    Zero(&'static str),
}

const DONE: &[&str] = &["success"];
const LOST: &[&str] = &["DisconnectedError"];
const LOST_IN_FLIGHT: &[&str] = &["UnconfirmedError", "DisconnectedError"];

impl Fault {
    /// A transfer times out against a frozen target, and its buffer is then reused.
    pub(super) const LATE: [Self; 2] = [Self::LateRead, Self::LateWrite];

    pub(super) fn title(self) -> &'static str {
        match self {
            Self::Kill => "The target is killed",
            Self::Stop => "The target stays frozen past `peer_timeout`",
            Self::Restart => "The target restarts at the same address",
            Self::Range => "A piece overruns a region",
            Self::Zero => "A piece is empty",
            Self::Deregister => "The target closes its region in flight",
            Self::LateRead => "A buffer is reused after a read",
            Self::LateWrite => "A buffer is reused after a write",
        }
    }

    /// The first way in which the steps of a run break a promise.
    pub(super) fn breach(self, steps: &[Row]) -> Option<String> {
        self.checks().iter().find_map(|check| check.breach(steps))
    }

    fn checks(self) -> &'static [Check] {
        match self {
            Self::Kill => &[
                Ends("in flight", LOST_IN_FLIGHT),
                Within("in flight", 1.0),
                Ends("next write", LOST),
            ],
            Self::Stop => &[
                Ends("in flight", LOST_IN_FLIGHT),
                // By heartbeat, and so well before the call's own 30 seconds.
                Within("in flight", 15.0),
                Ends("after SIGCONT", LOST),
            ],
            Self::Restart => &[
                Ends("old descriptors", LOST_IN_FLIGHT),
                Ends("old descriptors again", LOST),
                Zero("bytes_in_new_process"),
                Ends("reconnect", DONE),
            ],
            Self::Range => &[
                Ends("remote overrun", &["OutOfBoundsError"]),
                Ends("local overrun", &["OutOfBoundsError"]),
                Zero("bytes_changed"),
                Zero("bytes_landed"),
                Ends("next write", DONE),
            ],
            Self::Zero => &[Ends("zero length", DONE), Ends("next write", DONE)],
            Self::Deregister => &[
                // The write may win the race.
                Ends("in flight", &["RevokedError", "success"]),
                Zero("blocks_landed_after_deregister"),
                Ends("next write", &["RevokedError"]),
                Zero("bytes_landed"),
            ],
            Self::LateRead => &[
                // On one host, a read needs nothing from the target.
                Ends("target stopped", &["TimeoutError", "success"]),
                Ends("8-byte write", DONE),
                Zero("late_bytes"),
            ],
            Self::LateWrite => &[
                Ends("target stopped", &["UnconfirmedError"]),
                Ends("8-byte write", DONE),
                Zero("late_bytes"),
            ],
        }
    }
}

impl Check {
    fn breach(&self, steps: &[Row]) -> Option<String> {
        let named = |name| steps.iter().find(|step| step.text("step") == Some(name));
        match *self {
            Ends(step, allowed) => match named(step).and_then(ending) {
                Some(ending) if allowed.contains(&ending) => None,
                Some(ending) => Some(format!("`{step}` ended in {ending}, not {}", allowed[0])),
                None => Some(format!("it never reached `{step}`")),
            },
            Within(step, limit) => {
                let seconds = named(step).and_then(|step| step.number("seconds"));
                seconds.is_none_or(|it| it > limit).then(|| format!("`{step}` took over {limit} s"))
            }
            Zero(key) => match steps.iter().filter_map(|step| step.number(key)).reduce(f64::max) {
                Some(0.0) => None,
                Some(count) => Some(format!("`{key}` is {count}, not 0")),
                None => Some(format!("it reported no `{key}`")),
            },
        }
    }
}

/// "success", "hang", or the class of the step's exception.
pub(super) fn ending(step: &Row) -> Option<&str> {
    step.text("outcome")?.split(':').next()
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_value(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compare::matrix::{Job, Path, Peer};
    use crate::compare::results::{digest, interpret};
    use crate::compare::sandbox::Outcome;

    const LATE_WRITE: &str = r#"
        {"path": "tcp", "step": "target stopped", "outcome": "UnconfirmedError: timed out"}
        {"path": "tcp", "step": "8-byte write", "outcome": "success"}
        {"path": "tcp", "step": "target", "late_bytes": 0}"#;

    fn verdict(job: Job, stdout: String) -> String {
        digest(&interpret(1, job, Ok(Outcome { stdout, failure: None })))
    }

    #[test]
    fn a_wrong_or_missing_step_and_a_stray_byte_each_fail_xlane() {
        let job = Job::Promise(Path::Tcp, Fault::LateWrite);
        let with = |from, to| verdict(job, LATE_WRITE.replace(from, to));
        assert_eq!(with("", ""), "3 rows");
        assert_eq!(with("success", "hang"), "FAILED: `8-byte write` ended in hang, not success");
        assert_eq!(with("8-byte", "other"), "FAILED: it never reached `8-byte write`");
        assert_eq!(with(": 0", ": 8"), "FAILED: `late_bytes` is 8, not 0");
        assert_eq!(with("late_bytes", "other"), "FAILED: it reported no `late_bytes`");
        assert_eq!(with("tcp", "ring"), "FAILED: it took the ring path instead");
    }

    #[test]
    fn an_exit_must_be_noticed_within_a_second() {
        let steps = r#"
            {"path": "tcp", "step": "in flight", "outcome": "UnconfirmedError", "seconds": 0.5}
            {"path": "tcp", "step": "next write", "outcome": "DisconnectedError"}"#;
        let after =
            |time| verdict(Job::Promise(Path::Tcp, Fault::Kill), steps.replace("0.5", time));
        assert_eq!(after("0.5"), "2 rows");
        assert_eq!(after("10"), "FAILED: `in flight` took over 1 s");
    }

    #[test]
    fn a_peer_is_held_to_no_promise() {
        let job = Job::Fault(Peer::NixlTcp, Fault::LateWrite);
        assert_eq!(verdict(job, LATE_WRITE.replace(": 0", ": 8")), "3 rows");
    }
}

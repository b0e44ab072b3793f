//! `xlane sched hint`.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args, value_parser};
use xqueue_preempt::{Builtin, Hints, QueueState};

use super::{POLICIES, Place};
use crate::output::{count, say};

/// Change queues' hints, or the policy, with effect at once
#[derive(Args)]
#[command(group(ArgGroup::new("hints").multiple(true).requires("queue")))]
#[command(group(ArgGroup::new("change").multiple(true).required(true)))]
pub(crate) struct Hint {
    /// Which queues: an id from `xlane sched top`, a name, or a process id
    #[arg(requires = "hints")]
    queue: Option<String>,
    /// Higher goes first
    #[arg(long, groups = ["hints", "change"], allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Its part of the device, relative to the others'
    #[arg(long, groups = ["hints", "change"], value_parser = value_parser!(u32).range(1..))]
    share: Option<u32>,
    /// How soon its work should be done, such as 5ms; or none
    #[arg(long, groups = ["hints", "change"], value_name = "TIME", value_parser = optional_time)]
    deadline: Option<OptionalTime>,
    /// How long its work may be kept waiting; or none
    #[arg(long, groups = ["hints", "change"], value_name = "TIME", value_parser = optional_time)]
    laxity: Option<OptionalTime>,
    #[arg(long, group = "change", help = format!("One of {POLICIES}"))]
    policy: Option<Builtin>,
    #[command(flatten)]
    place: Place,
}

#[derive(Clone, Copy)]
struct OptionalTime(Option<Duration>);

fn optional_time(text: &str) -> Result<OptionalTime> {
    Ok(OptionalTime((text != "none").then(|| humantime::parse_duration(text)).transpose()?))
}

impl Hint {
    pub(super) fn run(self) -> Result<()> {
        let mut console = self.place.console()?;
        if let Some(wanted) = &self.queue {
            let is_meant = |queue: &QueueState| {
                [&queue.id.to_string(), &queue.id.process.to_string(), &queue.name]
                    .contains(&wanted)
            };
            let queues = Vec::from_iter(console.overview()?.queues.into_iter().filter(is_meant));
            ensure!(
                !queues.is_empty(),
                "there is no queue {wanted:?}; `xlane sched top` lists them"
            );
            for queue in &queues {
                console.set_hints(queue.id, self.applied_to(queue.hints))?;
            }
            say(format_args!("changed {}", count(queues.len(), "queue")))?;
        }
        if let Some(policy) = self.policy {
            console.set_policy(policy)?;
            say(format_args!("the policy is now {policy}"))?;
        }
        Ok(())
    }

    fn applied_to(&self, mut hints: Hints) -> Hints {
        hints.priority = self.priority.unwrap_or(hints.priority);
        hints.share = self.share.unwrap_or(hints.share);
        hints.deadline = self.deadline.map_or(hints.deadline, |time| time.0);
        hints.laxity = self.laxity.map_or(hints.laxity, |time| time.0);
        hints
    }
}

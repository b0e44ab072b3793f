//! `xlane sched top`.

use std::io::{self, IsTerminal};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use serde::Serialize;
use xqueue_preempt::QueueState;
use xqueue_preempt::machine::Overview;

use super::Place;
use crate::flags;
use crate::output::{clear_screen, count, say, say_json, say_table, time};
use crate::stats::{micros, rounded};

/// How long the first view watches, so that it comes at once and still has a rate.
const GLANCE: Duration = Duration::from_millis(200);

/// Show the queues: live on a terminal, and once, as plain text, anywhere else
#[derive(Args)]
pub(crate) struct Top {
    /// The time between views
    #[arg(long, default_value = "1s", value_name = "TIME", value_parser = flags::timeout)]
    interval: Duration,
    /// Stop after this many views
    #[arg(short = 'n', long, value_name = "N")]
    views: Option<usize>,
    /// Print a line of JSON for each queue
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    place: Place,
}

#[derive(Serialize)]
struct Row<'a> {
    queue: String,
    name: &'a str,
    device: &'a str,
    state: &'static str,
    /// Of the time since the last view, how much it had work and was not held.
    running_percent: f64,
    priority: i32,
    share: u32,
    deadline_us: Option<f64>,
    laxity_us: Option<f64>,
    policy: String,
}

impl Top {
    pub(super) fn run(self) -> Result<()> {
        let mut console = self.place.console()?;
        let is_live = io::stdout().is_terminal() && !self.json;
        let mut before = (console.overview()?, Instant::now());
        for view in 0..self.views.unwrap_or(if is_live { usize::MAX } else { 1 }) {
            thread::sleep(if view == 0 { GLANCE.min(self.interval) } else { self.interval });
            let now = (console.overview()?, Instant::now());
            let rows =
                now.0.queues.iter().map(|it| Row::new(it, &now.0, &before.0, now.1 - before.1));
            if self.json {
                rows.into_iter().try_for_each(|row| say_json(&row))?;
            } else {
                if is_live {
                    clear_screen()?;
                }
                let queues = &now.0.queues;
                say(format_args!("policy {}, {}", now.0.policy, count(queues.len(), "queue")))?;
                let header = [
                    "queue", "name", "device", "state", "running", "priority", "share", "deadline",
                    "laxity",
                ];
                let cells = rows.zip(queues).map(|(row, queue)| row.cells(queue));
                say_table([header.map(String::from)].into_iter().chain(cells))?;
            }
            before = now;
        }
        Ok(())
    }
}

impl<'a> Row<'a> {
    fn new(queue: &'a QueueState, now: &Overview, before: &Overview, elapsed: Duration) -> Self {
        let earlier = before.queues.iter().find(|it| it.id == queue.id);
        let served = queue.served.saturating_sub(earlier.map_or(Duration::ZERO, |it| it.served));
        Self {
            queue: queue.id.to_string(),
            name: &queue.name,
            device: &queue.device,
            state: match (queue.is_ready, queue.is_held) {
                (false, _) => "idle",
                (true, true) => "held",
                (true, false) => "running",
            },
            running_percent: rounded(100.0 * served.div_duration_f64(elapsed).min(1.0)),
            priority: queue.hints.priority,
            share: queue.hints.share,
            deadline_us: queue.hints.deadline.map(micros),
            laxity_us: queue.hints.laxity.map(micros),
            policy: now.policy.to_string(),
        }
    }

    fn cells(self, queue: &QueueState) -> [String; 9] {
        let optional = |duration: Option<Duration>| duration.map_or("-".into(), time);
        [
            self.queue,
            self.name.into(),
            self.device.into(),
            self.state.into(),
            format!("{:.0}%", self.running_percent),
            self.priority.to_string(),
            self.share.to_string(),
            optional(queue.hints.deadline),
            optional(queue.hints.laxity),
        ]
    }
}

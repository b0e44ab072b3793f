//! What the machine's scheduler and its callers say to each other.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use xlane_core::{Deadline, Error, Result};
use xlane_net::Connection;

use crate::policy::Report;
use crate::scheduler::Identity;
use crate::{Builtin, Hints, QueueId, QueueState};

pub(super) const FORMAT: &str = "the scheduler's messages";
pub(super) const VERSION: u64 = 2;

/// How often a process with queues shows that it is alive, and is answered.
pub(super) const HEARTBEAT: Duration = Duration::from_millis(200);
/// After this long with no word, either end takes the other for frozen.
pub(super) const SILENCE: Duration = Duration::from_millis(700);
/// How long a sender, who may be submitting a command, waits for a full socket.
const SEND_TIMEOUT: Duration = Duration::from_millis(200);

/// A queue is named by its number. Its process is whoever is calling.
#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Join(u64, Identity),
    Report(u64, Report),
    Leave(u64),
    Ping,
    Overview,
    SetHints(QueueId, Hints),
    SetPolicy(Builtin),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    Hold(u64, bool),
    Adopt(u64, Hints),
    Pong,
    /// Some of the queues. More follow, and then the policy.
    Queues(Vec<QueueState>),
    Policy(Builtin),
    Done(Result<(), Error>),
}

/// Sends `message`, or else hangs up, which the thread that reads the connection then deals with.
pub(super) fn send_or_hang_up(connection: &mut Connection, message: &impl Serialize) {
    if connection.send(message, Deadline::after(SEND_TIMEOUT)).is_err() {
        connection.hang_up();
    }
}

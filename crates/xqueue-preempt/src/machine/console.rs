use std::time::Duration;

use xlane_core::{Deadline, Error, ErrorKind, Result};
use xlane_net::Connection;

use super::Socket;
use super::wire::{Reply, Request};
use crate::{Builtin, Hints, QueueId, QueueState};

const TIMEOUT: Duration = Duration::from_secs(5);

/// Watches and steers the machine's scheduler. Each call waits for 5 seconds at most.
#[derive(Debug)]
pub struct Console(Connection);

/// The machine's scheduler at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Overview {
    /// Its policy.
    pub policy: Builtin,
    /// Its queues, by device.
    pub queues: Vec<QueueState>,
}

impl Console {
    /// Calls the scheduler at `socket`.
    pub fn connect(socket: &Socket) -> Result<Self> {
        socket.dial(Deadline::after(TIMEOUT)).map(Self)
    }

    /// The policy and the queues.
    pub fn overview(&mut self) -> Result<Overview> {
        let (deadline, mut queues) = (self.ask(&Request::Overview)?, Vec::new());
        loop {
            match self.0.receive(deadline).map_err(lost)? {
                Reply::Queues(more) => queues.extend(more),
                Reply::Policy(policy) => return Ok(Overview { policy, queues }),
                _ => return Err(out_of_turn()),
            }
        }
    }

    /// Changes a queue's hints. Its owner is told, so they outlast this scheduler.
    pub fn set_hints(&mut self, queue: QueueId, hints: Hints) -> Result<()> {
        self.order(&Request::SetHints(queue, hints))
    }

    /// Changes the policy.
    pub fn set_policy(&mut self, policy: Builtin) -> Result<()> {
        self.order(&Request::SetPolicy(policy))
    }

    fn order(&mut self, request: &Request) -> Result<()> {
        let deadline = self.ask(request)?;
        match self.0.receive(deadline).map_err(lost)? {
            Reply::Done(outcome) => outcome,
            _ => Err(out_of_turn()),
        }
    }

    fn ask(&mut self, request: &Request) -> Result<Deadline> {
        let deadline = Deadline::after(TIMEOUT);
        self.0.send(request, deadline).map(|()| deadline).map_err(lost)
    }
}

fn lost(error: Error) -> Error {
    error.context("the scheduler is lost")
}

fn out_of_turn() -> Error {
    Error::new(ErrorKind::Protocol, "the scheduler answered out of turn")
}

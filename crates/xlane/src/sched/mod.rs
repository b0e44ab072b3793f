//! `xlane sched`: runs, watches and steers the scheduler that this user's processes share.

mod hint;
mod top;

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::{Args, Subcommand};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use xqueue_preempt::machine::{Console, Secret, Server, Socket};
use xqueue_preempt::{Builtin, ErrorKind};

use crate::flags::Metrics;
use crate::output::say;

const POLICIES: &str = "priority, global-priority, shares[:MS], process-shares[:MS], deadline[:K], \
                        laxity, fair[:MS] or feedback[:MS]";

/// Run, watch and steer the machine-wide scheduler of preemptible queues
#[derive(Subcommand)]
pub(crate) enum Sched {
    Serve(Serve),
    Top(top::Top),
    Hint(hint::Hint),
}

/// Schedule the queues of this user's processes, until interrupted
#[derive(Args)]
pub(crate) struct Serve {
    #[arg(long, default_value_t, help = format!("One of {POLICIES}"))]
    policy: Builtin,
    #[command(flatten)]
    metrics: Metrics,
    #[command(flatten)]
    place: Place,
}

#[derive(Args)]
struct Place {
    /// The scheduler's socket [default: $XLANE_SCHED_SOCKET, else /tmp/xlane-UID/sched.sock]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
}

impl Sched {
    pub(crate) fn run(self) -> Result<()> {
        match self {
            Self::Serve(serve) => serve.run(),
            Self::Top(top) => top.run(),
            Self::Hint(hint) => hint.run(),
        }
    }
}

impl Serve {
    fn run(self) -> Result<()> {
        let _metrics = self.metrics.serve()?;
        let (socket, mut stop) = (self.place.socket()?, Signals::new([SIGHUP, SIGINT, SIGTERM])?);
        let _server = Server::start(&socket, self.policy)?;
        say(format_args!("listening on {}", socket.path().display()))?;
        stop.forever().next();
        Ok(())
    }
}

impl Place {
    fn socket(&self) -> Result<Socket> {
        Ok(match &self.socket {
            Some(path) => Socket::new(path, Secret::load()?),
            None => Socket::from_env()?,
        })
    }

    fn console(&self) -> Result<Console> {
        let socket = self.socket()?;
        Console::connect(&socket).map_err(|error| match error.kind() {
            ErrorKind::Unreachable => {
                let path = socket.path().display();
                anyhow!("no scheduler is at {path}; start one with `xlane sched serve`")
            }
            _ => error.into(),
        })
    }
}

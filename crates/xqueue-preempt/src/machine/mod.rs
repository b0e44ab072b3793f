//! The scheduler that a user's processes share: `xlane sched serve` runs it, each process joins it
//! with [`Scheduler::machine`], and `xlane sched top` and `hint` watch and steer it.
//!
//! Nothing depends on its being there. While it is dead or frozen, its queues run unscheduled.

mod client;
mod console;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzz;
mod server;
mod wire;

use std::path::{Path, PathBuf};
use std::sync::Arc;

#[doc(hidden)]
pub use console::{Console, Overview};
#[doc(hidden)]
pub use server::Server;
use xlane_core::{Deadline, Error, Result, settings};
use xlane_net::Connection;
pub use xlane_net::Secret;

use crate::Scheduler;

/// Where a machine's scheduler listens, and what its callers must prove.
#[derive(Clone, Debug)]
pub struct Socket {
    path: PathBuf,
    secret: Secret,
}

impl Socket {
    /// The socket at `path`.
    pub fn new(path: impl Into<PathBuf>, secret: Secret) -> Self {
        Self { path: path.into(), secret }
    }

    /// The socket that `XLANE_SCHED_SOCKET` names, or else `/tmp/xlane-UID/sched.sock`, with the
    /// [user's secret](Secret::load).
    pub fn from_env() -> Result<Self> {
        // Not under `XDG_RUNTIME_DIR`, which a service and a login shell of one user differ on.
        let usual =
            || format!("/tmp/xlane-{}/sched.sock", rustix::process::geteuid().as_raw()).into();
        Ok(Self::new(settings::SCHED_SOCKET.get()?.unwrap_or_else(usual), Secret::load()?))
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    fn dial(&self, deadline: Deadline) -> Result<Connection> {
        let dial = || {
            let mut connection = Connection::dial_path(&self.path, &self.secret, deadline)?;
            connection.agree_on_version(wire::FORMAT, wire::VERSION, deadline).map(|()| connection)
        };
        let path = self.path.display();
        dial().map_err(|error: Error| error.context(format_args!("no scheduler answers at {path}")))
    }
}

impl Scheduler {
    /// The machine's scheduler, at `socket`. If none is there yet, or when it is lost, its queues run
    /// unscheduled, and join as soon as one answers. Only a wrong secret or version is an error.
    pub fn machine(socket: Socket) -> Result<Self> {
        Ok(Self(Arc::new(client::Client::start(socket)?)))
    }
}

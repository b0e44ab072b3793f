//! How the ranks of a job find each other, and exchange what they need to start.
//!
//! ```
//! use std::time::Duration;
//! use xlane_net::rendezvous::{Job, Rendezvous};
//! use xlane_net::{Deadline, Secret};
//!
//! let deadline = Deadline::after(Duration::from_secs(60));
//! let job = Job::from_env()?;
//! let mut meeting = Rendezvous::join(&job, "pids", &Secret::new("ours")?, deadline)?;
//! let pids = meeting.all_gather(&std::process::id(), deadline)?;
//! assert_eq!(pids[job.rank().index()], std::process::id());
//! # Ok::<(), xlane_net::Error>(())
//! ```

mod hub;
mod id;
mod job;
mod launchers;
mod own_ip;
pub(crate) mod wire;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::thread;
use std::time::Duration;

use hub::Hub;
pub use id::UniqueId;
pub use job::Job;
use serde::Serialize;
use serde::de::DeserializeOwned;
use wire::{FORMAT, Hello, Reply, Request, VERSION};
use xlane_core::limits::Limit;
use xlane_core::{Deadline, Error, ErrorKind, Rank, Result};

use crate::{Address, Connection, Listener, Secret, descriptors};

/// Two of these fit in a frame.
const PART_BYTES: Limit = Limit::new(480 << 10, "bytes from one rank in a rendezvous");
/// How long past a deadline the hub has to say who was late.
const GRACE: Duration = Duration::from_millis(250);

/// One meeting of all of a job's ranks. Every rank makes the same calls, in the same order.
///
/// When a rank dies, drops its end or misses a deadline, the meeting is over: every call on every
/// rank then fails, naming that rank.
#[derive(Debug)]
pub struct Rendezvous {
    rank: Rank,
    ranks: u32,
    is_local: bool,
    connection: Connection,
    ended: Option<Error>,
    _hub: Option<Hub>,
}

impl Rendezvous {
    /// Waits until every rank of `job` has joined the meeting called `name`.
    ///
    /// Meetings that follow one another may share a name. Those that threads join at the same
    /// time must not.
    pub fn join(job: &Job, name: &str, secret: &Secret, deadline: Deadline) -> Result<Self> {
        let (rank, ranks) = (job.rank(), job.ranks());
        let meeting = UniqueId::derived(&[&job.id.token.to_string(), name]).token;
        let local = format!("xlane-job-{}-{meeting:032x}", rustix::process::geteuid().as_raw());
        let address = job.id.address.as_ref();
        let (_hub, connection) = if rank == Rank(0) {
            let listen =
                || address.map_or_else(|| Listener::local(&local), |it| listen_at(it, deadline));
            let listener = retry(deadline, ErrorKind::AlreadyExists, listen)?;
            let (hub, mut connection) = Hub::start(listener, secret.clone(), meeting, ranks)?;
            hear(&mut connection, deadline)?;
            (Some(hub), connection)
        } else {
            let dial = || match address {
                Some(address) => Connection::dial(address, secret, deadline),
                None => Connection::dial_local(&local, secret, deadline),
            };
            (None, call_on_hub(dial, &Hello { meeting, rank, ranks }, deadline)?)
        };
        Ok(Self { rank, ranks, is_local: address.is_none(), connection, ended: None, _hub })
    }

    /// This process's rank.
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The number of ranks.
    pub fn ranks(&self) -> u32 {
        self.ranks
    }

    /// Whether the ranks met on a local socket, and so can pass descriptors.
    #[doc(hidden)]
    pub fn is_local(&self) -> bool {
        self.is_local
    }

    /// Waits for every rank to call this.
    pub fn barrier(&mut self, deadline: Deadline) -> Result<()> {
        self.all_gather(&(), deadline).map(drop)
    }

    /// Gives every rank's `value`, in order of rank. Each may take up to 480 KiB.
    pub fn all_gather<T>(&mut self, value: &T, deadline: Deadline) -> Result<Vec<T>>
    where
        T: Serialize + DeserializeOwned,
    {
        let part = postcard::to_stdvec(value).map_err(|cause| {
            Error::new(ErrorKind::InvalidArgument, format_args!("cannot encode a value: {cause}"))
        })?;
        PART_BYTES.check(part.len() as u64)?;
        let ranks = self.ranks as usize;
        let parts = self.round(|connection| {
            ask(connection.send(&Request::Gather(part), deadline))?;
            let mut parts = Vec::with_capacity(ranks);
            while parts.len() < ranks {
                let Reply::Parts(more) = hear(connection, deadline)? else {
                    return Err(confused());
                };
                parts.extend(more);
            }
            Ok(parts)
        })?;
        let decode = |(rank, part): (usize, &Vec<u8>)| match postcard::take_from_bytes(part) {
            Ok((value, [])) => Ok(value),
            _ => {
                let message = format_args!("rank {rank} brought another type to the rendezvous");
                Err(Error::new(ErrorKind::Mismatch, message))
            }
        };
        parts.iter().enumerate().map(decode).collect()
    }

    /// Gives every rank's `outcome` if all are good. Otherwise every rank gets the error of the
    /// first that failed, so that all can unwind with the cause.
    #[doc(hidden)]
    pub fn agree<T>(&mut self, outcome: Result<T>, deadline: Deadline) -> Result<Vec<T>>
    where
        T: Serialize + DeserializeOwned,
    {
        let outcomes = self.all_gather(&outcome, deadline)?.into_iter().enumerate();
        let named = |(rank, it): (usize, Result<T>)| {
            it.map_err(|error| error.context(format_args!("rank {rank}")))
        };
        outcomes.map(named).collect()
    }

    /// Gives every rank a copy of the `descriptor` that `root` passes. The others' are not used.
    #[doc(hidden)]
    pub fn broadcast_descriptor(
        &mut self,
        root: Rank,
        descriptor: Option<BorrowedFd<'_>>,
        deadline: Deadline,
    ) -> Result<OwnedFd> {
        if !self.is_local() {
            let message = "descriptors cannot reach ranks that met over TCP";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let descriptor = descriptor.filter(|_| root == self.rank);
        if root.0 >= self.ranks || (root == self.rank && descriptor.is_none()) {
            let message = format_args!("rank {root} of {} has no descriptor to give", self.ranks);
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        self.round(|connection| {
            ask(connection.send(&Request::Descriptor { root }, deadline))?;
            if let Some(descriptor) = descriptor {
                ask(descriptors::send(connection.as_fd(), 0, descriptor, deadline))?;
            }
            let Reply::Descriptor = hear(connection, deadline)? else { return Err(confused()) };
            let received = descriptors::receive(connection.as_fd(), with_grace(deadline));
            Ok(received.map_err(blame_hub)?.1)
        })
    }

    fn round<T>(&mut self, talk: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        self.ended.clone().map_or(Ok(()), Err)?;
        talk(&mut self.connection).inspect_err(|error| self.ended = Some(error.clone()))
    }
}

/// Debian and others have a host's own name resolve to loopback, where no other host reaches it.
fn listen_at(address: &Address, deadline: Deadline) -> Result<Listener> {
    let is_own_name = address.host() != "localhost" && address.host().parse::<IpAddr>().is_err();
    if is_own_name && address.resolve(deadline)?.iter().all(|it| it.ip().is_loopback()) {
        return Listener::tcp(&SocketAddr::from((Ipv4Addr::UNSPECIFIED, address.port())).into());
    }
    Listener::tcp(address)
}

/// Dials until rank 0 listens for this meeting, and waits there until every rank has come.
fn call_on_hub(
    dial: impl Fn() -> Result<Connection>,
    hello: &Hello,
    deadline: Deadline,
) -> Result<Connection> {
    let greet = || {
        let mut connection = dial()?;
        connection.agree_on_version(FORMAT, VERSION, deadline)?;
        connection.send(hello, deadline).map(|()| connection)
    };
    let joined = retry(deadline, ErrorKind::Unreachable, || {
        let mut connection = greet().map_err(not_there_yet)?;
        match hear(&mut connection, deadline)? {
            Reply::Welcome => Ok(connection),
            _ => Err(Error::new(ErrorKind::Unreachable, "it is in another meeting")),
        }
    });
    joined.map_err(|error| match error.kind() {
        ErrorKind::Unreachable => {
            let message = format_args!("rank 0 did not join the job by the deadline: {error}");
            Error::new(ErrorKind::Timeout, message)
        }
        _ => error,
    })
}

/// A hub that has hung up said why first, so that is left for [`hear`] to find.
fn ask(sent: Result<()>) -> Result<()> {
    sent.or_else(|error| if error.kind() == ErrorKind::Disconnected { Ok(()) } else { Err(error) })
}

fn hear(connection: &mut Connection, deadline: Deadline) -> Result<Reply> {
    if !connection.wait_readable(deadline) {
        ask(connection.send(&Request::GiveUp, with_grace(deadline)))?;
    }
    match connection.receive(with_grace(deadline)).map_err(blame_hub)? {
        Reply::Failed(error) => Err(error),
        reply => Ok(reply),
    }
}

fn with_grace(deadline: Deadline) -> Deadline {
    deadline.max(Deadline::after(GRACE))
}

/// Repeats `attempt` while it fails with `transient`.
fn retry<T>(
    deadline: Deadline,
    transient: ErrorKind,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let mut pause = Duration::from_micros(250);
    loop {
        match attempt() {
            Err(error) if error.kind() == transient && deadline.remaining() > pause => {}
            outcome => return outcome,
        }
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(20));
    }
}

/// The hub of another meeting hangs up on its callers when that meeting is full.
fn not_there_yet(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Disconnected => Error::new(ErrorKind::Unreachable, error),
        _ => error,
    }
}

fn blame_hub(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Disconnected => gone(Rank(0)),
        _ => error.context("waiting for rank 0"),
    }
}

fn gone(rank: Rank) -> Error {
    Error::new(ErrorKind::Disconnected, format_args!("rank {rank} has died or left the job"))
}

fn confused() -> Error {
    Error::new(ErrorKind::Protocol, "rank 0 answered out of turn")
}

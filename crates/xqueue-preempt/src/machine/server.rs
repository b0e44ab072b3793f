//! The machine's scheduler: an ordinary one, whose members are at the far end of connections.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fmt, io};

use parking_lot::Mutex;
use xlane_core::{Deadline, Error, ErrorKind, Result};
use xlane_net::{Connection, Listener};

use super::Socket;
use super::wire::{FORMAT, Reply, Request, SILENCE, VERSION, send_or_hang_up};
use crate::scheduler::{Arbiter, Authority, Member};
use crate::{Builtin, Hints, QueueId};

/// So many queues fit in a frame, whatever their names.
const QUEUES_IN_A_FRAME: usize = 256;

/// Schedules the queues of the processes that call, until it is dropped.
pub struct Server {
    path: PathBuf,
    shared: Arc<Shared>,
    _listening: xlane_net::Server,
    /// Held while this one serves, so that a socket that a killed one left can be told from its own.
    _lock: File,
}

struct Shared {
    arbiter: Arbiter,
    policy: Mutex<Builtin>,
    /// `None` once the server has been dropped.
    callers: Mutex<Option<Vec<Weak<Mutex<Connection>>>>>,
}

/// One connection, and the queues that came by it.
struct Caller<'a> {
    shared: &'a Shared,
    writer: Arc<Mutex<Connection>>,
    process: u32,
    queues: BTreeMap<u64, Arc<dyn Member>>,
}

struct Remote(Arc<Mutex<Connection>>, u64);

impl Server {
    /// Listens on `socket`, which only this user can open. Its folder is made if need be.
    pub fn start(socket: &Socket, policy: Builtin) -> Result<Self> {
        let path = socket.path.clone();
        let _lock = claim(&path)?;
        let (arbiter, callers) = (Arbiter::start(Box::new(policy))?, Mutex::new(Some(Vec::new())));
        let shared = Arc::new(Shared { arbiter, policy: Mutex::new(policy), callers });
        let (theirs, listeners) = (shared.clone(), vec![Listener::at_path(&path)?]);
        let _listening =
            xlane_net::Server::start(listeners, socket.secret.clone(), move |caller| {
                let Err(error) = theirs.serve(caller);
                tracing::debug!("a caller has gone: {error}");
            })?;
        Ok(Self { path, shared, _listening, _lock })
    }
}

/// Makes sure that no other scheduler serves at `path`, and clears the way.
fn claim(path: &Path) -> Result<File> {
    let shown = path.display();
    let failed = |cause: io::Error| Error::io(format_args!("cannot listen on {shown}"), cause);
    let folder = path.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(failed)?;
    let owner = fs::metadata(folder).map_err(failed)?.uid();
    if owner != 0 && owner != rustix::process::geteuid().as_raw() {
        let message =
            format_args!("{} belongs to user {owner}; choose another socket", folder.display());
        return Err(Error::new(ErrorKind::PermissionDenied, message));
    }
    let mut options = File::options();
    let lock =
        options.append(true).create(true).mode(0o600).open(path.with_added_extension("lock"));
    let lock = lock.map_err(failed)?;
    let taken = |what| Error::new(ErrorKind::AlreadyExists, format_args!("{what} at {shown}"));
    lock.try_lock().map_err(|refusal| match refusal {
        TryLockError::WouldBlock => taken("a scheduler is already running"),
        TryLockError::Error(cause) => failed(cause),
    })?;
    match fs::symlink_metadata(path) {
        Ok(old) if old.file_type().is_socket() => fs::remove_file(path).map_err(failed)?,
        Ok(_) => return Err(taken("there is a file that is not a socket")),
        Err(_) => {}
    }
    Ok(lock)
}

impl Shared {
    fn serve(&self, mut reader: Connection) -> Result<Infallible> {
        reader.agree_on_version(FORMAT, VERSION, Deadline::after(SILENCE))?;
        let writer = Arc::new(Mutex::new(reader.try_clone()?));
        match &mut *self.callers.lock() {
            Some(callers) => {
                callers.retain(|caller| caller.strong_count() > 0);
                callers.push(Arc::downgrade(&writer));
            }
            None => reader.hang_up(),
        }
        // A process that this one cannot see, in another namespace, still needs a number of its own.
        let process = reader.peer_pid().map_or_else(unseen_process, Ok)?;
        let mut caller = Caller { shared: self, writer, process, queues: BTreeMap::new() };
        loop {
            // A frozen process must not keep the device from the others.
            let patience = if caller.queues.is_empty() { Duration::MAX } else { SILENCE };
            caller.handle(reader.receive(Deadline::after(patience))?);
        }
    }
}

/// A number above every process id.
fn unseen_process() -> Result<u32> {
    Ok(u32::from_le_bytes(xlane_net::random()?) | 1 << 31)
}

impl Caller<'_> {
    fn handle(&mut self, request: Request) {
        let (Shared { arbiter, policy, .. }, process) = (self.shared, self.process);
        let id = |number| QueueId { process, number };
        match request {
            Request::Join(number, identity) => {
                let member = Arc::new(Remote(self.writer.clone(), number));
                self.queues.insert(number, member.clone());
                arbiter.join(id(number), &identity, member);
            }
            Request::Report(number, report) => arbiter.report(id(number), report),
            Request::Leave(number) => {
                self.queues.remove(&number).inspect(|member| arbiter.evict(id(number), member));
            }
            Request::Ping => self.reply(&Reply::Pong),
            Request::Overview => {
                for queues in arbiter.queues().chunks(QUEUES_IN_A_FRAME) {
                    self.reply(&Reply::Queues(queues.to_vec()));
                }
                let policy = *policy.lock();
                self.reply(&Reply::Policy(policy));
            }
            Request::SetHints(id, hints) => {
                let missing =
                    || Error::new(ErrorKind::NotFound, format_args!("there is no queue {id}"));
                let set =
                    hints.check().and_then(|()| arbiter.set_hints(id, hints).ok_or_else(missing));
                self.reply(&Reply::Done(set));
            }
            Request::SetPolicy(new) => {
                let mut policy = policy.lock();
                arbiter.set_policy(Box::new(new));
                *policy = new;
                self.reply(&Reply::Done(Ok(())));
            }
        }
    }

    fn reply(&self, reply: &Reply) {
        send_or_hang_up(&mut self.writer.lock(), reply);
    }
}

impl Drop for Caller<'_> {
    fn drop(&mut self) {
        self.writer.lock().hang_up();
        for (&number, member) in &self.queues {
            self.shared.arbiter.evict(QueueId { process: self.process, number }, member);
        }
    }
}

impl Member for Remote {
    fn hold(&self, is_held: bool) {
        send_or_hang_up(&mut self.0.lock(), &Reply::Hold(self.1, is_held));
    }

    fn adopt(&self, hints: Hints) {
        send_or_hang_up(&mut self.0.lock(), &Reply::Adopt(self.1, hints));
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
        let callers = self.shared.callers.lock().take().unwrap_or_default();
        callers.iter().filter_map(Weak::upgrade).for_each(|caller| caller.lock().hang_up());
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Server(at {})", self.path.display())
    }
}

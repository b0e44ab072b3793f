use std::collections::VecDeque;
use std::fs::{self, Permissions};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{self, UnixListener};
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fmt, io};

use parking_lot::{Condvar, Mutex};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{
    AddressFamily, Shutdown, SocketAddrUnix, SocketFlags, SocketType, accept_with, shutdown,
};
use xlane_core::{Deadline, Error, ErrorKind, Result, limits};

use crate::encryption::Stance;
use crate::handshake::{Handshake, Role};
use crate::{Address, Connection, Secret};

/// How long a caller may take to prove the secret.
const PROOF_TIMEOUT: Duration = Duration::from_secs(10);
/// How many callers may be unproved at once. Each costs a thread and a descriptor.
const MAX_UNPROVED: usize = 64;
/// When that many are, one that has had this long is dropped to make room.
const GRACE: Duration = Duration::from_millis(500);

/// A bound socket, which a [`Server`] accepts from.
#[derive(Debug)]
pub struct Listener {
    pub(crate) socket: OwnedFd,
    bound: Option<SocketAddr>,
}

impl Listener {
    /// Listens on TCP. Port 0 takes any free one.
    pub fn tcp(address: &Address) -> Result<Self> {
        let candidates = address.resolve(Deadline::after(PROOF_TIMEOUT))?;
        let listen = || {
            let listener = TcpListener::bind(&*candidates)?;
            let bound = listener.local_addr()?;
            Self::new(listener.into(), Some(bound))
        };
        listen().map_err(|cause| Error::io(format_args!("cannot listen on {address}"), cause))
    }

    /// Listens on an abstract Unix socket, which leaves no file behind.
    pub fn local(name: &str) -> Result<Self> {
        let listen = || {
            let address = net::SocketAddr::from_abstract_name(name)?;
            Self::new(UnixListener::bind_addr(&address)?.into(), None)
        };
        listen().map_err(|cause| Error::io(format_args!("cannot listen on @{name}"), cause))
    }

    /// Listens on a Unix socket at `path`, which must not exist, for this user alone. The caller
    /// removes the file.
    pub fn at_path(path: &Path) -> Result<Self> {
        let listen = || {
            let (family, flags) = (AddressFamily::UNIX, SocketFlags::CLOEXEC);
            let socket = rustix::net::socket_with(family, SocketType::STREAM, flags, None)?;
            rustix::net::bind(&socket, &SocketAddrUnix::new(path)?)?;
            // Nobody can connect before it listens.
            fs::set_permissions(path, Permissions::from_mode(0o600))?;
            Self::new(socket, None)
        };
        listen().map_err(|e| Error::io(format_args!("cannot listen on {}", path.display()), e))
    }

    fn new(socket: OwnedFd, bound: Option<SocketAddr>) -> io::Result<Self> {
        rustix::net::listen(&socket, limits::PEERS.max() as i32)?;
        rustix::io::ioctl_fionbio(&socket, true)?;
        Ok(Self { socket, bound })
    }

    /// The IP address and port that a TCP listener has.
    pub fn bound(&self) -> Option<SocketAddr> {
        self.bound
    }

    /// The next caller, if one is waiting.
    pub(crate) fn accept(&self) -> Option<OwnedFd> {
        match accept_with(&self.socket, SocketFlags::CLOEXEC) {
            Ok(socket) => return Some(socket),
            Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED | Errno::INVAL) => {}
            Err(cause) => {
                // Most likely no descriptor is free. The caller stays in the backlog.
                tracing::warn!("{}", Error::io("cannot accept a connection", cause));
                thread::sleep(Duration::from_millis(100));
            }
        }
        None
    }

    /// Frees its port at once, and wakes the thread that polls it with a hang-up.
    pub(crate) fn stop(&self) {
        let _ = shutdown(&self.socket, Shutdown::Both);
    }
}

/// Accepts callers until it is dropped, and hands on those that prove the secret.
pub struct Server {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

struct Shared {
    listeners: Vec<Listener>,
    secret: Secret,
    handler: Box<dyn Fn(Connection) + Send + Sync>,
    /// Callers that have yet to prove the secret, oldest first.
    unproved: Mutex<VecDeque<(Instant, Arc<Connection>)>>,
    room: Condvar,
    /// Why the last caller that disagreed about TLS was turned away.
    disagreement: Mutex<Option<Error>>,
}

impl Server {
    /// Starts accepting. Each caller gets a thread, on which `handler` runs after the proof, so a
    /// slow or silent caller holds up no other.
    pub fn start(
        listeners: Vec<Listener>,
        secret: Secret,
        handler: impl Fn(Connection) + Send + Sync + 'static,
    ) -> Result<Self> {
        Stance::new(secret.wants_tls() && listeners.iter().any(|it| it.bound.is_some()))?;
        let (handler, (unproved, room, disagreement)) = (Box::new(handler), Default::default());
        let shared = Arc::new(Shared { listeners, secret, handler, unproved, room, disagreement });
        let mut server = Self { shared, threads: Vec::new() };
        for index in 0..server.shared.listeners.len() {
            let shared = server.shared.clone();
            let thread = thread::Builder::new().name("xlane-accept".into());
            let thread = thread.spawn(move || shared.accept_from(&shared.listeners[index]));
            server.threads.push(thread.map_err(|e| Error::io("cannot start a listener", e))?);
        }
        Ok(server)
    }

    /// Why the last caller that disagreed about TLS was turned away. It had proved nothing, so this
    /// can explain a failure, and must not cause one.
    pub(crate) fn disagreement(&self) -> Option<Error> {
        self.shared.disagreement.lock().clone()
    }
}

impl Shared {
    fn accept_from(self: &Arc<Self>, listener: &Listener) {
        loop {
            let mut ready = [PollFd::new(&listener.socket, PollFlags::IN)];
            if poll(&mut ready, None).is_ok() && ready[0].revents().contains(PollFlags::HUP) {
                return;
            }
            if let Some(socket) = listener.accept() {
                self.admit(Connection::new(socket, listener.bound.is_none()));
            }
        }
    }

    fn admit(self: &Arc<Self>, caller: Connection) {
        let caller = Arc::new(caller);
        let mut unproved = self.unproved.lock();
        while unproved.len() >= MAX_UNPROVED {
            let overdue = unproved[0].0 + GRACE;
            if overdue > Instant::now() {
                self.room.wait_until(&mut unproved, overdue);
            } else if let Some((_, oldest)) = unproved.pop_front() {
                let _ = shutdown(&oldest, Shutdown::Both);
            }
        }
        let (shared, theirs) = (self.clone(), caller.clone());
        let thread = thread::Builder::new().name("xlane-greet".into());
        match thread.spawn(move || shared.greet(theirs)) {
            Ok(_) => unproved.push_back((Instant::now(), caller)),
            Err(cause) => tracing::warn!("cannot start a thread for a caller: {cause}"),
        }
    }

    fn greet(&self, caller: Arc<Connection>) {
        let (socket, local) = (caller.as_fd(), caller.is_local());
        let deadline = Deadline::after(PROOF_TIMEOUT);
        let proof = Handshake { socket, secret: &self.secret, local, deadline }.run(Role::Server);
        self.unproved.lock().retain(|(_, other)| !Arc::ptr_eq(other, &caller));
        self.room.notify_all();
        match proof {
            Ok(tls) => {
                Arc::into_inner(caller).map(|it| it.under(tls)).into_iter().for_each(&self.handler);
            }
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                tracing::warn!(caller = ?caller.peer_addr(), "turned away: {error}");
                *self.disagreement.lock() = Some(error);
            }
            Err(error) => tracing::info!(caller = ?caller.peer_addr(), "turned away: {error}"),
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared.listeners.iter().for_each(Listener::stop);
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
        for (_, caller) in self.shared.unproved.lock().drain(..) {
            let _ = shutdown(&caller, Shutdown::Both);
        }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("listeners", &self.shared.listeners).finish_non_exhaustive()
    }
}

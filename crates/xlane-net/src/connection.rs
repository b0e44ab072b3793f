use std::io;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use serde::Serialize;
use serde::de::DeserializeOwned;
use xlane_core::limits::Limit;
use xlane_core::{Deadline, Error, ErrorKind, Result};

use crate::encryption::Stance;
use crate::handshake::{Handshake, Role};
use crate::socket::{Wire, wait_readable};
use crate::{Address, Secret, TlsSession};

const FRAME_BYTES: Limit = Limit::new(1 << 20, "bytes in a frame");
/// A link's lanes carry no heartbeats, and a NAT or firewall forgets a connection that stays silent.
const KEEP_ALIVE: Duration = Duration::from_secs(120);
/// The system calls take a timeout of zero to mean none at all.
const SHORTEST_WAIT: Duration = Duration::from_micros(1);

/// A stream socket whose other end has proved that it holds the secret.
///
/// It carries values as frames: a little-endian `u32` length, then the value in postcard. It reads
/// no further than the frame asked for, with TLS or without, so between frames the socket can be
/// polled or [taken over](Self::into_parts).
#[derive(Debug)]
pub struct Connection {
    socket: OwnedFd,
    local: bool,
    tls: Option<Arc<TlsSession>>,
}

impl Connection {
    /// Connects over TCP, trying in turn each IP address that `address` has.
    pub fn dial(address: &Address, secret: &Secret, deadline: Deadline) -> Result<Self> {
        Stance::new(secret.wants_tls())?;
        let candidates = address.resolve(deadline)?;
        let mut attempts = candidates.iter().enumerate().map(|(tried, candidate)| {
            // An address that drops packets must not use up the time of those after it.
            let share = deadline.remaining() / (candidates.len() - tried) as u32;
            TcpStream::connect_timeout(candidate, share.max(SHORTEST_WAIT))
        });
        let first = attempts.next().unwrap_or(Err(io::ErrorKind::AddrNotAvailable.into()));
        let stream = first.or_else(|error| attempts.find_map(Result::ok).ok_or(error));
        stream
            .map_err(unreachable)
            .and_then(|stream| Self::prove(stream.into(), false, secret, deadline))
            .map_err(|error| error.context(format_args!("cannot connect to {address}")))
    }

    /// Connects to the [local listener](crate::Listener::local) called `name`.
    ///
    /// The error is [`Unreachable`](ErrorKind::Unreachable) if there is none in this network
    /// namespace.
    pub fn dial_local(name: &str, secret: &Secret, deadline: Deadline) -> Result<Self> {
        Self::dial_unix(SocketAddrUnix::new_abstract_name(name.as_bytes()), secret, deadline)
    }

    /// Connects to the listener [at `path`](crate::Listener::at_path). The error is
    /// [`Unreachable`](ErrorKind::Unreachable) if there is none.
    pub fn dial_path(path: &Path, secret: &Secret, deadline: Deadline) -> Result<Self> {
        Self::dial_unix(SocketAddrUnix::new(path), secret, deadline)
    }

    fn dial_unix(
        address: rustix::io::Result<SocketAddrUnix>,
        secret: &Secret,
        deadline: Deadline,
    ) -> Result<Self> {
        let address = address.map_err(|cause| Error::io("no socket can have that name", cause))?;
        let connect = || {
            let (family, flags) = (AddressFamily::UNIX, SocketFlags::CLOEXEC);
            let socket = rustix::net::socket_with(family, SocketType::STREAM, flags, None)?;
            let timeout = deadline.remaining().max(SHORTEST_WAIT);
            sockopt::set_socket_timeout(&socket, Timeout::Send, Some(timeout))?;
            rustix::net::connect(&socket, &address)?;
            Ok(socket)
        };
        let socket = rustix::io::retry_on_intr(connect).map_err(|e| unreachable(e.into()))?;
        Self::prove(socket, true, secret, deadline)
    }

    fn prove(socket: OwnedFd, local: bool, secret: &Secret, deadline: Deadline) -> Result<Self> {
        let connection = Self::new(socket, local);
        let handshake = Handshake { socket: connection.as_fd(), secret, local, deadline };
        let tls = handshake.run(Role::Client)?;
        Ok(connection.under(tls))
    }

    pub(crate) fn under(self, tls: Option<TlsSession>) -> Self {
        Self { tls: tls.map(Arc::new), ..self }
    }

    pub(crate) fn new(socket: OwnedFd, local: bool) -> Self {
        if !local {
            // These fail only on a connection that is already lost, which its first use reports.
            let _ = sockopt::set_tcp_nodelay(&socket, true);
            let _ = sockopt::set_tcp_keepidle(&socket, KEEP_ALIVE);
            let _ = sockopt::set_socket_keepalive(&socket, true);
        }
        Self { socket, local, tls: None }
    }

    /// Whether this is a Unix socket, which can also carry [descriptors](crate::descriptors).
    pub fn is_local(&self) -> bool {
        self.local
    }

    /// Whether its bytes go through TLS.
    pub fn is_encrypted(&self) -> bool {
        self.tls.is_some()
    }

    /// Gives up the socket, and the session through which it must be used if there is one.
    pub fn into_parts(self) -> (OwnedFd, Option<Arc<TlsSession>>) {
        (self.socket, self.tls)
    }

    /// The IP address and port of the other end, over TCP.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        rustix::net::getpeername(&self.socket).ok()??.try_into().ok()
    }

    /// The other end's process id, if it is local and visible from this process namespace.
    pub fn peer_pid(&self) -> Option<u32> {
        let credentials = getsockopt(&self.socket, PeerCredentials).ok()?;
        u32::try_from(credentials.pid()).ok().filter(|&pid| self.local && pid != 0)
    }

    /// Whether the other end has closed the connection, even if frames from it are still unread.
    pub fn has_hung_up(&self) -> bool {
        poll(&mut [PollFd::new(&self.socket, PollFlags::RDHUP)], Some(&Timespec::default()))
            == Ok(1)
    }

    /// A second handle, so that one thread can send while another receives.
    pub fn try_clone(&self) -> Result<Self> {
        let socket = self.socket.try_clone().map_err(|e| Error::io("cannot share a socket", e))?;
        Ok(Self { socket, local: self.local, tls: self.tls.clone() })
    }

    /// Ends the connection for every handle to it, and wakes whoever waits on one.
    pub fn hang_up(&self) {
        let _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Both);
    }

    /// Whether a frame has begun to arrive, or the connection has ended, by `deadline`.
    pub fn wait_readable(&self, deadline: Deadline) -> bool {
        wait_readable(self.socket.as_fd(), deadline)
    }

    /// Checks that the other end, which does the same, has version `ours` of `format`.
    pub fn agree_on_version(&mut self, format: &str, ours: u64, deadline: Deadline) -> Result<()> {
        self.send(&ours, deadline)?;
        match self.receive(deadline)? {
            theirs if theirs == ours => Ok(()),
            theirs => Err(Error::version_mismatch(format, ours, theirs)),
        }
    }

    /// Sends `value` as one frame of at most 1 MiB.
    pub fn send(&mut self, value: &impl Serialize, deadline: Deadline) -> Result<()> {
        let mut frame = postcard::to_extend(value, vec![0; 4]).map_err(|cause| {
            Error::new(ErrorKind::InvalidArgument, format_args!("cannot encode a frame: {cause}"))
        })?;
        let len = frame.len() - 4;
        FRAME_BYTES.check(len as u64)?;
        frame[..4].copy_from_slice(&(len as u32).to_le_bytes());
        self.wire(deadline).write_all(&frame)
    }

    /// Receives one frame. After an error, the connection is of no further use.
    pub fn receive<T: DeserializeOwned>(&mut self, deadline: Deadline) -> Result<T> {
        let wire = self.wire(deadline);
        let len = u32::from_le_bytes(wire.read()?);
        FRAME_BYTES.check(len.into())?;
        let mut frame = vec![0; len as usize];
        wire.read_exact(&mut frame)?;
        postcard::from_bytes(&frame).map_err(|cause| {
            Error::new(ErrorKind::Protocol, format_args!("the peer sent a bad frame: {cause}"))
        })
    }

    fn wire(&self, until: Deadline) -> Wire<'_> {
        Wire { socket: self.socket.as_fd(), tls: self.tls.as_deref(), until }
    }
}

fn unreachable(cause: io::Error) -> Error {
    use io::ErrorKind::*;
    match cause.kind() {
        TimedOut | WouldBlock => {
            Error::new(ErrorKind::Timeout, "no answer by the deadline; check the host and firewall")
        }
        ConnectionRefused | ConnectionReset | HostUnreachable | NetworkUnreachable
        | AddrNotAvailable | NotFound => Error::new(
            ErrorKind::Unreachable,
            format_args!("{cause}; check that the peer is running and listens there"),
        ),
        _ => Error::io("cannot open a socket", cause),
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

//! A two-way stream of bytes that never blocks: a TCP socket, with TLS or without, or a pair of
//! shared rings.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use mio::Interest;
use rustix::net::{Shutdown, shutdown};
use xlane_core::{Error, ErrorKind, Result};
use xlane_device::host::{self, Stores, View, ViewMut};
use xlane_net::{Connection, TlsSession};

use super::ring_pipe::RingPipe;
use crate::runtime::TaskHandle;

pub(super) struct Pipe {
    /// Carries the bytes or, beside rings, only wake-ups and the news that the peer has gone.
    socket: OwnedFd,
    medium: Medium,
}

enum Medium {
    Tcp,
    /// Its buffers are like the kernel's: bytes pass between them and a region only during a call,
    /// so whatever guards the call guards the region.
    Tls(Arc<TlsSession>),
    Rings(RingPipe),
}

impl Pipe {
    pub(super) fn tcp(connection: Connection) -> Self {
        let (socket, tls) = connection.into_parts();
        Self { socket, medium: tls.map_or(Medium::Tcp, Medium::Tls) }
    }

    pub(super) fn shared(bell: OwnedFd, rings: RingPipe) -> Self {
        Self { socket: bell, medium: Medium::Rings(rings) }
    }

    pub(super) fn is_encrypted(&self) -> bool {
        matches!(self.medium, Medium::Tls(_))
    }

    fn rings(&self) -> Option<&RingPipe> {
        if let Medium::Rings(rings) = &self.medium { Some(rings) } else { None }
    }

    pub(super) fn signal_to(&self, task: &TaskHandle) -> Result<()> {
        let both = Interest::READABLE | Interest::WRITABLE;
        task.listen(self.socket.as_fd(), self.rings().map_or(both, |_| Interest::READABLE))
    }

    /// Sends what fits. After 0, the pipe signals when there is room.
    pub(super) fn send(&self, parts: &[View<'_>]) -> Result<u64> {
        let socket = self.socket.as_fd();
        match &self.medium {
            Medium::Tcp => host::send(socket, parts).or_else(nothing_yet),
            Medium::Tls(session) => {
                let mut rest = Rest::new(parts, |part| part.len());
                counted(session.send(socket, rest.len(), |text| {
                    rest.advance(host::gather(rest.parts, rest.skip, text.into()));
                }))
            }
            Medium::Rings(rings) => rings.send(socket, parts),
        }
    }

    /// Receives what has come. After 0, and only then, the pipe signals when there is more: whoever
    /// stops short of that must kick the pipe's task.
    pub(super) fn receive(&self, parts: &[ViewMut<'_>], stores: Stores) -> Result<u64> {
        let socket = self.socket.as_fd();
        match &self.medium {
            Medium::Tcp => match host::receive(socket, parts) {
                Ok(0) => Err(peer_gone()),
                received => received.or_else(nothing_yet),
            },
            Medium::Tls(session) => {
                let mut rest = Rest::new(parts, |part| part.view().len());
                counted(session.receive(socket, rest.len(), |text| {
                    rest.advance(host::scatter(text.into(), rest.parts, rest.skip, stores));
                }))
            }
            Medium::Rings(rings) => rings.receive(socket, parts, stores),
        }
    }

    /// A hint that takes no lock, not even the kernel's. It misses the end of the stream.
    pub(super) fn may_have_input(&self) -> bool {
        match &self.medium {
            Medium::Tcp => host::has_input(self.socket.as_fd()),
            Medium::Tls(_) => true,
            Medium::Rings(rings) => rings.has_input(),
        }
    }

    pub(super) fn signalled(&self) {
        match &self.medium {
            Medium::Tcp => {}
            // Records are held back only by a full socket, which signals once it has room. One that
            // is broken fails the next receive too.
            Medium::Tls(session) => drop(session.flush(self.socket.as_fd())),
            Medium::Rings(rings) => rings.answer_bell(self.socket.as_fd()),
        }
    }

    /// Has the pipe signal what it holds, and whatever comes.
    pub(super) fn unmute(&self) {
        self.mute(1);
    }

    /// Has a plain TCP socket signal only once it holds `bytes`. Says whether it is one.
    pub(super) fn mute(&self, bytes: u32) -> bool {
        // Under TLS some of them may have left the socket already, so the mark might never be met.
        matches!(self.medium, Medium::Tcp)
            && host::set_low_water(self.socket.as_fd(), bytes).is_ok()
    }

    /// Says that a thread starts or stops polling. One that stops must then poll once more.
    pub(super) fn attend(&self, polled: bool) {
        self.rings().inspect(|rings| rings.attend(polled));
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        // Closing alone tells the peer nothing if a forked child shares the descriptor.
        let _ = shutdown(&self.socket, Shutdown::Write);
    }
}

/// What is left of a list of parts, so that each record starts where the last one ended.
struct Rest<'a, P, L> {
    parts: &'a [P],
    skip: u64,
    len_of: L,
}

impl<'a, P, L: Fn(&P) -> u64> Rest<'a, P, L> {
    fn new(parts: &'a [P], len_of: L) -> Self {
        Self { parts, skip: 0, len_of }
    }

    fn len(&self) -> usize {
        (self.parts.iter().map(&self.len_of).sum::<u64>() - self.skip) as usize
    }

    fn advance(&mut self, count: u64) {
        self.skip += count;
        while let [first, others @ ..] = self.parts
            && let Some(skip) = self.skip.checked_sub((self.len_of)(first))
        {
            (self.parts, self.skip) = (others, skip);
        }
    }
}

fn counted(moved: Result<usize>) -> Result<u64> {
    let in_our_words =
        |why: Error| if why.kind() == ErrorKind::Disconnected { peer_gone() } else { why };
    moved.map(|count| count as u64).map_err(in_our_words)
}

fn nothing_yet(cause: io::Error) -> Result<u64> {
    match cause.kind() {
        io::ErrorKind::WouldBlock => Ok(0),
        io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => Err(peer_gone()),
        _ => Err(Error::new(ErrorKind::Disconnected, format!("the connection failed: {cause}"))),
    }
}

pub(crate) fn peer_gone() -> Error {
    Error::new(ErrorKind::Disconnected, "the peer has exited or dropped the link")
}

//! A two-way stream of bytes that never blocks: a TCP socket, or a pair of shared rings.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use mio::Interest;
use rustix::net::{Shutdown, shutdown};
use xlane_core::{Error, ErrorKind, Result};
use xlane_device::host::{self, Stores, View, ViewMut};

use super::ring_pipe::RingPipe;
use crate::runtime::TaskHandle;

pub(super) struct Pipe {
    /// Carries the bytes or, beside rings, only wake-ups and the news that the peer has gone.
    socket: OwnedFd,
    rings: Option<RingPipe>,
}

impl Pipe {
    pub(super) fn tcp(socket: OwnedFd) -> Self {
        Self { socket, rings: None }
    }

    pub(super) fn shared(bell: OwnedFd, rings: RingPipe) -> Self {
        Self { socket: bell, rings: Some(rings) }
    }

    pub(super) fn signal_to(&self, task: &TaskHandle) -> Result<()> {
        let both = Interest::READABLE | Interest::WRITABLE;
        task.listen(self.socket.as_fd(), self.rings.as_ref().map_or(both, |_| Interest::READABLE))
    }

    /// Sends what fits. After 0, the pipe signals when there is room.
    pub(super) fn send(&self, parts: &[View<'_>]) -> Result<u64> {
        match &self.rings {
            Some(rings) => rings.send(self.socket.as_fd(), parts),
            None => host::send(self.socket.as_fd(), parts).or_else(nothing_yet),
        }
    }

    /// Receives what has come. After 0, the pipe signals when there is more.
    pub(super) fn receive(&self, parts: &[ViewMut<'_>], stores: Stores) -> Result<u64> {
        match &self.rings {
            Some(rings) => rings.receive(self.socket.as_fd(), parts, stores),
            None => match host::receive(self.socket.as_fd(), parts) {
                Ok(0) => Err(peer_gone()),
                received => received.or_else(nothing_yet),
            },
        }
    }

    /// A hint that takes no lock and no system call.
    pub(super) fn may_have_input(&self) -> bool {
        self.rings.as_ref().is_none_or(RingPipe::has_input)
    }

    pub(super) fn signalled(&self) {
        self.rings.iter().for_each(|rings| rings.answer_bell(self.socket.as_fd()));
    }

    /// Has the pipe signal what it holds, and whatever comes.
    pub(super) fn unmute(&self) {
        self.mute(1);
    }

    /// Has a plain TCP socket signal only once it holds `bytes`. Says whether it is one.
    pub(super) fn mute(&self, bytes: u32) -> bool {
        self.rings.is_none() && host::set_low_water(self.socket.as_fd(), bytes).is_ok()
    }

    /// Says that a thread starts or stops polling. One that stops must then poll once more.
    pub(super) fn attend(&self, polled: bool) {
        self.rings.iter().for_each(|rings| rings.attend(polled));
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        // Closing alone tells the peer nothing if a forked child shares the descriptor.
        let _ = shutdown(&self.socket, Shutdown::Write);
    }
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

//! Reads and writes on any stream socket: those that wait until a deadline, and those that do not.

use std::io;
use std::os::fd::BorrowedFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{RecvFlags, SendFlags, recv, send};
use xlane_core::{Deadline, Error, ErrorKind, Result};

use crate::TlsSession;

/// A socket as its two ends see it, through TLS if they use that, and how long to wait for it.
#[derive(Clone, Copy)]
pub(crate) struct Wire<'a> {
    pub(crate) socket: BorrowedFd<'a>,
    pub(crate) tls: Option<&'a TlsSession>,
    pub(crate) until: Deadline,
}

impl<'a> Wire<'a> {
    pub(crate) fn plain(socket: BorrowedFd<'a>, until: Deadline) -> Self {
        Self { socket, tls: None, until }
    }

    pub(crate) fn write_all(self, mut bytes: &[u8]) -> Result<()> {
        let Self { socket, tls, until } = self;
        loop {
            let flushed = if let Some(tls) = tls {
                tls.send(socket, bytes.len(), |text| {
                    text.copy_from_slice(
                        bytes.split_off(..text.len()).expect("no more than asked"),
                    );
                })?;
                tls.flush(socket)?
            } else {
                bytes = &bytes[try_write(socket, bytes)?..];
                true
            };
            if flushed && bytes.is_empty() {
                return Ok(());
            }
            wait(socket, PollFlags::OUT, until)?;
        }
    }

    pub(crate) fn read_exact(self, mut bytes: &mut [u8]) -> Result<()> {
        let Self { socket, tls, until } = self;
        while !bytes.is_empty() {
            let count = match tls {
                Some(tls) => tls.read(socket, bytes)?,
                None => try_read(socket, bytes)?,
            };
            if count == 0 {
                wait(socket, PollFlags::IN, until)?;
            }
            bytes = &mut bytes[count..];
        }
        Ok(())
    }

    pub(crate) fn read<const N: usize>(self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read_exact(&mut bytes).map(|()| bytes)
    }
}

/// Writes what fits now, which may be nothing.
pub(crate) fn try_write(socket: BorrowedFd<'_>, bytes: &[u8]) -> Result<usize> {
    match retry_on_intr(|| send(socket, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)) {
        Err(Errno::AGAIN) => Ok(0),
        sent => sent.map_err(broken),
    }
}

/// Reads what has come, which may be nothing. The end of the stream is an error.
pub(crate) fn try_read(socket: BorrowedFd<'_>, bytes: &mut [u8]) -> Result<usize> {
    match retry_on_intr(|| recv(socket, &mut *bytes, RecvFlags::DONTWAIT)) {
        Ok((0, _)) => Err(closed()),
        Ok((count, _)) => Ok(count),
        Err(Errno::AGAIN) => Ok(0),
        Err(cause) => Err(broken(cause)),
    }
}

/// Whether a read would find something, if only the end, by `until`. This consumes nothing.
pub(crate) fn wait_readable(socket: BorrowedFd<'_>, until: Deadline) -> bool {
    let peek = || recv(socket, &mut [0], RecvFlags::DONTWAIT | RecvFlags::PEEK);
    !when_ready(socket, PollFlags::IN, until, peek).is_err_and(|e| e.kind() == ErrorKind::Timeout)
}

/// Repeats a non-blocking `attempt` until the socket lets it through.
pub(crate) fn when_ready<T>(
    socket: BorrowedFd<'_>,
    interest: PollFlags,
    until: Deadline,
    mut attempt: impl FnMut() -> rustix::io::Result<T>,
) -> Result<T> {
    loop {
        match retry_on_intr(&mut attempt) {
            Err(Errno::AGAIN) => wait(socket, interest, until)?,
            outcome => return outcome.map_err(broken),
        }
    }
}

/// Sleeps until another attempt is worth making, or fails if it is too late for one.
fn wait(socket: BorrowedFd<'_>, interest: PollFlags, until: Deadline) -> Result<()> {
    if until.has_passed() {
        return Err(Error::new(ErrorKind::Timeout, "no answer by the deadline"));
    }
    let timeout = Timespec::try_from(until.remaining()).ok();
    // Whatever this reports, the next attempt reports as well.
    let _ = poll(&mut [PollFd::new(&socket, interest)], timeout.as_ref());
    Ok(())
}

pub(crate) fn broken(cause: impl Into<io::Error>) -> Error {
    let cause = cause.into();
    match cause.kind() {
        io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => closed(),
        _ => Error::io("the connection failed", cause),
    }
}

pub(crate) fn closed() -> Error {
    Error::new(ErrorKind::Disconnected, "the peer closed the connection")
}

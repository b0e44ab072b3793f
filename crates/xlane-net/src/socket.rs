//! Blocking reads and writes with a deadline, on any stream socket.

use std::os::fd::BorrowedFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use xlane_core::{Deadline, Error, ErrorKind, Result};

pub(crate) fn write_all(socket: BorrowedFd<'_>, mut bytes: &[u8], until: Deadline) -> Result<()> {
    while !bytes.is_empty() {
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        bytes = &bytes[when_ready(socket, PollFlags::OUT, until, || send(socket, bytes, flags))?..];
    }
    Ok(())
}

pub(crate) fn read_exact(socket: BorrowedFd<'_>, bytes: &mut [u8], until: Deadline) -> Result<()> {
    let mut filled = 0;
    while filled < bytes.len() {
        let read = || recv(socket, &mut bytes[filled..], RecvFlags::DONTWAIT);
        match when_ready(socket, PollFlags::IN, until, read)? {
            (0, _) => return Err(closed()),
            (count, _) => filled += count,
        }
    }
    Ok(())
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
        match attempt() {
            Ok(value) => return Ok(value),
            Err(Errno::AGAIN) if until.has_passed() => {
                return Err(Error::new(ErrorKind::Timeout, "no answer by the deadline"));
            }
            Err(Errno::AGAIN | Errno::INTR) => {
                let timeout = Timespec::try_from(until.remaining()).ok();
                // Whatever this reports, the next attempt reports as well.
                let _ = poll(&mut [PollFd::new(&socket, interest)], timeout.as_ref());
            }
            Err(Errno::PIPE | Errno::CONNRESET) => return Err(closed()),
            Err(cause) => return Err(Error::io("the connection failed", cause)),
        }
    }
}

pub(crate) fn closed() -> Error {
    Error::new(ErrorKind::Disconnected, "the peer closed the connection")
}

//! TLS 1.3 over a connected socket.
//!
//! rustls [negotiates](negotiation) the keys, protects the records and replaces worn keys. This
//! module moves its bytes, and never waits to. It uses rustls's buffered connection, since the
//! unbuffered one cannot export the binding that the proof of the secret signs.

mod buffer;
mod inbound;
mod negotiation;
#[cfg(test)]
mod tests;

use std::fmt;
use std::io::{self, IoSlice, Write};
use std::os::fd::BorrowedFd;

use parking_lot::Mutex;
use rustix::io::retry_on_intr;
use rustix::net::{SendAncillaryBuffer, SendFlags, sendmsg};
use rustls::Connection;
use xlane_core::{Error, ErrorKind, Result};

use self::buffer::Buffer;
use self::inbound::Inbound;
pub(crate) use self::negotiation::negotiate;
use crate::socket::broken;

/// The encryption of one [connection](crate::Connection::into_parts). No call waits for the peer.
///
/// It keeps no reference to the caller's memory: bytes are copied in or out during a call.
pub struct TlsSession(Mutex<State>);

struct State {
    tls: Connection,
    inbound: Inbound,
}

impl TlsSession {
    fn new(mut tls: Connection) -> Self {
        // What `send` holds back is bounded already, by one buffer.
        tls.set_buffer_limit(None);
        Self(Mutex::new(State { tls, inbound: Inbound::default() }))
    }

    /// Sends at most `len` bytes, which `fill` supplies in order, and says how many. It is fewer
    /// only if the socket is full. The last may then be held back, for [`flush`](Self::flush).
    pub fn send(
        &self,
        socket: BorrowedFd<'_>,
        len: usize,
        mut fill: impl FnMut(&mut [u8]),
    ) -> Result<usize> {
        let (tls, mut buffer, mut sent) = (&mut self.0.lock().tls, Buffer::default(), 0);
        while flush(tls, socket)? && sent < len {
            buffer.claim();
            let count = buffer.len().min(len - sent);
            fill(&mut buffer[..count]);
            tls.writer().write_all(&buffer[..count]).map_err(altered)?;
            sent += count;
        }
        buffer.release();
        Ok(sent)
    }

    /// Sends what was held back, and says whether all has gone. If not, the socket is full.
    pub fn flush(&self, socket: BorrowedFd<'_>) -> Result<bool> {
        flush(&mut self.0.lock().tls, socket)
    }

    /// Gives `drain` at most `len` bytes, in order and each after its check, and says how many.
    ///
    /// This reads ahead, so only after 0 does the socket's readiness say whether there is more.
    pub fn receive(
        &self,
        socket: BorrowedFd<'_>,
        len: usize,
        mut drain: impl FnMut(&[u8]),
    ) -> Result<usize> {
        let State { tls, inbound } = &mut *self.0.lock();
        inbound.receive(tls, socket, len, true, &mut drain)
    }

    /// Receives with no reading ahead: a record that is not needed yet stays in the socket.
    pub(crate) fn read(&self, socket: BorrowedFd<'_>, mut bytes: &mut [u8]) -> Result<usize> {
        let State { tls, inbound } = &mut *self.0.lock();
        inbound.receive(tls, socket, bytes.len(), false, &mut |plain| {
            bytes.split_off_mut(..plain.len()).expect("no more than asked").copy_from_slice(plain);
        })
    }
}

impl fmt::Debug for TlsSession {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TlsSession(..)")
    }
}

fn flush(tls: &mut Connection, socket: BorrowedFd<'_>) -> Result<bool> {
    while tls.wants_write() {
        match tls.write_tls(&mut Impatient(socket)) {
            Ok(_) => {}
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => return Ok(false),
            Err(cause) => return Err(broken(cause)),
        }
    }
    Ok(true)
}

/// Writes to a socket, whatever its mode, with no wait and no `SIGPIPE`.
struct Impatient<'a>(BorrowedFd<'a>);

impl Write for Impatient<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, records: &[IoSlice<'_>]) -> io::Result<usize> {
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        Ok(retry_on_intr(|| sendmsg(self.0, records, &mut SendAncillaryBuffer::default(), flags))?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The peer has proved the secret, so a record that rustls refuses is not as the peer sent it.
fn altered(cause: impl fmt::Display) -> Error {
    let message = format_args!("a TLS record was refused, so the network has altered it: {cause}");
    Error::new(ErrorKind::Protocol, message)
}

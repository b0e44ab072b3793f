//! Whether anything listens at an address, whatever it speaks.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use hixl_exec::Address;
use xlane_core::Deadline;

/// The first of the name's addresses that takes a connection.
pub(super) fn listener(address: &Address, timeout: Duration) -> Result<SocketAddr> {
    let candidates = address.resolve(Deadline::after(timeout))?;
    let share = (timeout / candidates.len() as u32).max(Duration::from_millis(1));
    let mut failures = Vec::new();
    for candidate in candidates {
        match TcpStream::connect_timeout(&candidate, share) {
            Ok(_) => return Ok(candidate),
            Err(cause) => failures.push(explain(candidate, &cause, share)),
        }
    }
    Err(failures.swap_remove(0))
}

fn explain(at: SocketAddr, cause: &io::Error, waited: Duration) -> Error {
    match cause.kind() {
        ErrorKind::ConnectionRefused if at.ip().is_loopback() => {
            anyhow!("{at} refuses connections; check that the peer is running, and its port")
        }
        ErrorKind::ConnectionRefused => anyhow!(
            "{at} refuses connections; check that the peer is running, and that it listens on \
             0.0.0.0:{} and not on loopback, as it does by default",
            at.port()
        ),
        ErrorKind::TimedOut | ErrorKind::WouldBlock => anyhow!(
            "{at} has not answered in {waited:?}; check that its host is up, and that no firewall \
             drops the port"
        ),
        _ => anyhow!("{at} cannot be reached: {cause}; check the address, and this host's routes"),
    }
}

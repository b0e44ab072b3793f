//! Which of a host's addresses the other ranks can reach.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use xlane_core::{Deadline, Result};

use super::Rendezvous;

impl Rendezvous {
    /// Where this rank should listen for the others: the address from which it reached rank 0 or,
    /// on rank 0's host, the one at which that was reached. Every rank must call it.
    #[doc(hidden)]
    pub fn own_ip(&mut self, deadline: Deadline) -> Result<IpAddr> {
        let from = rustix::net::getsockname(&self.connection).ok();
        let from = from.and_then(|it| SocketAddr::try_from(it).ok()).map(|it| it.ip());
        let reached = self.all_gather(&self.connection.peer_addr().map(|it| it.ip()), deadline)?;
        let known = from.into_iter().chain(reached.into_iter().flatten());
        let best = known.map(|ip| ip.to_canonical()).min_by_key(IpAddr::is_loopback);
        Ok(best.unwrap_or(Ipv4Addr::LOCALHOST.into()))
    }
}

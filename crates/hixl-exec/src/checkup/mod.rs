//! What `xlane doctor` asks of an engine. Any engine answers by itself, and none of it touches the
//! owner's regions, notifications or messages. This module is for that command alone.

mod sample;

use std::time::Duration;

use xlane_core::{Deadline, Error, ErrorKind, Result, settings};
use xlane_device::host::read_process;
use xlane_net::Connection;

pub(crate) use self::sample::Samples;
pub use self::sample::sample_bytes;
use crate::engine::Tuning;
use crate::link::setup::local_socket_name;
use crate::pending::TimeLimit;
use crate::wire::{self, Frame, Greeting, Life};
use crate::{Engine, Peer, RemoteRegion, Transport, transfer};

/// The version of the transfer protocol.
pub const PROTOCOL: u64 = wire::VERSION;

/// Each variable of the engine's, with what it comes to here, set or not.
pub fn tuning() -> Result<[(&'static str, String); 4]> {
    let Tuning { transport, threads, tcp_streams, peer_timeout } = Engine::builder().tuning()?;
    Ok([
        (settings::TRANSPORT.name, transport.to_string()),
        (settings::THREADS.name, threads.to_string()),
        (settings::TCP_STREAMS.name, tcp_streams.to_string()),
        (settings::PEER_TIMEOUT.name, format!("{peer_timeout:?}")),
    ])
}

/// The release of the engine at the other end, if its protocol is ours. Nothing is sent, so a
/// listener that is no engine takes no harm.
pub fn release(mut connection: Connection, deadline: Deadline) -> Result<String> {
    let greeting: Greeting = connection.receive(deadline)?;
    greeting.check().map(|()| greeting.release)
}

/// One round trip to the peer's control thread.
pub fn ping(peer: &Peer, timeout: Duration) -> Result<()> {
    transfer::notify(&peer.link, None, TimeLimit::start(timeout))?.wait()
}

/// Memory that holds [`sample_bytes`], which the peer keeps until this link closes.
pub fn sample(peer: &Peer, timeout: Duration) -> Result<RemoteRegion> {
    let offer = peer.link.look_up(TimeLimit::start(timeout), |id| Frame::Sample { id })?;
    Ok(peer.adopt(offer))
}

/// Why a link over TCP is not over shared memory.
pub fn why_tcp(peer: &Peer, deadline: Deadline) -> String {
    let (core, theirs) = (&peer.link.core, &peer.link.peer);
    let dial = || Connection::dial_local(&local_socket_name(theirs.life), &core.secret, deadline);
    match (core.card.transport, theirs.transport) {
        _ if core.card.boot != theirs.boot => "the peer is on another host".into(),
        (Transport::Tcp, _) => "this end's transport is tcp; auto would try shared memory".into(),
        (_, Transport::Tcp) => "the peer's transport is tcp; auto would try shared memory".into(),
        _ => match dial() {
            Err(why) if why.kind() == ErrorKind::Unreachable => {
                "the peer is on this machine but in another network namespace; in one, the two \
                 would share memory"
                    .into()
            }
            Err(why) => format!("its local socket failed: {why}"),
            Ok(_) => "memory could not be shared; the transport shm says why".into(),
        },
    }
}

/// Reads a few bytes of a neighbour's as [`Path::CrossMemory`](crate::Path::CrossMemory) would.
/// The error is `PermissionDenied` if the kernel refuses.
pub fn try_cross_memory(peer: &Peer) -> Result<()> {
    let process = peer.link.neighbour().and_then(|neighbour| neighbour.readable_process());
    let apart = || Error::new(ErrorKind::Unsupported, "the peer is in another process namespace");
    let (start, mut life) = (peer.link.peer.life_address, [0; size_of::<Life>()]);
    let remote = std::iter::once(start..start.saturating_add(life.len() as u64));
    read_process(process.ok_or_else(apart)?, remote, &[(&mut life[..]).into()])
        .map_err(|cause| Error::new(ErrorKind::PermissionDenied, cause))?;
    if life == peer.link.peer.life.to_le_bytes() { Ok(()) } else { Err(apart()) }
}

//! Making a link out of proved connections, all to the engine's one port.
//!
//! On every connection the two ends first swap versions, and the listener shows its card. The
//! dialler then looks for the local socket that the card names. If it is there the two share a
//! host, and descriptors cross it; if not, more TCP connections are made for the lanes.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::net::sockopt::set_socket_send_buffer_size;
use xlane_core::{Deadline, Error, ErrorKind, Result, limits};
use xlane_device::host::HostMemory;
use xlane_net::{Address, Connection, descriptors};

use super::Neighbour;
use super::lifecycle::Wiring;
use super::pipe::Pipe;
use super::ring_pipe::{PIPES, RingPipe};
use crate::engine::Core;
use crate::memory::{Key, PeerWords};
use crate::pending::TimeLimit;
use crate::wire::{Card, Greeting, Join, Life, LinkId, violation};
use crate::{Peer, Transport, transfer};

/// How long a dialler that has proved the secret gets to finish the link.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(30);
/// On the control pipe, this bounds how much of a piece list an urgent request can be behind. On
/// loopback, it keeps the bytes in flight inside the cache. Lanes that cross a network are left
/// to the kernel's own tuning.
const SMALL_SEND_BUFFER: usize = 192 << 10;

type Pipes = (Pipe, Vec<[Pipe; 2]>, Option<Neighbour>);

/// Links being accepted over TCP, each waiting for the connections of its lanes.
#[derive(Default)]
pub(crate) struct Gatherings(Mutex<HashMap<LinkId, mpsc::Sender<(u8, Connection)>>>);

pub(crate) fn local_socket_name(life: Life) -> String {
    format!("xlane-{life:032x}")
}

pub(crate) fn dial(core: &Arc<Core>, address: &Address, limit: TimeLimit) -> Result<Peer> {
    try_dial(core, address, limit).inspect_err(|why| core.meters.connect_errors.count(why.kind()))
}

fn try_dial(core: &Arc<Core>, address: &Address, limit: TimeLimit) -> Result<Peer> {
    let setup = Setup { core, deadline: limit.deadline };
    core.has_room()?;
    let failed = |why: Error| why.context(format_args!("cannot connect to {address}"));
    // This error has the address in it already, but not the timeout.
    let connection = Connection::dial(address, &core.secret, limit.deadline).map_err(|why| {
        if why.kind() == ErrorKind::Timeout { failed(limit.error()) } else { why }
    })?;
    let link = || {
        let link = setup.dial(connection)?.start(core)?;
        let _keeper = link.keep();
        // The peer's end exists, and can be fenced, only once this is answered.
        transfer::notify(&link, None, limit)?.wait().map_err(|why| match why.kind() {
            ErrorKind::Unconfirmed if limit.deadline.has_passed() => limit.error(),
            _ => link.check().err().unwrap_or(why),
        })?;
        Ok(Peer::on(link))
    };
    link().map_err(failed)
}

pub(crate) fn accept(core: &Arc<Core>, connection: Connection) {
    let setup = Setup { core, deadline: Deadline::after(ACCEPT_TIMEOUT) };
    match setup.accept(connection).and_then(|wiring| wiring.map(|it| it.start(core)).transpose()) {
        // A dialler that finds the local socket drops its first connection.
        Err(why) if why.kind() != ErrorKind::Disconnected => tracing::warn!("no link: {why}"),
        _ => {}
    }
}

struct Setup<'a> {
    core: &'a Core,
    deadline: Deadline,
}

impl Setup<'_> {
    fn dial(&self, mut connection: Connection) -> Result<Wiring> {
        let peer = self.meet(&mut connection)?;
        let (ours, theirs) = (self.core.card.transport, peer.transport);
        let unsupported = |why: &dyn std::fmt::Display| Error::new(ErrorKind::Unsupported, why);
        match (ours, theirs) {
            _ if ours.is_fabric() && ours == theirs => self.join(connection, peer),
            _ if ours.is_fabric() || theirs.is_fabric() => Err(unsupported(&format_args!(
                "this end's transport is {ours} and the peer's is {theirs}; set both the same"
            ))),
            (Transport::Shm, Transport::Tcp) | (Transport::Tcp, Transport::Shm) => {
                Err(unsupported(&format_args!(
                    "this end allows only {ours} and the peer only {theirs}; use auto"
                )))
            }
            (Transport::Tcp, _) | (_, Transport::Tcp) => self.join(connection, peer),
            (Transport::Auto, Transport::Auto) => self.dial_local(&peer).or_else(|why| {
                tracing::debug!(peer = %peer.address, "no shared memory, so using TCP: {why}");
                self.join(connection, peer)
            }),
            _ => self.dial_local(&peer).map_err(|why| match why.kind() {
                ErrorKind::Unreachable => unsupported(
                    &"shm needs the peer on this host and in this network namespace; use auto",
                ),
                _ => why,
            }),
        }
    }

    fn dial_local(&self, peer: &Card) -> Result<Wiring> {
        let name = local_socket_name(peer.life);
        let mut connection = Connection::dial_local(&name, &self.core.secret, self.deadline)?;
        let peer = self.meet(&mut connection)?;
        self.join(connection, peer)
    }

    /// The dialler's side of the greeting.
    fn meet(&self, connection: &mut Connection) -> Result<Card> {
        self.swap_versions(connection)?;
        connection.receive(self.deadline)
    }

    fn swap_versions(&self, connection: &mut Connection) -> Result<()> {
        connection.send(&Greeting::ours(), self.deadline)?;
        connection.receive::<Greeting>(self.deadline)?.check()
    }

    fn join(&self, mut connection: Connection, peer: Card) -> Result<Wiring> {
        let (id, word) =
            (u128::from_le_bytes(xlane_net::random()?), self.core.registry.words.issue()?);
        let card = self.core.card.clone();
        let streams = if card.transport.is_fabric() { 0 } else { self.core.tcp_streams };
        connection.send(&Join::Link { id, card, key: word.key, streams }, self.deadline)?;
        let peer_key = connection.receive::<Result<Key>>(self.deadline)?;
        let peer_key = peer_key.map_err(|why| why.context("the peer refused"))?;

        let (control, lanes, neighbour) = if connection.is_local() {
            self.offer_rings(connection)?
        } else {
            let address = connection.peer_addr().ok_or_else(super::pipe::peer_gone)?.into();
            let dial_stream = |index| {
                let mut stream = Connection::dial(&address, &self.core.secret, self.deadline)?;
                self.meet(&mut stream)?;
                stream.send(&Join::Stream { link: id, index }, self.deadline).map(|()| stream)
            };
            tcp_pipes(connection, (0..2 * streams).map(dial_stream).collect::<Result<_>>()?)
        };
        Ok(Wiring { id, dialled: true, peer, word, peer_key, control, lanes, neighbour })
    }

    /// Gives a link, or nothing if the connection was for a lane and has been handed over.
    fn accept(&self, mut connection: Connection) -> Result<Option<Wiring>> {
        self.swap_versions(&mut connection)?;
        connection.send(&self.core.card, self.deadline)?;
        let (id, peer, peer_key, streams) = match connection.receive(self.deadline)? {
            Join::Link { id, card, key, streams } => (id, card, key, streams),
            Join::Stream { link, index } => {
                let gathering = self.core.gatherings.0.lock().get(&link).cloned();
                let _ = gathering.map(|gathering| gathering.send((index, connection)));
                return Ok(None);
            }
        };
        let word = limits::TCP_STREAMS
            .check(streams.into())
            .and_then(|()| self.core.has_room())
            .and_then(|()| self.core.registry.words.issue());
        let welcome = word.as_ref().map(|word| word.key).map_err(Clone::clone);

        let (control, lanes, neighbour) = if connection.is_local() || welcome.is_err() {
            connection.send(&welcome, self.deadline).and(welcome)?;
            self.take_rings(connection)?
        } else {
            let (gathering, gathered) = mpsc::channel();
            self.core.gatherings.0.lock().insert(id, gathering);
            let welcomed = connection.send(&welcome, self.deadline);
            let streams = welcomed.and_then(|()| self.gather(&connection, &gathered, 2 * streams));
            self.core.gatherings.0.lock().remove(&id);
            tcp_pipes(connection, streams?)
        };
        let word = word?;
        Ok(Some(Wiring { id, dialled: false, peer, word, peer_key, control, lanes, neighbour }))
    }

    fn gather(
        &self,
        first: &Connection,
        gathered: &mpsc::Receiver<(u8, Connection)>,
        count: u8,
    ) -> Result<Vec<Connection>> {
        let least = if self.core.card.transport.is_fabric() { 0 } else { 2 };
        let mut streams = Vec::new();
        while streams.len() < count.max(least).into() {
            match gathered.recv_timeout(Duration::from_millis(100)) {
                Ok(stream) => streams.push(stream),
                Err(_) if first.has_hung_up() => return Err(super::pipe::peer_gone()),
                Err(_) if self.deadline.has_passed() => return Err(violation("it sent no lanes")),
                Err(_) => {}
            }
        }
        streams.sort_by_key(|&(index, _)| index);
        Ok(streams.into_iter().map(|(_, stream)| stream).collect())
    }

    fn offer_rings(&self, connection: Connection) -> Result<Pipes> {
        let file = RingPipe::create_file()?;
        self.give(&connection, file.export().expect("rings are shared memory"))?;
        let bell = || {
            let pair = UnixStream::pair().map_err(|cause| Error::io("cannot make a socket", cause));
            pair.and_then(|(ours, theirs)| self.give(&connection, theirs).map(|()| ours.into()))
        };
        let bells = [bell()?, bell()?, bell()?];
        // Mapping it anew lets the descriptor be closed.
        let file = HostMemory::import_writable(file.export().expect("rings are shared memory"))?;
        self.shared_pipes(connection, RingPipe::open(file, true)?, bells)
    }

    fn take_rings(&self, connection: Connection) -> Result<Pipes> {
        let file = HostMemory::import_writable(self.take(&connection)?.as_fd())?;
        let bells = [self.take(&connection)?, self.take(&connection)?, self.take(&connection)?];
        self.shared_pipes(connection, RingPipe::open(file, false)?, bells)
    }

    fn shared_pipes(
        &self,
        connection: Connection,
        [control, urgent, bulk]: [RingPipe; PIPES],
        [control_bell, urgent_bell, bulk_bell]: [OwnedFd; PIPES],
    ) -> Result<Pipes> {
        self.give(&connection, self.core.registry.words.descriptor())?;
        let words = PeerWords::import(self.take(&connection)?.as_fd())?;
        let pid = connection.peer_pid();
        let lane = [Pipe::shared(urgent_bell, urgent), Pipe::shared(bulk_bell, bulk)];
        let neighbour = Neighbour::new(connection.into_parts().0, words, pid);
        Ok((Pipe::shared(control_bell, control), vec![lane], Some(neighbour)))
    }

    fn give(&self, connection: &Connection, descriptor: impl AsFd) -> Result<()> {
        descriptors::send(connection.as_fd(), 0, descriptor.as_fd(), self.deadline)
    }

    fn take(&self, connection: &Connection) -> Result<OwnedFd> {
        descriptors::receive(connection.as_fd(), self.deadline).map(|(_, descriptor)| descriptor)
    }
}

fn tcp_pipes(control: Connection, streams: Vec<Connection>) -> Pipes {
    let loopback = control.peer_addr().is_some_and(|peer| peer.ip().to_canonical().is_loopback());
    // A lone lane's sender is often a caller, and each stall of its would wake the mover too.
    let is_small = loopback && streams.len() > 2;
    // Only speed depends on these sizes, so a refusal is ignored.
    let _ = set_socket_send_buffer_size(&control, SMALL_SEND_BUFFER);
    let pipe = |connection: Connection| {
        if is_small {
            let _ = set_socket_send_buffer_size(&connection, SMALL_SEND_BUFFER);
        }
        Pipe::tcp(connection)
    };
    let mut streams = streams.into_iter().map(pipe);
    let lanes = std::iter::from_fn(|| Some([streams.next()?, streams.next()?])).collect();
    (pipe(control), lanes, None)
}

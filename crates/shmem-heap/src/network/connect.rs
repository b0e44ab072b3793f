//! Starting the engine, and linking every two ranks.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use hixl_exec::{Address, Engine, EngineBuilder, Peer, Secret, Transport};
use nix::sys::signal::{SigSet, SigmaskHow};
use xlane_core::{Deadline, Error, ErrorKind, Rank, Result, settings};
use xlane_net::rendezvous::Rendezvous;

use super::news::Newsroom;
use super::{MEMORY_TAG, Network, TEAM_TAG};
use crate::control::Control;
use crate::hosts::Hosts;
use crate::{HeapBuilder, invalid};

/// In a larger job, a link has one stream: there are enough links to keep the cores busy.
const FEW_RANKS: u32 = 16;

/// The caller's changes to the engine's settings.
#[derive(Default)]
pub(crate) struct Settings(Option<Box<dyn Fn(EngineBuilder) -> EngineBuilder + Send + Sync>>);

impl HeapBuilder {
    /// Lets `adjust` change the settings of the engine through which this rank reaches those on
    /// other hosts: where it listens, its threads, its transport, how long a rank may be silent.
    /// What it sets wins over the engine's variables.
    pub fn network(
        mut self,
        adjust: impl Fn(EngineBuilder) -> EngineBuilder + Send + Sync + 'static,
    ) -> Self {
        self.network = Settings(Some(Box::new(adjust)));
        self
    }
}

impl Network {
    /// Collective over the ranks that have `met`.
    pub(crate) fn connect(
        met: &mut Rendezvous,
        (hosts, control): (&Hosts, &Arc<Control>),
        (settings, secret): (&Settings, Secret),
        timeout: Duration,
    ) -> Result<Self> {
        let (me, ranks, deadline) = (met.rank(), met.ranks(), || Deadline::after(timeout));
        let ip = met.own_ip(deadline())?;
        let engine = default_settings(ip, hosts, me, ranks).and_then(|defaults| {
            let adjust = settings.0.as_deref().unwrap_or(&|it| it);
            deaf_to_signals(|| adjust(defaults.secret(secret)).build())
        });
        let address = engine.as_ref().map(|it| it.address().clone()).map_err(Error::clone);
        let (addresses, engine) = (met.agree(address, deadline())?, engine?);

        let newsroom = Arc::new(Newsroom::new(me, ranks, hosts, control.clone()));
        let (team_channel, theirs) = (engine.channel(TEAM_TAG), newsroom.clone());
        team_channel.serve(move |_, message| theirs.take_in(message).map(|()| Vec::new()));
        let dialled = dial(&engine, &addresses, me, timeout);
        met.agree(dialled.as_ref().map(drop).map_err(Error::clone), deadline())?;
        let peers = by_rank(&engine, &addresses, me);
        met.agree(peers.as_ref().map(drop).map_err(Error::clone), deadline())?;

        Ok(Self {
            peers: peers?,
            far: (0..ranks).map(Rank).filter(|&rank| hosts.is_far(rank)).collect(),
            memory_channel: engine.channel(MEMORY_TAG),
            team_channel,
            newsroom,
            engine,
            exposed: Default::default(),
            directory: Default::default(),
            started: Default::default(),
            temporaries: Default::default(),
            spare_scratch: Default::default(),
        })
    }
}

/// The engine's variables win over what suits a heap.
fn default_settings(ip: IpAddr, hosts: &Hosts, me: Rank, ranks: u32) -> Result<EngineBuilder> {
    let neighbours = hosts.near.len();
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let threads = settings::THREADS.get()?.unwrap_or((cores / neighbours).clamp(1, 4));
    let streams = if ranks <= FEW_RANKS { threads.min(4) } else { 1 };
    // `shm` and `hixl` must be meant for other engines: neither takes host memory to other hosts.
    let transport = match settings::TRANSPORT.get()? {
        Some("ucx") => Transport::Ucx,
        word if word == Some("tcp") || neighbours == 1 => Transport::Tcp,
        _ => Transport::Auto,
    };
    Ok(Engine::builder()
        .listen(SocketAddr::new(ip, port(hosts.place(me).unwrap_or(0))?))
        .transport(transport)
        .threads(threads)
        .tcp_streams(settings::TCP_STREAMS.get()?.unwrap_or(streams)))
}

/// A host's ranks take consecutive ports, or any that are free.
fn port(place: usize) -> Result<u16> {
    let Some(first) = settings::HEAP_FIRST_PORT.get()? else { return Ok(0) };
    first.checked_add(place as u16).ok_or_else(|| {
        let name = settings::HEAP_FIRST_PORT.name;
        invalid(format_args!("{name} is {first}; lower it, so that each rank has a port to 65535"))
    })
}

/// Threads that `start` starts leave every signal to the program's own.
fn deaf_to_signals<T>(start: impl FnOnce() -> T) -> T {
    let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK);
    let started = start();
    let _ = before.and_then(|before| before.thread_set_mask());
    started
}

/// Dials the half of the ranks that come after this one in a ring, so that no listener is crowded.
fn dial(engine: &Engine, addresses: &[Address], me: Rank, timeout: Duration) -> Result<Vec<Peer>> {
    let (me, ranks) = (me.index(), addresses.len());
    let is_ours = |&ahead: &usize| 2 * ahead < ranks || (2 * ahead == ranks && me < ahead);
    let dial = |rank: usize| {
        let linked = engine.connect(&addresses[rank], timeout);
        linked.map_err(|error| error.context(format_args!("cannot reach rank {rank}")))
    };
    (1..ranks).take_while(is_ours).map(|ahead| dial((me + ahead) % ranks)).collect()
}

fn by_rank(engine: &Engine, addresses: &[Address], me: Rank) -> Result<Box<[Option<Peer>]>> {
    let peers = engine.peers().into_iter().map(|peer| (peer.address().clone(), peer));
    let mut peers = HashMap::<_, _>::from_iter(peers);
    let peer = |(rank, address): (Rank, &Address)| match peers.remove(address) {
        None if rank != me => {
            let message = format_args!("lost the link to rank {rank}, at {address}");
            Err(Error::new(ErrorKind::Disconnected, message))
        }
        found => Ok(found),
    };
    (0..).map(Rank).zip(addresses).map(peer).collect()
}

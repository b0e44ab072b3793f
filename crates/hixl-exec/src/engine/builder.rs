use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use xlane_core::limits::{self, Limit};
use xlane_core::settings::{self, SHORTEST_PEER_TIMEOUT, USUAL_PEER_TIMEOUT};
use xlane_core::{Error, ErrorKind, Result, meter};
use xlane_net::{Address, Listener, Secret, Server};

use super::{Core, Engine, Running};
use crate::device::Stations;
use crate::fabric::{Carrier, Hixl, Ucx};
use crate::link::setup;
use crate::mail::Mailroom;
use crate::memory::Registry;
use crate::runtime::Runtime;
use crate::wire::Card;
use crate::{CallerPath, DevicePath, HixlEndpoint, Transport, meters};

/// The settings of an [`Engine`]. One that is given here wins over its `XLANE_*` variable.
#[derive(Clone, Debug)]
#[must_use]
pub struct EngineBuilder {
    listen: String,
    advertise: Option<String>,
    secret: Option<Secret>,
    tls: Option<bool>,
    transport: Option<Transport>,
    caller_path: CallerPath,
    device_path: DevicePath,
    hixl_endpoints: Vec<HixlEndpoint>,
    threads: Option<usize>,
    tcp_streams: Option<usize>,
    peer_timeout: Option<Duration>,
}

/// The settings that have variables, as they come out.
pub(crate) struct Tuning {
    pub(crate) transport: Transport,
    pub(crate) threads: usize,
    pub(crate) tcp_streams: usize,
    pub(crate) peer_timeout: Duration,
}

impl EngineBuilder {
    pub(super) fn new() -> Self {
        Self {
            listen: "127.0.0.1:0".into(),
            advertise: None,
            secret: None,
            tls: None,
            transport: None,
            caller_path: CallerPath::Auto,
            device_path: DevicePath::Auto,
            hixl_endpoints: Vec::new(),
            threads: None,
            tcp_streams: None,
            peer_timeout: None,
        }
    }

    /// The `HOST:PORT` to listen on. The default, `127.0.0.1:0`, is any free port on loopback,
    /// which other hosts cannot reach.
    pub fn listen(self, address: impl ToString) -> Self {
        Self { listen: address.to_string(), ..self }
    }

    /// The `HOST` or `HOST:PORT` at which peers reach this engine, if not where it listens. For a
    /// wildcard listener, the default is the first interface that is not loopback.
    pub fn advertise(self, address: impl ToString) -> Self {
        Self { advertise: Some(address.to_string()), ..self }
    }

    /// The secret that peers must share. The default is [`Secret::load`].
    pub fn secret(self, secret: Secret) -> Self {
        Self { secret: Some(secret), ..self }
    }

    /// Whether TCP connections use TLS 1.3, which takes the `tls` feature and costs bandwidth. Peers
    /// must choose alike. The default is the [secret's](Secret::with_tls): off, unless `XLANE_TLS=1`.
    pub fn tls(self, tls: bool) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// Which links to make and accept. The default is `XLANE_TRANSPORT`, or else the fastest that
    /// works.
    pub fn transport(self, transport: Transport) -> Self {
        Self { transport: Some(transport), ..self }
    }

    /// How to fetch a neighbour's unpooled memory. The default chooses for each transfer.
    pub fn caller_path(self, caller_path: CallerPath) -> Self {
        Self { caller_path, ..self }
    }

    /// How to fetch a neighbour's device memory. The default chooses for each transfer.
    pub fn device_path(self, device_path: DevicePath) -> Self {
        Self { device_path, ..self }
    }

    /// Adds settings for the NPUs of [`Transport::Hixl`], which override earlier ones and those
    /// in `XLANE_HIXL_ENDPOINTS`.
    pub fn hixl_endpoint(mut self, endpoint: HixlEndpoint) -> Self {
        self.hixl_endpoints.push(endpoint);
        self
    }

    /// The threads that move bytes; the default is `XLANE_THREADS`, or else one for each core, up
    /// to 8. More of them make large transfers faster until memory is saturated, and take cores
    /// from other work meanwhile.
    /// Each accelerator in use gets as many again, and at least 2, which wait on its streams.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// The bulk TCP streams of a link that this engine dials; the default is `XLANE_TCP_STREAMS`,
    /// or else one for each thread, up to 4. Each lets one more core work on the link, and costs
    /// two connections. On UCX, it is the most workers that get for each link.
    pub fn tcp_streams(self, streams: usize) -> Self {
        Self { tcp_streams: Some(streams), ..self }
    }

    /// How long a peer may be silent before its link is closed; the default is
    /// `XLANE_PEER_TIMEOUT`, or else 10 seconds, and the least is 100 ms. A shorter time notices a
    /// frozen peer sooner, and sends more heartbeats.
    pub fn peer_timeout(self, timeout: Duration) -> Self {
        Self { peer_timeout: Some(timeout), ..self }
    }

    pub(crate) fn tuning(&self) -> Result<Tuning> {
        settings::check()?;
        let named = |word| Transport::ALL.into_iter().find(|it| it.to_string() == word);
        let transport = self.transport.or(settings::TRANSPORT.get()?.and_then(named));
        let threads = self.threads.or(settings::THREADS.get()?).unwrap_or_else(default_threads);
        let tcp_streams = self.tcp_streams.or(settings::TCP_STREAMS.get()?);
        let tcp_streams = tcp_streams.unwrap_or(threads.min(4));
        let peer_timeout = self.peer_timeout.or(settings::PEER_TIMEOUT.get()?);
        let peer_timeout = peer_timeout.unwrap_or(USUAL_PEER_TIMEOUT);
        check_count("threads", threads, limits::THREADS)?;
        check_count("tcp_streams", tcp_streams, limits::TCP_STREAMS)?;
        if peer_timeout < SHORTEST_PEER_TIMEOUT {
            let message =
                format!("peer_timeout is {peer_timeout:?}; the least is {SHORTEST_PEER_TIMEOUT:?}");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        Ok(Tuning { transport: transport.unwrap_or_default(), threads, tcp_streams, peer_timeout })
    }

    /// Starts the engine. It is listening when this returns.
    pub fn build(self) -> Result<Engine> {
        let Tuning { transport, threads, tcp_streams, peer_timeout } = self.tuning()?;
        let Self { caller_path, device_path, .. } = self;
        let secret = self.secret.map_or_else(Secret::load, Ok)?;
        let secret = self.tls.into_iter().fold(secret, Secret::with_tls);

        let life = u128::from_le_bytes(xlane_net::random()?);
        let mut listeners = vec![Listener::tcp(&self.listen.parse()?)?];
        let bound = listeners[0].bound().expect("a TCP listener has an address");
        let address = Address::advertised(bound, self.advertise.as_deref())?;
        if matches!(transport, Transport::Auto | Transport::Shm) {
            listeners.push(Listener::local(&setup::local_socket_name(life))?);
        }

        let carrier = match transport {
            Transport::Auto | Transport::Shm | Transport::Tcp => None,
            Transport::Ucx => Some(Carrier::new(Ucx::open()?)),
            Transport::Hixl => {
                Some(Carrier::new(Hixl::open(&self.hixl_endpoints, bound, &address)?))
            }
        };
        let registry = Registry::new(life, carrier)?;
        let life_address = registry.words.life_address();
        let core = Arc::new(Core {
            card: Card { life, address, transport, peer_timeout, life_address, boot: boot() },
            secret: secret.clone(),
            caller_path,
            device_path,
            tcp_streams: tcp_streams as u8,
            registry,
            runtime: Runtime::start(threads)?,
            stations: Stations::new(threads),
            mail: Mailroom::new(),
            doubts: Default::default(),
            gatherings: Default::default(),
            samples: Default::default(),
            counters: Default::default(),
            meters: Default::default(),
            links: Mutex::new(Some(HashMap::new())),
        });
        let theirs = core.clone();
        let server =
            Server::start(listeners, secret, move |caller| setup::accept(&theirs, caller))?;
        let theirs = core.clone();
        let _metrics = meter::enrol(move |sheet| meters::report(&theirs, sheet));
        Ok(Engine(Arc::new(Running { core, server: Mutex::new(Some(server)), _metrics })))
    }
}

/// Without `/proc` this is empty, and all such machines look like one.
fn boot() -> String {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

fn default_threads() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| cores.get().min(8))
}

pub(crate) fn check_count(setting: &str, count: usize, limit: Limit) -> Result<()> {
    if count == 0 {
        return Err(Error::new(
            ErrorKind::InvalidArgument,
            format!("{setting} must be at least 1"),
        ));
    }
    limit.check(count as u64)
}

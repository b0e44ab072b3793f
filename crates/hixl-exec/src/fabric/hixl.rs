//! Ascend's fabric. Each NPU has one server, which all links share, and which has every region.
//!
//! HIXL connects only memory that is registered already, so a link connects anew when a transfer
//! uses a region that is newer than its connection.

use std::any::Any;
use std::borrow::Cow;
use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use xlane_core::{Deadline, DeviceId, Error, ErrorKind, Priority, Result};
use xlane_device::hixl::{self, Endpoint, Key, Port};
use xlane_net::Address;

use super::{Batch, Bell, Client, Fabric, Registration};
use crate::Path;
use crate::device::{Resident, Tenant};
use crate::engine::engine_closed;
use crate::memory::Backing;
use crate::runtime::SPIN;

/// For a lookup of this engine's own name, and for each step of connecting two NPUs.
const SETUP_TIMEOUT: Duration = Duration::from_secs(10);
/// HIXL can only be polled.
const NAP: Duration = Duration::from_micros(50);

pub(crate) struct Hixl {
    endpoints: Vec<Endpoint>,
    listen: IpAddr,
    advertised: IpAddr,
    /// Each opens with the first region on its device. `None` once the engine has closed.
    ports: Mutex<Option<HashMap<DeviceId, Arc<Port>>>>,
}

impl Hixl {
    /// `endpoints` come before those of the environment.
    pub(crate) fn open(endpoints: &[Endpoint], bound: SocketAddr, own: &Address) -> Result<Self> {
        let endpoints = [&Endpoint::from_environment()?, endpoints].concat();
        hixl::load()?;
        // HIXL takes no host name.
        let named = own.resolve(Deadline::after(SETUP_TIMEOUT))?;
        let advertised = named.iter().find(|it| it.is_ipv4() == bound.is_ipv4());
        let advertised = advertised.unwrap_or(&named[0]).ip();
        let ports = Mutex::new(Some(HashMap::new()));
        Ok(Self { endpoints, listen: bound.ip(), advertised, ports })
    }

    fn port(&self, resident: &Resident) -> Result<Arc<Port>> {
        let (device, mut ports) = (&resident.station.device, self.ports.lock());
        let ports = ports.as_mut().ok_or_else(engine_closed)?;
        if let Some(port) = ports.get(&device.id()) {
            return Ok(port.clone());
        }
        let port = Port::open(device, &self.endpoints, self.listen, self.advertised)?;
        tracing::debug!(?port, "listening on the fabric");
        ports.insert(device.id(), port.clone());
        Ok(port)
    }
}

impl Fabric for Hixl {
    fn path(&self) -> Path {
        Path::Hixl
    }

    /// The NPU does the work, and each connection is dear.
    fn clients(&self, _streams: usize) -> usize {
        1
    }

    fn round_bytes(&self) -> u64 {
        16 << 20
    }

    fn register(&self, memory: &Backing, _: u64, _: u64) -> Result<Arc<dyn Registration>> {
        let Backing::Device(resident) = memory else {
            let message = "it is in host memory, and the hixl transport carries only an Ascend \
                           NPU's; put it on one, or use another transport";
            return Err(Error::new(ErrorKind::Unsupported, message));
        };
        let registration = self.port(resident)?.register(resident.memory())?;
        Ok(Arc::new(Registered(Some((registration, resident.clone())))))
    }

    /// A region's key says where its NPU's server is.
    fn serve(&self, ready: &dyn Fn(&[u8]), stop: &Bell) -> Result<()> {
        ready(&[]);
        stop.wait();
        Ok(())
    }

    fn connect(&self, _server: &[u8]) -> Result<Box<dyn Client>> {
        Ok(Box::new(Connections::default()))
    }

    fn close(&self) {
        let ports = self.ports.lock().take();
        ports.iter().flat_map(HashMap::values).for_each(|port| port.close());
    }
}

/// The resident comes second, so that it counts as quarantined until HIXL has let go.
struct Registered(Option<(hixl::Registration, Arc<Resident>)>);

impl Registered {
    fn of(registration: &dyn Registration) -> &(hixl::Registration, Arc<Resident>) {
        let ours = (registration as &dyn Any).downcast_ref::<Self>();
        ours.and_then(|it| it.0.as_ref()).expect("an engine has one fabric")
    }
}

impl Registration for Registered {
    fn key(&self) -> Cow<'_, [u8]> {
        Self::of(self).0.key().to_bytes().into()
    }

    fn keeps_memory(&self) -> bool {
        true
    }

    fn release(self: Arc<Self>) {
        Arc::into_inner(self).into_iter().for_each(|mut last| last.0 = None);
    }
}

impl Drop for Registered {
    /// The last loan ends on the control thread, which must not wait for a driver.
    fn drop(&mut self) {
        if let Some(kept) = self.0.take() {
            kept.1.station.clone().errand(Priority::Urgent, move || drop(kept));
        }
    }
}

/// One for each pair of this engine's device and the peer's.
#[derive(Default)]
struct Connections(HashMap<(DeviceId, u32), hixl::Client>);

impl Connections {
    fn poll_for(
        &mut self,
        patience: Duration,
        poll: fn(&mut hixl::Client) -> Result<bool>,
    ) -> Result<bool> {
        let started = Instant::now();
        while !self.0.values_mut().try_fold(true, |all, it| poll(it).map(|is| all && is))? {
            match started.elapsed() {
                waited if waited >= patience => return Ok(false),
                waited if waited >= SPIN => thread::sleep(NAP.max(waited / 8)),
                _ => thread::yield_now(),
            }
        }
        Ok(true)
    }
}

impl Client for Connections {
    fn prepare(&mut self, local: &dyn Registration, key: &[u8]) -> Result<()> {
        let ((local, resident), key) = (Registered::of(local), Key::from_bytes(key)?);
        let pair = (resident.station.device.id(), key.device());
        if !self.0.get(&pair).is_some_and(|client| client.reaches(local, &key)) {
            self.0.remove(&pair);
            self.0.insert(pair, hixl::Client::connect(local.port(), &key, SETUP_TIMEOUT)?);
        }
        Ok(())
    }

    fn start(&mut self, Batch { local, key, gets }: Batch<'_>) -> Result<()> {
        let ((local, resident), key) = (Registered::of(local), Key::from_bytes(key)?);
        let client = self.0.get_mut(&(resident.station.device.id(), key.device()));
        client.expect("each batch was prepared").get(local, &key, gets)
    }

    fn wait(&mut self, patience: Duration) -> Result<bool> {
        self.poll_for(patience, hixl::Client::poll)
    }

    /// Nothing says that destroying a client stops its gets, so they are waited for.
    fn close(&mut self, patience: Duration) -> bool {
        self.poll_for(patience, |client| Ok(client.is_idle())) == Ok(true)
    }
}

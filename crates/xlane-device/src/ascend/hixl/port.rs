//! An NPU's presence on the fabric: its server, and the memory that it has registered.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::{fmt, ptr};

use acl_sys::hixl::{HixlServerConfig, HixlServerDesc};
use parking_lot::Mutex;
use xlane_core::{Device, Error, ErrorKind, Memory, Result};

use super::contact::{Contact, Place, Serial, text};
use super::session::{Role, Session};
use super::{Endpoint, Key, Npu, Protocol, call, invalid, library};

const BACKLOG: u32 = 1024;
/// HIXL cannot be asked which port it took, so a free one is found first, and may be lost again.
const FREE_PORT_TRIES: usize = 4;

/// A client's session, until it is destroyed. The lock keeps its calls apart.
pub(super) type SharedSession = Mutex<Option<Session>>;

/// One NPU on the fabric. Whoever can reach its listener can read and write all that is registered.
pub struct Port {
    pub(super) npu: Npu,
    pub(super) contact: Contact,
    pub(super) settings: Endpoint,
    newest: AtomicU64,
    /// Comes before the lock of any client's session.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// `None` once the port is closed.
    server: Option<Session>,
    /// Each registration, and how many [`Registration`]s share it.
    entries: BTreeMap<Serial, (Arc<dyn Memory>, usize)>,
    clients: Vec<Weak<SharedSession>>,
}

impl Port {
    /// Starts a server for `device`. It listens on `listen`, an address of this host that peers
    /// know as `advertised`.
    pub fn open(
        device: &Arc<dyn Device>,
        endpoints: &[Endpoint],
        listen: IpAddr,
        advertised: IpAddr,
    ) -> Result<Arc<Self>> {
        let npu = Npu { device: device.clone(), hixl: library()? };
        let settings = Endpoint::merge(endpoints, npu.ascend()?.description.location as u32)?;
        let place = Place::of(npu.ascend()?, &settings)?;

        let fixed = settings.port.filter(|&port| port != 0);
        let attempt = || {
            let port = fixed.map_or_else(|| free_port(listen), Ok)?;
            let address = SocketAddr::new(listen, port);
            let context = format_args!("HIXL cannot listen on {address} for {}", device.id());
            Ok((serve(&npu, &place, address).map_err(|why| why.context(context))?, port))
        };
        let tries = if fixed.is_some() { 1 } else { FREE_PORT_TRIES };
        let (server, port) =
            (1..tries).fold(attempt(), |served: Result<_>, _| served.or_else(|_| attempt()))?;

        let (life, listener) = (RandomState::new().hash_one(()), SocketAddr::new(advertised, port));
        let state = Mutex::new(State { server: Some(server), ..State::default() });
        let contact = Contact { life, listener, place };
        Ok(Arc::new(Self { npu, contact, settings, newest: AtomicU64::new(0), state }))
    }

    /// The protocol that the settings came to.
    pub fn protocol(&self) -> Protocol {
        self.contact.place.protocol()
    }

    /// Lets peers get from `memory`, and clients that connect from now on get into it. It may lie
    /// inside memory that is registered already, but not partly so.
    pub fn register(self: &Arc<Self>, memory: &Arc<dyn Memory>) -> Result<Registration> {
        let (range, id) = (range_of(&**memory), self.npu.device.id());
        if memory.device() != id {
            return Err(invalid(format_args!("the memory is on {}, not {id}", memory.device())));
        }
        let State { server, entries, .. } = &mut *self.state.lock();
        let server = server.as_mut().ok_or_else(|| invalid("the port is closed"))?;
        let mut taken = entries.iter().map(|(&serial, (it, _))| (serial, range_of(&**it)));
        let serial = match taken.find(|(_, it)| it.start < range.end && range.start < it.end) {
            Some((serial, outer)) if contains(&outer, range.start, memory.size()) => serial,
            Some((_, other)) => {
                let message = format_args!(
                    "HIXL cannot register the addresses {range:x?}, since {other:x?} are \
                     registered already; register the whole first"
                );
                return Err(Error::new(ErrorKind::AlreadyExists, message));
            }
            None => {
                let serial = self.newest.load(Ordering::Relaxed) + 1;
                server.register(serial, &self.contact.tag(serial), memory)?;
                self.newest.store(serial, Ordering::Release);
                serial
            }
        };
        entries.entry(serial).or_insert_with(|| (memory.clone(), 0)).1 += 1;
        Ok(Registration(Arc::new(Share { port: self.clone(), serial, memory: memory.clone() })))
    }

    /// Stops serving peers, without waiting for the registrations to be dropped.
    pub fn close(&self) {
        self.state.lock().server = None;
    }

    /// Every registration, each kept for as long as the result is.
    pub(super) fn all(self: &Arc<Self>) -> Vec<Share> {
        let share = |(&serial, (memory, users)): (_, &mut (Arc<dyn Memory>, usize))| {
            *users += 1;
            Share { port: self.clone(), serial, memory: memory.clone() }
        };
        self.state.lock().entries.iter_mut().map(share).collect()
    }

    /// Has registrations that end be undone in `client` too.
    pub(super) fn enlist(&self, client: &Arc<SharedSession>) {
        let clients = &mut self.state.lock().clients;
        clients.retain(|client| client.strong_count() > 0);
        clients.push(Arc::downgrade(client));
    }
}

fn free_port(ip: IpAddr) -> Result<u16> {
    let bound = TcpListener::bind((ip, 0)).and_then(|listener| listener.local_addr());
    bound.map(|it| it.port()).map_err(|cause| Error::io("cannot find a port for HIXL", cause))
}

fn serve(npu: &Npu, place: &Place, address: SocketAddr) -> Result<Session> {
    let (endpoint, ip, mut handle) = (place.describe(), text(address.ip()), ptr::null_mut());
    let desc = HixlServerDesc {
        endpoint_list: &endpoint,
        endpoint_list_num: 1,
        server_ip: ip.as_ptr(),
        server_port: address.port().into(),
        ..Default::default()
    };
    // SAFETY: the arguments outlive the calls, and the session is the handle's only owner.
    unsafe {
        call!(npu, HixlCSServerCreate(&desc, &HixlServerConfig::default(), &mut handle))?;
        let server = Session::new(npu, Role::Server, handle);
        call!(npu, HixlCSServerListen(handle, BACKLOG)).map(|()| server)
    }
}

pub(super) fn range_of(memory: &dyn Memory) -> Range<u64> {
    memory.address()..memory.address() + memory.size()
}

pub(super) fn contains(range: &Range<u64>, start: u64, len: u64) -> bool {
    range.start <= start && start.checked_add(len).is_some_and(|end| end <= range.end)
}

/// Memory that is registered with a [`Port`], until this and its clones are dropped.
#[derive(Clone)]
pub struct Registration(pub(super) Arc<Share>);

/// One user of one of a port's entries.
pub(super) struct Share {
    pub(super) port: Arc<Port>,
    pub(super) serial: Serial,
    pub(super) memory: Arc<dyn Memory>,
}

impl Registration {
    /// Where it is registered.
    pub fn port(&self) -> &Arc<Port> {
        &self.0.port
    }

    /// What a peer needs to get from it. A newer key spares the peer more reconnections.
    pub fn key(&self) -> Key {
        let Share { port, serial, .. } = &*self.0;
        Key { contact: port.contact, serial: *serial, newest: port.newest.load(Ordering::Acquire) }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut state = self.port.state.lock();
        let State { server, entries, clients } = &mut *state;
        if let Some((_, users @ 2..)) = entries.get_mut(&self.serial) {
            return *users -= 1;
        }
        for client in clients.iter().filter_map(Weak::upgrade) {
            client.lock().iter_mut().for_each(|client| client.unregister(self.serial));
        }
        server.iter_mut().for_each(|server| server.unregister(self.serial));
        let _freed_after_unlocking = entries.remove(&self.serial);
        drop(state);
    }
}

impl fmt::Debug for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (id, listener) = (self.npu.device.id(), self.contact.listener);
        write!(f, "Port({id} by {} at {listener})", self.protocol())
    }
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Registration({:?})", self.0.memory)
    }
}

//! A connection from one NPU to another.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, mem, ptr};

use acl_sys::hixl::*;
use parking_lot::Mutex;
use xlane_core::{CopyRange, Error, ErrorKind, Result};

use super::contact::{Contact, Serial, text};
use super::port::{SharedSession, contains, range_of};
use super::session::{Role, Session};
use super::{Endpoint, Key, Port, Registration, call, invalid};
use crate::ascend::{address, owned_text, pointer};

/// HIXL's limit on the batches that have not been polled to their end.
const MOST_BATCHES: usize = 4096;
const TRAFFIC_CLASS: u8 = 132;
const SERVICE_LEVEL: u8 = 4;

/// Gets from the memory of one other [`Port`]. It knows only what both ports had registered when it
/// connected, and takes no more gets after a failure. Either way, connect another.
///
/// Drop it only when it [is idle](Self::is_idle). Otherwise it is leaked, with its gets' memory.
pub struct Client {
    port: Arc<Port>,
    session: Arc<SharedSession>,
    server: Contact,
    /// The addresses of the server's registrations.
    remote: BTreeMap<Serial, Range<u64>>,
    /// Oldest first, each with its destination.
    batches: VecDeque<(u64, Registration)>,
    failure: Option<Error>,
}

impl Client {
    /// Connects `port` to the one that `key` is from. Each of the two steps may take `timeout`.
    pub fn connect(port: &Arc<Port>, key: &Key, timeout: Duration) -> Result<Self> {
        let (server, kept) = (key.contact, port.all());
        let connect = || {
            let mut session = create(port, &server)?;
            for it in &kept {
                session.register(it.serial, &port.contact.tag(it.serial), &it.memory)?;
            }
            let timeout_ms = timeout.as_millis().clamp(1, u32::MAX.into()) as u32;
            // SAFETY: the handle is live.
            unsafe { call!(port.npu, HixlCSClientConnect(session.handle(), timeout_ms)) }?;
            Ok((list(port, &session, key, timeout_ms)?, session))
        };
        let (remote, session) = connect().map_err(|why: Error| {
            why.context(format_args!("cannot reach NPU {} at {}", key.device(), server.listener))
        })?;
        let session = Arc::new(Mutex::new(Some(session)));
        port.enlist(&session);
        let (port, batches) = (port.clone(), VecDeque::new());
        Ok(Self { port, session, server, remote, batches, failure: None })
    }

    /// Whether it can get from `source` into `destination`.
    pub fn reaches(&self, destination: &Registration, source: &Key) -> bool {
        let is_known = |session: &Session| session.has(destination.0.serial);
        self.failure.is_none()
            && (source.contact == self.server && self.remote.contains_key(&source.serial))
            && Arc::ptr_eq(destination.port(), &self.port)
            && self.session.lock().as_ref().is_some_and(is_known)
    }

    /// Starts one batch of gets, which are in addresses and move in no particular order.
    pub fn get(
        &mut self,
        destination: &Registration,
        source: &Key,
        gets: &[CopyRange],
    ) -> Result<()> {
        if !self.reaches(destination, source) {
            let stale =
                || Error::new(ErrorKind::Stale, "the HIXL client does not know this memory");
            return Err(self.failure.clone().unwrap_or_else(stale));
        }
        let (from, to) = (&self.remote[&source.serial], range_of(&*destination.0.memory));
        let describe = |&CopyRange { src, dst, len }: &CopyRange| {
            if contains(from, src, len) && contains(&to, dst, len) {
                return Ok(HixlOneSideOpDesc {
                    remote_buf: pointer(src),
                    local_buf: pointer(dst),
                    len,
                });
            }
            let message = format_args!("{len} bytes from {src:#x} to {dst:#x} are not registered");
            Err(Error::new(ErrorKind::OutOfBounds, message))
        };
        let list = gets.iter().filter(|it| it.len > 0).map(describe).collect::<Result<Vec<_>>>()?;
        let count = u32::try_from(list.len()).map_err(|_| invalid("the batch is too long"))?;
        if count == 0 {
            return Ok(());
        }
        if self.batches.len() == MOST_BATCHES {
            let message = format_args!("HIXL takes {MOST_BATCHES} batches at once; poll first");
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        }

        let mut batch = ptr::null_mut();
        // SAFETY: the list outlives the call, and its destinations are kept until the batch ends.
        let started = self.with_handle(|client| unsafe {
            call!(
                self.port.npu,
                HixlCSClientBatchGetAsync(client, count, list.as_ptr(), &mut batch)
            )
        });
        started.inspect_err(|why| self.failure = Some(why.clone()))?;
        self.batches.push_back((address(batch), destination.clone()));
        Ok(())
    }

    /// Whether every get has completed. After an error, some may still be landing.
    pub fn poll(&mut self) -> Result<bool> {
        let is_idle = self.is_idle();
        self.failure.clone().map_or(Ok(is_idle), Err)
    }

    /// Whether every get has ended, well or not, so that nothing more can land.
    pub fn is_idle(&mut self) -> bool {
        while let Some(&(batch, _)) = self.batches.front() {
            if !self.has_ended(batch) {
                return false;
            }
            self.batches.pop_front();
        }
        true
    }

    /// Once this has said so, the handle is dead. A batch that has only timed out may yet land.
    fn has_ended(&mut self, batch: u64) -> bool {
        type Status = HixlCompleteStatus;
        let mut status = Status::HIXL_COMPLETE_STATUS_WAITING;
        // SAFETY: the batch has not reported its end, and `status` outlives the call.
        let asked = self.with_handle(|client| unsafe {
            call!(
                self.port.npu,
                HixlCSClientQueryCompleteStatus(client, pointer(batch), &mut status)
            )
        });
        let failure = match status {
            Status::HIXL_COMPLETE_STATUS_WAITING | Status::HIXL_COMPLETE_STATUS_COMPLETED => None,
            _ => {
                let Contact { listener, place, .. } = self.server;
                let message =
                    format_args!("a get from NPU {} at {listener} gave {status:?}", place.device);
                Some(Error::new(ErrorKind::Device, message))
            }
        };
        self.failure = self.failure.take().or(asked.err()).or(failure);
        [Status::HIXL_COMPLETE_STATUS_COMPLETED, Status::HIXL_COMPLETE_STATUS_FAILED]
            .contains(&status)
    }

    fn with_handle<T>(&self, call: impl FnOnce(HixlClientHandle) -> T) -> T {
        let session = self.session.lock();
        call(session.as_ref().expect("only `drop` takes the session").handle())
    }
}

fn create(port: &Port, server: &Contact) -> Result<Session> {
    let (ours, theirs) = (port.protocol(), server.place.protocol());
    if ours != theirs {
        let variable = Endpoint::VARIABLE;
        let message = format_args!(
            "it is on {theirs} and this end on {ours}; set one protocol in {variable}"
        );
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    let (local, remote) = (port.contact.place.describe(), server.place.describe());
    let (ip, mut handle) = (text(server.listener.ip()), ptr::null_mut());
    let desc = HixlClientDesc {
        local_endpoint: &local,
        remote_endpoint: &remote,
        server_ip: ip.as_ptr(),
        server_port: server.listener.port().into(),
        tc: port.settings.traffic_class.unwrap_or(TRAFFIC_CLASS),
        sl: port.settings.service_level.unwrap_or(SERVICE_LEVEL),
        ..Default::default()
    };
    // SAFETY: the arguments outlive the call, and the session is the handle's only owner.
    unsafe {
        call!(port.npu, HixlCSClientCreate(&desc, &HixlClientConfig::default(), &mut handle))?;
        Ok(Session::new(&port.npu, Role::Client, handle))
    }
}

/// The server's registrations that are known to be older than the connection.
fn list(
    port: &Port,
    session: &Session,
    key: &Key,
    timeout_ms: u32,
) -> Result<BTreeMap<Serial, Range<u64>>> {
    let (client, mut memories, mut tags, mut count) =
        (session.handle(), ptr::null_mut(), ptr::null_mut(), 0);
    // SAFETY: the handle is live, and the results outlive the call.
    unsafe {
        call!(
            port.npu,
            HixlCSClientGetRemoteMem(client, &mut memories, &mut tags, &mut count, timeout_ms)
        )
    }?;
    let entry = |index| {
        // SAFETY: both lists have `count` entries until the next query, and a tag is a C string.
        let (memory, tag) = unsafe { (*memories.add(index), owned_text(*tags.add(index))?) };
        let (serial, start) = (tag.rsplit('-').next()?.parse().ok()?, address(memory.addr));
        let is_ours = serial <= key.newest && tag.as_bytes() == key.contact.tag(serial).as_bytes();
        is_ours.then(|| (serial, start..start.saturating_add(memory.size)))
    };
    let remote: BTreeMap<_, _> = (0..count as usize).filter_map(entry).collect();
    if !remote.contains_key(&key.serial) {
        return Err(Error::new(ErrorKind::Revoked, "the memory is no longer registered there"));
    }
    Ok(remote)
}

impl Drop for Client {
    fn drop(&mut self) {
        if self.is_idle() {
            // Under the lock, so that a registration which ends meanwhile waits for it.
            *self.session.lock() = None;
        } else {
            tracing::error!("{self:?} was dropped in the middle of a get, and is leaked");
            mem::forget((self.session.clone(), mem::take(&mut self.batches)));
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Client({} to {})", self.port.npu.device.id(), self.server.listener)
    }
}

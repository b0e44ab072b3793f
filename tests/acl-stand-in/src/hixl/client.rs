//! Clients: their memory, their connection, and what they know of the server's regions.

use std::ffi::{CStr, c_char};
use std::net::SocketAddr;
use std::ptr;

use super::batch::Connection;
use super::endpoint::{Endpoint, socket_address};
use super::memory::Registration;
use super::server::{Listed, ask};
use super::*;
use crate::argument::In;

pub(super) struct Client {
    pub(super) device: Device,
    server: SocketAddr,
    remote_endpoint: String,
    pub(super) regions: Table<Registration<()>>,
    pub(super) connection: Option<Connection>,
    /// Set once the caller has been told of a failure or a timeout.
    pub(super) is_spoiled: bool,
    /// Every answer so far. All but the last are wiped, as freed memory might be.
    pub(super) answers: Vec<Answer>,
    _live: Live,
}

/// What a query points its caller to.
pub(super) struct Answer {
    memories: Vec<CommMem>,
    tags: Vec<*mut c_char>,
    _listed: Vec<Listed>,
}

// SAFETY: the pointers are device addresses, or point into `_listed`.
unsafe impl Send for Answer {}

impl Fabric {
    pub(super) fn client(&mut self, handle: Pointer) -> Result<&mut Client> {
        let client = self.clients.get_mut(handle.addr())?;
        check_context(client.device).map(|()| client)
    }
}

impl Client {
    pub(super) fn check_unspoiled(&self) -> Result {
        require!(!self.is_spoiled, INVALID, "it must be recreated after a failure or a timeout");
        Ok(())
    }
}

/// Asks the client's server for its regions, with no lock held meanwhile.
fn ask_server(handle: Pointer, is_connected: bool, timeout_ms: u32) -> Result<Vec<Listed>> {
    let (server, endpoint) = {
        let mut fabric = fabric();
        let client = fabric.client(handle)?;
        client.check_unspoiled()?;
        let state = if is_connected { "not connected" } else { "connected already" };
        require!(client.connection.is_some() == is_connected, INVALID, "it is {state}");
        (client.server, client.remote_endpoint.clone())
    };
    let listed = ask(server, &endpoint, timeout_ms);
    fabric().client(handle)?.is_spoiled |= listed.is_err();
    listed
}

#[apply(export_hixl)]
fn HixlCSClientCreate(
    desc: In<HixlClientDesc>,
    config: In<HixlClientConfig>,
    handle: Out<Pointer>,
) -> Result {
    let In(desc) = desc;
    check_zeroed("the description", &desc.reserved)?;
    check_zeroed("the configuration", &config.0.reserved)?;
    // SAFETY: the caller keeps to the header.
    let (local, remote, server) = unsafe {
        let server = socket_address(desc.server_ip, desc.server_port)?;
        (Endpoint::read(desc.local_endpoint)?, Endpoint::read(desc.remote_endpoint)?, server)
    };
    require!(local.protocol == remote.protocol, INVALID, "the endpoints have different protocols");
    check_context(local.device)?;
    handle.set_address(fabric().clients.insert(Client {
        device: local.device,
        server,
        remote_endpoint: remote.facts,
        regions: Table::default(),
        connection: None,
        is_spoiled: false,
        answers: Vec::new(),
        _live: Live::new("fabric client"),
    }))
}

#[apply(export_hixl)]
fn HixlCSClientRegMem(
    client: Pointer,
    tag: &CStr,
    memory: In<CommMem>,
    handle: Out<Pointer>,
) -> Result {
    let mut fabric = fabric();
    let client = fabric.client(client)?;
    require!(client.connection.is_none(), INVALID, "memory must be registered before connecting");
    handle.set_address(client.regions.register(client.device, (tag, memory.0), |_| Ok(()))?)
}

#[apply(export_hixl)]
fn HixlCSClientUnregMem(client: Pointer, memory: Pointer) -> Result {
    fabric().client(client)?.regions.remove(memory.addr()).map(drop)
}

#[apply(export_hixl)]
fn HixlCSClientConnect(client: Pointer, timeout_ms: u32) -> Result {
    let connection = Connection::new(ask_server(client, false, timeout_ms)?)?;
    fabric().client(client)?.connection = Some(connection);
    Ok(())
}

#[apply(export_hixl)]
fn HixlCSClientGetRemoteMem(
    client: Pointer,
    memories: Out<*mut CommMem>,
    tags: Out<*mut *mut c_char>,
    count: Out<u32>,
    timeout_ms: u32,
) -> Result {
    let listed = ask_server(client, true, timeout_ms)?;
    let mut fabric = fabric();
    let answers = &mut fabric.client(client)?.answers;
    if let Some(freed) = answers.last_mut() {
        freed.memories.fill(CommMem::default());
        freed.tags.fill(ptr::null_mut());
    }
    let describe = |it: &Listed| CommMem {
        r#type: CommMemType::COMM_MEM_TYPE_DEVICE,
        addr: ptr::without_provenance_mut(it.address),
        size: it.size as u64,
    };
    let answer = answers.push_mut(Answer {
        memories: listed.iter().map(describe).collect(),
        tags: listed.iter().map(|it| it.tag.as_ptr().cast_mut()).collect(),
        _listed: listed,
    });
    memories.set(answer.memories.as_mut_ptr())?;
    tags.set(answer.tags.as_mut_ptr())?;
    count.set(answer.tags.len() as u32)
}

#[apply(export_hixl)]
fn HixlCSClientDestroy(client: Pointer) -> Result {
    let mut fabric = fabric();
    fabric.client(client)?.regions.check_empty()?;
    let Client { connection, .. } = fabric.clients.remove(client.addr())?;
    drop(fabric);
    connection.into_iter().for_each(Connection::close);
    Ok(())
}

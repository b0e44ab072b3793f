//! Servers. A thread tells each caller the endpoints and the regions, so a frozen process accepts no
//! new client, while its memory can still be read.

use std::ffi::{CStr, CString};
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use device_sim::share::{Export, Key};

use super::endpoint::{Endpoint, socket_address};
use super::memory::Registration;
use super::*;
use crate::argument::In;

pub(super) const KIND: &str = "fabric";

type Regions = Arc<Mutex<Table<Registration<Export>>>>;

pub(super) struct Server {
    endpoint: Endpoint,
    address: SocketAddr,
    regions: Regions,
    listening: Option<(Arc<TcpListener>, JoinHandle<()>)>,
    _live: Live,
}

/// One of a server's regions, as a client is told of it.
pub(super) struct Listed {
    pub(super) address: usize,
    pub(super) size: usize,
    pub(super) key: Key,
    pub(super) tag: CString,
}

impl Fabric {
    fn server(&mut self, handle: Pointer) -> Result<&mut Server> {
        let server = self.servers.get_mut(handle.addr())?;
        check_context(server.endpoint.device).map(|()| server)
    }
}

#[apply(export_hixl)]
fn HixlCSServerCreate(
    desc: In<HixlServerDesc>,
    config: In<HixlServerConfig>,
    handle: Out<Pointer>,
) -> Result {
    let In(HixlServerDesc { endpoint_list, server_ip, server_port, endpoint_list_num, reserved }) =
        desc;
    check_zeroed("the description", &reserved)?;
    check_zeroed("the configuration", &config.0.reserved)?;
    require!(endpoint_list_num > 0, INVALID, "it has no endpoint");
    if endpoint_list_num > 1 {
        return Err(Failure::new(FAILED, "several endpoints are not simulated"));
    }
    // SAFETY: the caller keeps to the header.
    let (endpoint, address) =
        unsafe { (Endpoint::read(endpoint_list)?, socket_address(server_ip, server_port)?) };
    check_context(endpoint.device)?;
    let (regions, _live) = (Regions::default(), Live::new("fabric server"));
    let server = Server { endpoint, address, regions, listening: None, _live };
    handle.set_address(fabric().servers.insert(server))
}

#[apply(export_hixl)]
fn HixlCSServerRegMem(
    server: Pointer,
    tag: &CStr,
    memory: In<CommMem>,
    handle: Out<Pointer>,
) -> Result {
    let mut fabric = fabric();
    let Server { endpoint, regions, .. } = fabric.server(server)?;
    handle.set_address(regions.lock().register(endpoint.device, (tag, memory.0), |span| {
        let (physical, offset) = span.physical().expect("it is device memory");
        Ok(Export::new(KIND, physical, offset, span.size())?)
    })?)
}

#[apply(export_hixl)]
fn HixlCSServerUnregMem(server: Pointer, memory: Pointer) -> Result {
    fabric().server(server)?.regions.lock().remove(memory.addr()).map(drop)
}

#[apply(export_hixl)]
fn HixlCSServerListen(server: Pointer, backlog: u32) -> Result {
    let mut fabric = fabric();
    let server = fabric.server(server)?;
    require!(backlog > 0, INVALID, "the backlog is 0");
    require!(server.listening.is_none(), INVALID, "it is listening already");
    let refused = |cause| Failure::new(FAILED, format_args!("{}: {cause}", server.address));
    let listener = Arc::new(TcpListener::bind(server.address).map_err(refused)?);

    let (theirs, facts, regions) =
        (listener.clone(), server.endpoint.facts.clone(), server.regions.clone());
    let thread = thread::Builder::new().name("sim-fabric".into());
    let thread = thread.spawn(move || answer(&theirs, &facts, &regions)).map_err(refused)?;
    server.listening = Some((listener, thread));
    Ok(())
}

#[apply(export_hixl)]
fn HixlCSServerDestroy(server: Pointer) -> Result {
    let mut fabric = fabric();
    fabric.server(server)?.regions.lock().check_empty()?;
    let Server { listening, .. } = fabric.servers.remove(server.addr())?;
    drop(fabric);
    if let Some((listener, thread)) = listening {
        // SAFETY: the socket is open. This ends the thread's wait for a caller.
        unsafe { libc::shutdown(listener.as_raw_fd(), libc::SHUT_RD) };
        thread.join().expect("a server's thread does not panic");
    }
    Ok(())
}

fn answer(listener: &TcpListener, endpoint: &str, regions: &Regions) {
    let line = |it: &Registration<Export>| {
        let (address, size, Key(key)) = (it.span.address(), it.span.size(), it.extra.key());
        format!("{address} {size} {key} {}\n", it.tag.to_string_lossy())
    };
    loop {
        match listener.accept() {
            Ok((mut caller, _)) => {
                let lines: String = regions.lock().0.values().map(line).collect();
                _ = caller.write_all(format!("{endpoint}\n{lines}").as_bytes());
            }
            Err(shut) if shut.kind() == io::ErrorKind::InvalidInput => return,
            Err(_) => thread::sleep(Duration::from_millis(1)),
        }
    }
}

/// Asks the server at `address`, which must be the one with `endpoint`, for its regions.
pub(super) fn ask(address: SocketAddr, endpoint: &str, timeout_ms: u32) -> Result<Vec<Listed>> {
    require!(timeout_ms > 0, INVALID, "the timeout is 0");
    let (timeout, mut text) = (Duration::from_millis(timeout_ms.into()), String::new());
    let read = TcpStream::connect_timeout(&address, timeout).and_then(|mut server| {
        server.set_read_timeout(Some(timeout))?;
        server.read_to_string(&mut text)
    });
    read.map_err(|cause| {
        let is_late = matches!(cause.kind(), io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock);
        Failure::new(if is_late { TIMEOUT } else { FAILED }, format_args!("{address}: {cause}"))
    })?;

    let parse = |line: &str| {
        let mut words = line.splitn(4, ' ');
        let (address, size) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        let (key, tag) = (Key(words.next()?.parse().ok()?), CString::new(words.next()?).ok()?);
        Some(Listed { address, size, key, tag })
    };
    let regions = text.strip_prefix(endpoint).and_then(|rest| rest.strip_prefix('\n'));
    let regions = regions.and_then(|lines| lines.lines().map(parse).collect());
    regions.ok_or_else(|| Failure::new(FAILED, format_args!("{address} is not {endpoint}")))
}

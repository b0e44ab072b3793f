//! Breaking HIXL's rules.

use std::ffi::{CStr, c_char};
use std::net::TcpListener;
use std::ptr::null_mut;

use acl_sys::hixl::*;
use xlane_tests::stand_in::hixl;

use crate::support::*;

/// Calls a function of HIXL's, and gives what it returns.
macro_rules! fabric {
    ($function:ident($($argument:expr),* $(,)?)) => {
        // SAFETY: every pointer to host memory is valid, and the stand-in checks the others.
        unsafe { hixl().$function($($argument),*) }
    };
}

/// As `ok!`.
macro_rules! done {
    ($($call:tt)+) => {
        assert_eq!(fabric!($($call)+), HIXL_SUCCESS, "{}", recent_message())
    };
}

/// As `get!`, for a handle in the last argument.
macro_rules! made {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        let mut handle = NULL;
        done!($function($($argument),*, &mut handle));
        handle
    }};
}

/// As `caught!`.
macro_rules! refused {
    ($function:ident $arguments:tt, $words:expr) => {
        check_caught(stringify!($function), fabric!($function $arguments) as aclError, $words)
    };
}

mod batches;
mod setup;

const LOOPBACK: &CStr = c"127.0.0.1";
const PATIENCE_MS: u32 = 60_000;
const LEN: usize = 64;

fn endpoint(device: u32) -> EndpointDesc {
    let mut desc = EndpointDesc::default();
    (desc.commAddr.r#type, desc.commAddr.value.id) = (CommAddrType::COMM_ADDR_TYPE_ID, device);
    desc.loc.value.device = EndpointLocDevice { devPhyId: device, ..Default::default() };
    desc
}

fn server_desc(endpoint: &EndpointDesc, server_port: u32) -> HixlServerDesc {
    let (endpoint_list, server_ip) = (&raw const *endpoint, LOOPBACK.as_ptr());
    HixlServerDesc { endpoint_list, server_ip, server_port, endpoint_list_num: 1, reserved: [0; _] }
}

fn client_desc([local, remote]: &[EndpointDesc; 2], server_port: u32) -> HixlClientDesc {
    let (local_endpoint, remote_endpoint) = (&raw const *local, &raw const *remote);
    let server_ip = LOOPBACK.as_ptr();
    HixlClientDesc { local_endpoint, remote_endpoint, server_ip, server_port, ..Default::default() }
}

fn described(addr: Pointer, size: usize) -> CommMem {
    CommMem { r#type: CommMemType::COMM_MEM_TYPE_DEVICE, addr, size: size as u64 }
}

/// A listening server on device 0 with one region, which holds the pattern.
struct Server {
    handle: HixlServerHandle,
    port: u32,
    registration: MemHandle,
    memory: Memory,
}

impl Server {
    fn start() -> Self {
        loop {
            let port =
                TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().into();
            let handle =
                made!(HixlCSServerCreate(&server_desc(&endpoint(0), port), &Default::default()));
            // Another test may have taken the port meanwhile.
            if fabric!(HixlCSServerListen(handle, 8)) == HIXL_SUCCESS {
                let memory = Memory::holding(&pattern(LEN));
                let registration =
                    made!(HixlCSServerRegMem(handle, c"kv".as_ptr(), &described(memory.at, LEN)));
                return Self { handle, port, registration, memory };
            }
            done!(HixlCSServerDestroy(handle));
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            done!(HixlCSServerUnregMem(self.handle, self.registration));
            done!(HixlCSServerDestroy(self.handle));
        }
    }
}

/// A client with `memory` registered.
struct Client {
    handle: HixlClientHandle,
    registration: MemHandle,
}

impl Client {
    fn new(device: u32, port: u32, memory: &Memory) -> Self {
        let ends = [endpoint(device), endpoint(0)];
        let handle = made!(HixlCSClientCreate(&client_desc(&ends, port), &Default::default()));
        let registration =
            made!(HixlCSClientRegMem(handle, c"own".as_ptr(), &described(memory.at, LEN)));
        Self { handle, registration }
    }

    fn connected(self) -> Self {
        done!(HixlCSClientConnect(self.handle, PATIENCE_MS));
        self.query();
        self
    }

    /// The server's regions, and their tags.
    fn query(&self) -> (*mut CommMem, *mut *mut c_char) {
        let (mut list, mut tags, mut count) = (null_mut(), null_mut(), 0);
        done!(HixlCSClientGetRemoteMem(self.handle, &mut list, &mut tags, &mut count, PATIENCE_MS));
        assert!(count > 0);
        (list, tags)
    }

    fn poll(&self, batch: CompleteHandle) -> HixlCompleteStatus {
        let mut status = Default::default();
        done!(HixlCSClientQueryCompleteStatus(self.handle, batch, &mut status));
        status
    }

    /// Polls until the batch has ended, and says whether it completed.
    fn completes(&self, batch: CompleteHandle) -> bool {
        let mut statuses = std::iter::repeat_with(|| self.poll(batch));
        statuses.find(|&it| it != HixlCompleteStatus::HIXL_COMPLETE_STATUS_WAITING)
            == Some(HixlCompleteStatus::HIXL_COMPLETE_STATUS_COMPLETED)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            done!(HixlCSClientUnregMem(self.handle, self.registration));
            done!(HixlCSClientDestroy(self.handle));
        }
    }
}

fn operation(local_buf: Pointer, remote_buf: Pointer, len: usize) -> HixlOneSideOpDesc {
    HixlOneSideOpDesc { remote_buf, local_buf, len: len as u64 }
}

/// Runs `body` with a server, a client of it in the same process, and that client's memory.
fn linked(body: impl FnOnce(&Server, Client, &Memory)) {
    on_device(|| {
        let (server, own) = (Server::start(), Memory::holding(&[0; LEN]));
        body(&server, Client::new(0, server.port, &own).connected(), &own);
    });
}

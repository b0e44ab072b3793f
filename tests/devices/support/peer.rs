//! Another process with a device open, which imports what it is given.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::target::{Role, rerun};
use super::*;

/// Dropping it has it release everything and exit.
pub(crate) struct Peer {
    child: Option<Child>,
    socket: UnixStream,
}

/// Memory is named by how much the peer had been given before it.
#[derive(Serialize, Deserialize)]
enum Request {
    Importer,
    Import(Vec<u8>),
    Map(Vec<u8>),
    Read(usize),
    Write(usize, Vec<u8>),
    Release(usize),
    Offer(Vec<u8>, Importer),
    OfferPhysical(u8, Importer),
}

impl Peer {
    pub(crate) fn on(id: DeviceId) -> Self {
        let (socket, theirs) = UnixStream::pair().unwrap();
        socket.set_read_timeout(Some(patiently().remaining())).unwrap();
        let mut command = rerun(Role::Peer, id);
        let child = command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).spawn().unwrap();
        Self { child: Some(child), socket }
    }

    pub(crate) fn importer(&self) -> Importer {
        self.ask(Request::Importer).unwrap()
    }

    pub(crate) fn import(&self, exported: &[u8]) -> Result<usize> {
        self.ask(Request::Import(exported.into()))
    }

    /// Imports physical memory, and maps it in a reservation of its own.
    pub(crate) fn map(&self, exported: &[u8]) -> Result<usize> {
        self.ask(Request::Map(exported.into()))
    }

    #[track_caller]
    pub(crate) fn read(&self, memory: usize) -> Vec<u8> {
        self.ask(Request::Read(memory)).unwrap()
    }

    #[track_caller]
    pub(crate) fn write(&self, memory: usize, bytes: &[u8]) {
        self.ask(Request::Write(memory, bytes.into())).unwrap()
    }

    pub(crate) fn release(&self, memory: usize) {
        self.ask(Request::Release(memory)).unwrap()
    }

    /// Has the peer put `bytes` on its device, and export them.
    pub(crate) fn offer(&self, bytes: &[u8], importer: Importer) -> Vec<u8> {
        self.ask(Request::Offer(bytes.into(), importer)).unwrap()
    }

    /// Has the peer fill the least physical memory that it can with `byte`, and export that.
    pub(crate) fn offer_physical(&self, byte: u8, importer: Importer) -> Vec<u8> {
        self.ask(Request::OfferPhysical(byte, importer)).unwrap()
    }

    pub(crate) fn kill(mut self) {
        let mut child = self.child.take().unwrap();
        child.kill().and_then(|()| child.wait()).unwrap();
    }

    fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        send(&self.socket, request);
        receive(&self.socket).expect("the peer has died")
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let Some(mut child) = self.child.take() else { return };
        self.socket.shutdown(std::net::Shutdown::Both).unwrap();
        let status = child.wait().unwrap();
        assert!(status.success() || thread::panicking(), "the peer ended with {status}");
    }
}

/// The peer's side. It stages through memory of its own, as an import from another device needs.
pub(super) fn serve(rig: &Rig) {
    let socket = &UnixStream::from(io::stdin().as_fd().try_clone_to_owned().unwrap());
    let mut held: Vec<Option<Arc<dyn Memory>>> = Vec::new();
    while let Some(request) = receive(socket) {
        let mut keep = |memory| {
            held.push(Some(memory));
            held.len() - 1
        };
        match request {
            Request::Importer => send(socket, rig.importer()),
            Request::Import(exported) => send(socket, rig.import(&exported).map(keep)),
            Request::Map(exported) => {
                let device = rig.accelerator();
                let physical = device.import_physical(&exported);
                send(
                    socket,
                    physical.and_then(|it| device.reserve(it.size())?.map(0, &it)).map(keep),
                );
            }
            Request::Read(index) => {
                let memory = held[index].as_ref().unwrap();
                let own = rig.alloc(MemoryKind::Device, memory.size()).unwrap();
                send(socket, rig.stream().run(copy(memory, &own)).map(|()| rig.read(&own)));
            }
            Request::Write(index, bytes) => {
                let memory = held[index].as_ref().unwrap();
                send(socket, rig.stream().run(copy(&rig.upload(&bytes), memory)));
            }
            Request::Release(index) => {
                held[index] = None;
                send(socket, Ok::<(), Error>(()));
            }
            Request::Offer(bytes, importer) => {
                let memory = rig.upload(&bytes);
                keep(memory.clone());
                send(socket, rig.export(&memory, importer));
            }
            Request::OfferPhysical(byte, importer) => {
                let device = rig.accelerator();
                let physical = device.alloc_physical(device.granularity().unwrap()).unwrap();
                let mapped = device.reserve(physical.size()).unwrap().map(0, &physical).unwrap();
                rig.stream().run(fill(&mapped, byte)).unwrap();
                keep(mapped);
                send(socket, physical.export(importer));
            }
        }
    }
}

fn send(socket: &UnixStream, value: impl Serialize) {
    { socket }.write_all(&postcard::to_stdvec_cobs(&value).unwrap()).unwrap();
}

/// The two ends take turns, so nothing follows a frame into the reader's buffer.
fn receive<T: DeserializeOwned>(socket: &UnixStream) -> Option<T> {
    let mut frame = Vec::new();
    let len = BufReader::new(socket).read_until(0, &mut frame).unwrap();
    (len > 0).then(|| postcard::from_bytes_cobs(&mut frame).unwrap())
}

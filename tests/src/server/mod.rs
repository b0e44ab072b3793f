//! The child's side of a node.

mod batches;
mod cluster;
mod contents;
mod devices;
mod links;
mod memory;
mod process;
mod transfers;

use std::collections::HashMap;
use std::io::{self, stdin, stdout};
use std::sync::Arc;

use hixl_exec::{
    CallerPath, DevicePath, Engine, EngineBuilder, Executor, Grant, Path, Peer, Pending,
};
use hixl_exec::{Receipt, RemoteRegion, Result, Secret};
use slab::Slab;

use crate::{KV, Settings, frame};

pub(crate) struct Server {
    engine: Engine,
    regions: HashMap<String, Arc<memory::Provided>>,
    /// The region that is filled and checked.
    subject: String,
    grants: Vec<Grant>,
    peers: Slab<Peer>,
    remotes: Slab<RemoteRegion>,
    transfers: Slab<Pending<Receipt>>,
    executor: Option<Arc<Executor>>,
    batches: Slab<batches::Batch>,
    worker: Option<cluster::Worker>,
    devices: devices::Devices,
}

/// Builds an engine with the settings on standard input, and obeys commands until that ends.
pub fn serve() -> io::Result<()> {
    process::prepare()?;
    let first = frame::receive(stdin())?;
    let (_, settings): (&str, Settings) = frame::decode(&first);
    let devices = devices::Devices::new(settings.device.clone());
    let engine = build(settings);
    let address = engine.as_ref().map(|engine| engine.address().to_string());
    frame::send(stdout(), &frame::encode(&address))?;
    let Ok(engine) = engine else { return Ok(()) };

    let (regions, grants, peers, remotes, transfers, executor, batches) = Default::default();
    let subject = KV.into();
    let mut server = Server {
        engine,
        regions,
        subject,
        grants,
        peers,
        remotes,
        transfers,
        executor,
        batches,
        worker: None,
        devices,
    };
    while let Ok(command) = frame::receive(stdin()) {
        frame::send(stdout(), &server.obey(&command))?;
    }
    Ok(())
}

fn build(settings: Settings) -> Result<Engine> {
    fn set<T>(
        builder: EngineBuilder,
        setter: fn(EngineBuilder, T) -> EngineBuilder,
        value: Option<T>,
    ) -> EngineBuilder {
        value.into_iter().fold(builder, setter)
    }

    let caller_path = match settings.caller_path {
        Some(Path::CrossMemory) => CallerPath::CrossMemory,
        Some(Path::Ring) => CallerPath::Ring,
        _ => CallerPath::Auto,
    };
    let device_path = match settings.device_path {
        Some(Path::Ipc) => DevicePath::Ipc,
        Some(Path::Ring) => DevicePath::Staged,
        _ => DevicePath::Auto,
    };
    let mut builder = Engine::builder().transport(settings.transport);
    builder = builder.caller_path(caller_path).device_path(device_path);
    builder = set(builder, EngineBuilder::listen, settings.listen);
    builder = set(builder, EngineBuilder::advertise, settings.advertise);
    builder = set(builder, EngineBuilder::secret, settings.secret.map(Secret::new).transpose()?);
    let hixl_endpoint = settings.hixl_endpoint.map(|text| text.parse()).transpose()?;
    builder = set(builder, EngineBuilder::hixl_endpoint, hixl_endpoint);
    builder = set(builder, EngineBuilder::tls, settings.tls);
    builder = set(builder, EngineBuilder::threads, settings.threads);
    builder = set(builder, EngineBuilder::tcp_streams, settings.tcp_streams);
    set(builder, EngineBuilder::peer_timeout, settings.peer_timeout).build()
}

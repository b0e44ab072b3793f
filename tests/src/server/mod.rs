//! The child's side of a node.

mod batches;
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

use crate::{KV, Settings, frame};

pub(crate) struct Server {
    engine: Engine,
    regions: HashMap<String, Arc<memory::Provided>>,
    /// The region that is filled and checked.
    subject: String,
    grants: Vec<Grant>,
    peers: Vec<Peer>,
    remotes: Vec<RemoteRegion>,
    transfers: Vec<Option<Pending<Receipt>>>,
    executor: Option<Arc<Executor>>,
    batches: Vec<Option<batches::Batch>>,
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

/// Stores `value`, and gives its index.
fn keep<T>(table: &mut Vec<T>, value: T) -> usize {
    table.push(value);
    table.len() - 1
}

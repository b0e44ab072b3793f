//! How `serve` presents a file, and how `pull` finds it.

use std::fs::File;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hixl_exec::{Access, Engine, Error, Peer, Region, Registered, RemoteRegion};

use crate::content::Content;
use crate::storage::Storage;

/// The region with the file, byte for byte.
const FILE: &str = "safetensors";
/// The region that appears once the file is loaded. Its length is [`VERSION`], which a peer thus
/// learns even on a transport that carries no host memory.
const READY: &str = "safetensors.ready";
const VERSION: u64 = 2;

/// A file on offer, until this is dropped.
pub(crate) struct Offer {
    _ready: Registered<Vec<u8>>,
    _file: Region,
}

impl Offer {
    pub(crate) fn new(engine: &Engine, storage: Storage, file: File, len: u64) -> Result<Self> {
        let region = storage.region(engine, FILE, len, Access::READ)?;
        Content::File(file).fill(&region).context("cannot load the file")?;
        let ready = engine.register(READY, vec![0; VERSION as usize], Access::READ)?;
        Ok(Self { _ready: ready, _file: region })
    }
}

/// The file that `peer` offers.
pub(crate) fn find(peer: &Peer, timeout: Duration) -> Result<RemoteRegion> {
    let ready =
        peer.region(READY, timeout).context("it offers no cache, or is still loading it")?;
    ensure!(ready.len() == VERSION, Error::version_mismatch("`serve`", VERSION, ready.len()));
    Ok(peer.region(FILE, timeout)?)
}

//! How `serve` presents a file, and how `pull` finds it.

use std::fs::File;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hixl_exec::{Access, Engine, Error, Peer, Piece, Region, Registered, RemoteRegion};

use crate::content::Content;
use crate::storage::Storage;

/// The region with the file, byte for byte.
const FILE: &str = "safetensors";
/// The region with [`VERSION`]. It appears only once the file is loaded.
const READY: &str = "safetensors.ready";
const VERSION: u32 = 1;

type VersionBytes = [u8; size_of::<u32>()];

/// A file on offer, until this is dropped.
pub(crate) struct Offer {
    _ready: Registered<Vec<u8>>,
    _file: Region,
}

impl Offer {
    pub(crate) fn new(engine: &Engine, storage: Storage, file: File, len: u64) -> Result<Self> {
        let region = storage.region(engine, FILE, len, Access::READ)?;
        Content::File(file).fill(&region).context("cannot load the file")?;
        let ready = engine.register(READY, VERSION.to_le_bytes().to_vec(), Access::READ)?;
        Ok(Self { _ready: ready, _file: region })
    }
}

/// The file that `peer` offers.
pub(crate) fn find(engine: &Engine, peer: &Peer, timeout: Duration) -> Result<RemoteRegion> {
    let ready =
        peer.region(READY, timeout).context("it offers no cache, or is still loading it")?;
    let mut version = VersionBytes::default();
    let len = version.len() as u64;
    let landing = engine.alloc("version", len, Access::empty())?;
    peer.read(&landing, &ready, &[Piece { local: 0, remote: 0, len }], timeout)?;
    landing.read_at(0, &mut version)?;
    let version = u32::from_le_bytes(version);
    ensure!(version == VERSION, Error::version_mismatch("`serve`", VERSION.into(), version.into()));
    Ok(peer.region(FILE, timeout)?)
}

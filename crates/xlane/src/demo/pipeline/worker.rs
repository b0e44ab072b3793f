//! What every rank has: a device, a cluster, and a cache of scattered blocks.

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use fsm_comm::{Cache, CacheId, Cluster, ClusterId, Key, Location, Part, Role, View};
use hixl_exec::{Access, Engine, Region};
use xlane_core::{Deadline, Device, Memory};

use super::Seat;
use super::model::{Model, Rows};
use crate::blocks::permutation;
use crate::content::Content;
use crate::pair::PATIENCE;
use crate::storage::Storage;

/// The two sides differ in this as they do in their heads, so the transfer must reshard.
pub(super) const PREFILL_BLOCK_TOKENS: u32 = 128;
pub(super) const DECODE_BLOCK_TOKENS: u32 = 64;

pub(super) fn key() -> Key {
    Key::request("prompt")
}

pub(super) fn patiently() -> Deadline {
    Deadline::after(PATIENCE)
}

/// Zeroed memory, as both commands and the engine name it.
pub(super) struct Pool {
    pub(super) region: Region,
    pub(super) memory: Arc<dyn Memory>,
}

impl Pool {
    pub(super) fn new(engine: &Engine, storage: Storage, name: &str, len: u64) -> Result<Self> {
        let device = storage.device.open()?;
        let memory = storage.allocate(len)?;
        let region = engine.register_on(&device, name, memory.clone(), Access::empty())?;
        Content::Zeros.fill(&region)?;
        Ok(Self { region, memory })
    }
}

pub(super) struct Worker {
    pub(super) cache: Cache,
    pub(super) pool: Pool,
    pub(super) cluster: Cluster,
    pub(super) device: Arc<dyn Device>,
    pub(super) model: Model,
    /// The prompt's blocks, in the order of their tokens.
    blocks: Vec<u32>,
}

impl Worker {
    pub(super) fn new(Seat { pipeline, meeting, secret }: &Seat<'_>, ip: IpAddr) -> Result<Self> {
        let (model, rank, plan) = (pipeline.model()?, meeting.rank().0, &pipeline.plan);
        let (role, spec) = match rank < pipeline.ranks {
            true => (Role::Prompt, model.spec(PREFILL_BLOCK_TOKENS).shard(rank, pipeline.ranks)),
            false => (Role::Decoder, model.spec(DECODE_BLOCK_TOKENS)),
        };
        let (mut offsets, mut len) = (Vec::new(), 0);
        for tensor in (0..spec.layers()).flat_map(|_| 0..spec.tensors().len()) {
            offsets.push(len);
            len += u64::from(spec.blocks()) * spec.block_bytes(tensor);
        }
        let blocks = permutation(spec.blocks(), rank.into()).map(|block| block as u32).collect();

        let device = plan.storage.device.open()?;
        let engine = plan.link.engine().listen(SocketAddr::new(ip, 0)).secret(secret.clone());
        let cluster = Cluster::new(&engine.build()?, ClusterId(rank.into()), role)?;
        let pool = Pool::new(cluster.engine(), plan.storage, "kv", len)?;
        let views = offsets.iter().map(|&offset| View::new(&pool.region, offset));
        let cache = cluster.register(CacheId(0), spec, views)?;
        Ok(Self { cache, pool, cluster, device, model, blocks })
    }

    pub(super) fn prompt(&self) -> Part<'_> {
        self.cache.blocks(self.blocks.clone()).tokens(0..self.model.tokens)
    }

    /// The rows that this rank holds of `tokens`, block by block, with their offsets in the pool.
    pub(super) fn rows(&self, layer: u32, tokens: Range<u64>) -> Result<Vec<(Rows, u64)>> {
        let spec = self.cache.spec();
        let (heads, block_tokens) = (spec.heads(0), u64::from(spec.block_tokens()));
        let locate = |rows: Rows| {
            let Location { offset, strides, .. } = self.cache.locate(layer, rows.tensor)?;
            let block = self.blocks[(rows.token / block_tokens) as usize];
            let offset = offset
                + u64::from(block) * strides.block
                + u64::from(rows.head - heads.start) * strides.head
                + rows.token % block_tokens * strides.token;
            Ok((rows, offset))
        };
        self.model.rows(heads.clone(), tokens, block_tokens).into_iter().map(locate).collect()
    }
}

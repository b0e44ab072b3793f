//! Two linked clusters in one process, with a cache each.

use std::time::Duration;

use fsm_comm::{
    Access, Cache, CacheId, CacheSpec, Cluster, ClusterId, DType, Engine, Part, Region, Role,
    Tensor, View,
};
use hixl_exec::{Piece, Secret, Transport};

pub(crate) const TIMEOUT: Duration = Duration::from_secs(60);
pub(crate) const KV: CacheId = CacheId(0);

/// 4,096 tokens of DeepSeek-R1: 3,904 pieces of 128 KiB and 16 KiB.
pub(crate) fn r1() -> CacheSpec {
    CacheSpec::paged(61, [512, 64].map(|width| Tensor::latent(DType::BF16, width)), 32, 128)
}

/// 65,536 pieces of 4 KiB.
pub(crate) fn small() -> CacheSpec {
    CacheSpec::paged(32, [Tensor::new(DType::BF16, 1, 128); 2], 1024, 16)
}

/// `count` blocks of 4 KiB, in one tensor.
pub(crate) fn pages(count: u32) -> CacheSpec {
    CacheSpec::paged(1, [Tensor::new(DType::BF16, 1, 128)], count, 16)
}

pub(crate) struct Worker {
    pub(crate) cluster: Cluster,
    pub(crate) cache: Cache,
    /// All of the cache, which the engine can also read as it is.
    pub(crate) region: Region,
    /// All blocks, shuffled so that few pieces merge.
    pub(crate) blocks: Vec<u32>,
}

impl Worker {
    fn new(id: u64, role: Role, spec: &CacheSpec, transport: Transport) -> fsm_comm::Result<Self> {
        let engine =
            Engine::builder().secret(Secret::new("bench")?).transport(transport).build()?;
        let cluster = Cluster::new(&engine, ClusterId(id), role)?;
        let sizes =
            tensors(spec).map(|(_, tensor)| spec.block_bytes(tensor) * u64::from(spec.blocks()));
        let region = engine.alloc("kv", sizes.clone().sum(), Access::READ)?;
        let offsets = sizes.scan(0, |end, size| Some(std::mem::replace(end, *end + size)));
        let cache =
            cluster.register(KV, spec.clone(), offsets.map(|offset| View::new(&region, offset)))?;
        let mut blocks: Vec<_> = (0..spec.blocks()).collect();
        fastrand::Rng::with_seed(id).shuffle(&mut blocks);
        Ok(Self { cluster, cache, region, blocks })
    }

    pub(crate) fn all(&self) -> Part<'_> {
        self.cache.blocks(self.blocks.iter().copied())
    }

    fn offset(&self, layer: u32, tensor: usize, position: usize) -> u64 {
        let location = self.cache.locate(layer, tensor).expect("one of its tensors");
        location.offset + u64::from(self.blocks[position]) * location.strides.block
    }
}

pub(crate) struct Rig {
    pub(crate) prefill: Worker,
    pub(crate) decode: Worker,
    /// What a pull of all blocks comes to.
    pub(crate) pieces: Vec<Piece>,
}

impl Rig {
    pub(crate) fn new(spec: &CacheSpec, transport: Transport) -> fsm_comm::Result<Self> {
        let prefill = Worker::new(1, Role::Prompt, spec, transport)?;
        let decode = Worker::new(2, Role::Decoder, spec, transport)?;
        prefill.cache.allow(Access::READ);
        decode.cluster.link(prefill.cluster.address(), TIMEOUT)?;
        let mut pieces = Vec::new();
        for (layer, tensor) in tensors(spec) {
            pieces.extend((0..spec.blocks() as usize).map(|position| Piece {
                local: decode.offset(layer, tensor, position),
                remote: prefill.offset(layer, tensor, position),
                len: spec.block_bytes(tensor),
            }));
        }
        for piece in &pieces {
            prefill.region.write_at(piece.remote, &contents(piece))?;
        }
        Ok(Self { prefill, decode, pieces })
    }

    /// Runs `transfer` into a cleared destination, and checks every byte.
    pub(crate) fn verified<T>(
        &self,
        transfer: impl FnOnce() -> fsm_comm::Result<T>,
    ) -> fsm_comm::Result<T> {
        let mut buffer =
            vec![0; self.pieces.iter().map(|piece| piece.len).max().unwrap_or(0) as usize];
        for piece in &self.pieces {
            self.decode.region.write_at(piece.local, &buffer[..piece.len as usize])?;
        }
        let result = transfer()?;
        for piece in &self.pieces {
            let found = &mut buffer[..piece.len as usize];
            self.decode.region.read_at(piece.local, found)?;
            assert!(*found == contents(piece), "{piece:?} did not arrive");
        }
        Ok(result)
    }
}

fn tensors(spec: &CacheSpec) -> impl Iterator<Item = (u32, usize)> + Clone + use<> {
    let count = spec.tensors().len();
    (0..spec.layers()).flat_map(move |layer| (0..count).map(move |tensor| (layer, tensor)))
}

fn contents(piece: &Piece) -> Vec<u8> {
    let mut bytes = vec![0; piece.len as usize];
    fastrand::Rng::with_seed(piece.remote).fill(&mut bytes);
    bytes
}

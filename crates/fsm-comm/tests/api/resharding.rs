//! Transfers between unlike caches, against a plain loop over tagged elements.

use fastrand::Rng;
use fsm_comm::{
    Access, Cache, CacheId, CacheSpec, Cluster, DType, Options, Order, Region, Remote, Role,
    Strides, Tensor, View,
};

use crate::support::*;

const LAYERS: u32 = 3;
const UNTOUCHED: u8 = 0xEE;

/// One side's ranks, as the test describes them. It shares no arithmetic with the crate.
#[derive(Clone, Debug)]
struct Group {
    tensors: Vec<Tensor>,
    ranks: u32,
    paged: bool,
    block_tokens: u64,
    order: Order,
    /// Spare bytes after each row.
    gap: u64,
    /// Whether each block of the one allocation holds all layers and tensors.
    interleaved: bool,
    pool: u32,
    blocks: Vec<u32>,
    first_token: u64,
}

impl Group {
    fn random(rng: &mut Rng, tensors: &[Tensor], ranks: u32, tokens: u64) -> Self {
        let (paged, first_token) = (rng.u8(..4) > 0, rng.u64(..6));
        let block_tokens =
            if paged { [1, 2, 3, 4, 16][rng.usize(..5)] } else { first_token + tokens + 1 };
        let used = (first_token + tokens).div_ceil(block_tokens) as usize;
        let mut blocks: Vec<u32> = (0..used as u32 + 2).collect();
        rng.shuffle(&mut blocks);
        let (pool, order) =
            (blocks.len() as u32, if rng.bool() { Order::TokenMajor } else { Order::HeadMajor });
        blocks.truncate(used);
        let (gap, interleaved) = (3 * u64::from(rng.u8(..3) == 0), rng.bool());
        Self {
            tensors: tensors.into(),
            ranks,
            paged,
            block_tokens,
            order,
            gap,
            interleaved,
            pool,
            blocks,
            first_token,
        }
    }

    fn heads(&self, rank: u32, tensor: usize) -> Vec<u32> {
        let heads = self.tensors[tensor].heads;
        let holds = |&head: &u32| match heads >= self.ranks {
            true => head / (heads / self.ranks) == rank,
            false => rank / (self.ranks / heads) == head,
        };
        (0..heads).filter(holds).collect()
    }

    fn row(&self, tensor: usize) -> u64 {
        u64::from(self.tensors[tensor].head_dim) * self.tensors[tensor].dtype.size()
    }

    fn block_bytes(&self, tensor: usize) -> u64 {
        (self.row(tensor) + self.gap) * self.heads(0, tensor).len() as u64 * self.block_tokens
    }

    /// The bytes that one block takes in the first `count` tensors of the cache.
    fn bytes_before(&self, count: usize) -> u64 {
        (0..count).map(|index| self.block_bytes(index % self.tensors.len())).sum()
    }

    fn place(&self, layer: u32, tensor: usize) -> (u64, Strides) {
        let before = self.bytes_before(layer as usize * self.tensors.len() + tensor);
        let (offset, block) = match self.interleaved {
            true => (before, self.len() / u64::from(self.pool)),
            false => (before * u64::from(self.pool), self.block_bytes(tensor)),
        };
        let (row, heads) = (self.row(tensor) + self.gap, self.heads(0, tensor).len() as u64);
        match self.order {
            Order::TokenMajor => (offset, Strides::new(block, row * heads, row)),
            _ => (offset, Strides::new(block, row, row * self.block_tokens)),
        }
    }

    fn len(&self) -> u64 {
        self.bytes_before(LAYERS as usize * self.tensors.len()) * u64::from(self.pool)
    }

    /// The reference: all of `rank`'s memory, with `layers` holding the model's from `first_layer`.
    fn image(
        &self,
        rank: u32,
        layers: std::ops::Range<u32>,
        first_layer: u32,
        tokens: u64,
    ) -> Vec<u8> {
        let mut image = vec![UNTOUCHED; self.len() as usize];
        for (model_layer, layer) in (first_layer..).zip(layers) {
            for tensor in 0..self.tensors.len() {
                let (offset, strides) = self.place(layer, tensor);
                for (local_head, head) in (0..).zip(self.heads(rank, tensor)) {
                    for token in 0..tokens {
                        let position = self.first_token + token;
                        let block = self.blocks[(position / self.block_tokens) as usize];
                        let row = offset
                            + u64::from(block) * strides.block
                            + position % self.block_tokens * strides.token
                            + local_head * strides.head;
                        let tag = token << 32
                            | u64::from(model_layer) << 24
                            | (tensor as u64) << 16
                            | u64::from(head);
                        Rng::with_seed(tag)
                            .fill(&mut image[row as usize..(row + self.row(tensor)) as usize]);
                    }
                }
            }
        }
        image
    }

    fn spec(&self, rank: u32) -> CacheSpec {
        let make = if self.paged { CacheSpec::paged } else { CacheSpec::slots };
        make(LAYERS, self.tensors.clone(), self.pool, self.block_tokens as u32)
            .order(self.order)
            .shard(rank, self.ranks)
    }

    /// Each rank is a cache of one `cluster`.
    fn register(&self, cluster: &Cluster, rank: u32, image: &[u8]) -> (Cache, Region) {
        let region =
            cluster.engine().alloc(&format!("rank {rank}"), self.len(), Access::empty()).unwrap();
        region.write_at(0, image).unwrap();
        let tensors = (0..LAYERS)
            .flat_map(|layer| (0..self.tensors.len()).map(move |tensor| (layer, tensor)));
        let views = tensors.map(|(layer, tensor)| {
            let (offset, strides) = self.place(layer, tensor);
            View::new(&region, offset).strides(strides)
        });
        let cache = cluster.register(CacheId(rank.into()), self.spec(rank), views).unwrap();
        cache.allow(Access::READ_WRITE);
        (cache, region)
    }

    fn part<'a>(&self, cache: &'a Cache, tokens: u64) -> fsm_comm::Part<'a> {
        let part =
            if self.paged { cache.blocks(self.blocks.clone()) } else { cache.slot(self.blocks[0]) };
        part.tokens(self.first_token..self.first_token + tokens)
    }

    fn remote(&self, peer: &Cluster, rank: u32, tokens: u64) -> Remote {
        let (peer, cache) = (peer.id(), CacheId(rank.into()));
        let remote = if self.paged {
            Remote::blocks(peer, cache, self.blocks.clone())
        } else {
            Remote::slot(peer, cache, self.blocks[0])
        };
        remote.tokens(self.first_token..self.first_token + tokens)
    }
}

/// Moves tokens from every rank of one random group to every rank of another, by pull or by push.
fn check(clusters: &[Cluster; 2], seed: u64, tensors: &[Tensor], ranks: [u32; 2], tokens: u64) {
    let ([prefill, decode], mut rng) = (clusters, Rng::with_seed(seed));
    let [from, to] = ranks.map(|ranks| Group::random(&mut rng, tensors, ranks, tokens));
    let count = rng.u32(1..=LAYERS);
    let [read, written] =
        [(); 2].map(|()| rng.u32(..=LAYERS - count)).map(|first| first..first + count);
    let sources: Vec<_> = (0..from.ranks)
        .map(|rank| from.register(prefill, rank, &from.image(rank, 0..LAYERS, 0, tokens)))
        .collect();
    let destinations: Vec<_> =
        (0..to.ranks).map(|rank| to.register(decode, rank, &to.image(rank, 0..0, 0, 0))).collect();

    let (options, mut transfers) = (Options::new(LONG).reshard(), Vec::new());
    if rng.bool() {
        for (cache, _) in &destinations {
            for source in cache.spec().sources(from.ranks).unwrap() {
                let remote = from.remote(prefill, source, tokens).layers(read.clone());
                transfers.push(decode.pull(
                    remote,
                    to.part(cache, tokens).layers(written.clone()),
                    options,
                ));
            }
        }
    } else {
        for (cache, _) in &sources {
            for destination in cache.spec().destinations(to.ranks).unwrap() {
                let remote = to.remote(decode, destination, tokens).layers(written.clone());
                transfers.push(prefill.push(
                    from.part(cache, tokens).layers(read.clone()),
                    remote,
                    options,
                ));
            }
        }
    }
    for transfer in transfers {
        transfer
            .and_then(|transfer| transfer.wait())
            .unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    }
    for (rank, (_, region)) in (0..).zip(&destinations) {
        let mut found = vec![0; to.len() as usize];
        region.read_at(0, &mut found).unwrap();
        let expected = to.image(rank, written.clone(), read.start, tokens);
        assert!(found == expected, "seed {seed}, rank {rank}:\n{from:?}\n{to:?}");
    }
}

fn check_seeds(seeds: u64, tensors: &[Tensor], ranks: [u32; 2], most_tokens: u64) {
    let clusters = [cluster(PREFILL, Role::Prompt), cluster(DECODE, Role::Decoder)];
    clusters[1].link(clusters[0].address(), LONG).unwrap();
    for seed in 0..seeds {
        check(
            &clusters,
            seed,
            tensors,
            ranks,
            Rng::with_seed(!seed).u64(most_tokens / 4..=most_tokens),
        );
    }
}

const GQA: [Tensor; 2] = [Tensor::new(DType::BF16, 8, 4); 2];

#[test]
fn block_sizes_orders_and_strides() {
    check_seeds(300, &GQA, [1, 1], 40);
}

#[test]
fn four_ranks_to_one() {
    check_seeds(60, &GQA, [4, 1], 40);
}

#[test]
fn one_rank_to_four() {
    check_seeds(60, &GQA, [1, 4], 40);
}

#[test]
fn ranks_that_do_not_divide_each_other() {
    check_seeds(60, &[Tensor::new(DType::F8E5M2, 6, 5)], [2, 3], 40);
}

#[test]
fn replicated_heads() {
    for ranks in [[4, 1], [1, 4], [4, 8], [8, 2]] {
        check_seeds(20, &[Tensor::new(DType::F16, 2, 4); 2], ranks, 40);
    }
}

#[test]
fn mla() {
    for ranks in [[4, 1], [1, 4], [3, 2]] {
        check_seeds(20, &[Tensor::latent(DType::F8E4M3, 72)], ranks, 40);
    }
}

#[test]
fn split_and_latent_tensors_of_unequal_sizes() {
    let tensors = [
        Tensor::new(DType::F8E4M3, 4, 8),
        Tensor::latent(DType::F32, 1),
        Tensor::new(DType::F16, 2, 3),
    ];
    for ranks in [[4, 2], [2, 4], [8, 1]] {
        check_seeds(20, &tensors, ranks, 40);
    }
}

#[test]
fn more_pieces_than_a_batch_or_a_lane_holds() {
    check_seeds(8, &GQA, [1, 1], 12_000);
}

#[test]
fn each_head_has_one_source() {
    let spec = |tensor| CacheSpec::paged(1, [tensor], 1, 1);
    assert_eq!(spec(GQA[0]).shard(1, 2).sources(8), Ok(vec![4, 5, 6, 7]));
    assert_eq!(spec(GQA[0]).shard(1, 2).destinations(8), Ok(vec![4, 5, 6, 7]));
    let latent = spec(Tensor::latent(DType::BF16, 576));
    assert_eq!(latent.clone().shard(1, 2).sources(4), Ok(vec![2]));
    assert_eq!(latent.shard(3, 4).destinations(2), Ok(vec![]));
}

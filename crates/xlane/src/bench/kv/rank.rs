//! One rank of the KV benchmark: a process with a cache of its own and a pool for everyone.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use hixl_exec::{Access, Engine, Executor, Rank, RankInfo, Region, Secret, Task};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::placement::{Key, Placement};
use crate::child::Role;
use crate::content::Content;
use crate::flags::Link;
use crate::model::Model;
use crate::pair::PATIENCE;
use crate::stats::timed;
use crate::storage::Storage;

const POOL: &str = "pool";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub(super) rank: u32,
    pub(super) ranks: u32,
    /// Where the other ranks reach this one.
    pub(super) ip: IpAddr,
    pub(super) model: Model,
    pub(super) max_keys: u32,
    pub(super) link: Link,
    pub(super) storage: Storage,
    pub(super) workers: Option<u16>,
    pub(super) local_copies: bool,
}

/// The first `keys` keys, with content that no other round has.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Round {
    pub(super) number: u32,
    pub(super) keys: u32,
}

impl Round {
    fn content(self, key: u64) -> Content {
        Content::Pattern { seed: u64::from(self.number) << 32 | key }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Address,
    Join { addresses: Vec<String> },
    TransportsTo { addresses: Vec<String> },
    Put(Round),
    Get(Round),
    Verify(Round),
}

pub(crate) struct RankProcess {
    executor: Option<Executor>,
    cache: Region,
    pool: Region,
    engine: Engine,
    placement: Placement,
    setup: Setup,
}

impl Role for RankProcess {
    const NAME: &str = "rank";
    type Setup = Setup;
    type Request = Request;

    fn start(setup: Setup, secret: Secret) -> Result<Self> {
        let engine = setup
            .link
            .engine()
            .listen(SocketAddr::new(setup.ip, 0).to_string())
            .secret(secret)
            .build()?;
        let placement = Placement::new(&setup.model, setup.max_keys, setup.ranks);
        let cache = setup.storage.region(&engine, "cache", placement.cache_len, Access::empty())?;
        let pool = setup.storage.region(&engine, POOL, placement.pool_len, Access::READ_WRITE)?;
        Ok(Self { executor: None, cache, pool, engine, placement, setup })
    }

    fn answer(&mut self, request: Request) -> Result<Value> {
        Ok(match request {
            Request::Address => json!(self.engine.address().to_string()),
            Request::Join { addresses } => json!(self.join(&addresses)?),
            Request::TransportsTo { addresses } => json!(self.transports_to(&addresses)?),
            Request::Put(round) => json!(self.put(round)?),
            Request::Get(round) => json!(self.get(round)?),
            Request::Verify(round) => json!(self.holds(round)?),
        })
    }
}

impl RankProcess {
    fn join(&mut self, addresses: &[String]) -> Result<()> {
        let ranks = addresses.iter().map(|address| RankInfo::new(address, POOL, self.pool.len()));
        let mut builder = Executor::builder(&self.engine, Rank(self.setup.rank), ranks.collect())
            .task_timeout(PATIENCE)
            .local_copies(self.setup.local_copies);
        if let Some(workers) = self.setup.workers {
            builder = builder.workers(workers.into());
        }
        self.executor = Some(builder.build()?);
        Ok(())
    }

    /// Such as `shm+tcp`, or `local` if there is no address, and whether TLS is among them.
    fn transports_to(&self, addresses: &[String]) -> Result<(String, bool)> {
        let (mut used, mut tls) = (BTreeSet::new(), false);
        for address in addresses {
            let peer = self.engine.connect(address, PATIENCE)?;
            used.insert(peer.transport().to_string());
            tls |= peer.is_encrypted();
        }
        Ok((if used.is_empty() { "local".into() } else { Vec::from_iter(used).join("+") }, tls))
    }

    fn put(&self, round: Round) -> Result<Duration> {
        for (index, key) in self.keys(round) {
            round.content(index).copy_to(&self.cache, &key.pieces)?;
        }
        let (executor, tasks) = (self.executor()?, self.tasks(round));
        let (_, time) = timed(|| Ok(executor.write(&self.cache, tasks)?))?;
        // This rank gets the keys too, and must not find them there already.
        for (_, key) in self.keys(round) {
            Content::Zeros.copy_to(&self.cache, &key.pieces)?;
        }
        Ok(time)
    }

    fn get(&self, round: Round) -> Result<Duration> {
        let (executor, tasks) = (self.executor()?, self.tasks(round));
        Ok(timed(|| Ok(executor.read(&self.cache, tasks)?))?.1)
    }

    fn holds(&self, round: Round) -> Result<bool> {
        self.keys(round).try_fold(true, |so_far, (index, key)| {
            Ok(so_far && round.content(index).is_in(&self.cache, &key.pieces)?)
        })
    }

    fn executor(&self) -> Result<&Executor> {
        self.executor.as_ref().context("the ranks have not met yet")
    }

    fn tasks(&self, round: Round) -> Vec<Task> {
        let task = |(index, key): (u64, &Key)| {
            Task::new(format!("key-{index}"), key.owner, key.pieces.clone())
        };
        self.keys(round).map(task).collect()
    }

    fn keys(&self, round: Round) -> impl Iterator<Item = (u64, &Key)> {
        (0..).zip(&self.placement.keys).take(round.keys as usize)
    }
}

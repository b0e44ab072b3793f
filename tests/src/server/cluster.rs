//! Commands about a cluster, whose one cache lies in [`KV`](crate::KV).

use std::collections::HashMap;
use std::time::Duration;

use fsm_comm::{
    Cache, CacheId, CacheSpec, Cluster, ClusterId, DType, Key, Lease, LeaseEnd, LinkState, Remote,
    Role, Tensor, Transfer, View,
};
use hixl_exec::{Path, Result};

use super::Server;
use crate::{CACHE_BLOCK, Ending, Op};

const LAYERS: u32 = 2;
const TENSORS: [Tensor; 2] = [Tensor::new(DType::BF16, 4, 64); 2];
const BLOCK_TOKENS: u32 = 16;

/// Leases and requests go by the numbers of their keys.
pub(super) struct Worker {
    leases: HashMap<u64, Lease>,
    requests: HashMap<u64, Transfer>,
    cache: Option<Cache>,
    cluster: Cluster,
}

impl Server {
    pub(crate) fn start_cluster(&mut self, id: u64, grace: Duration) {
        let builder = Cluster::builder(&self.engine, ClusterId(id), Role::Mix).grace(grace);
        let (leases, requests, cache) = Default::default();
        self.worker = Some(Worker { leases, requests, cache, cluster: builder.build().unwrap() });
    }

    pub(crate) fn open_cache(&mut self) {
        let kv = self.kv();
        let spec = CacheSpec::paged(LAYERS, TENSORS, (kv.len() / CACHE_BLOCK) as u32, BLOCK_TOKENS);
        let offsets = (0..CACHE_BLOCK).step_by(spec.block_bytes(0) as usize);
        let views = offsets.map(|offset| View::new(kv, offset).block_stride(CACHE_BLOCK));
        let cache = self.worker.as_ref().unwrap().cluster.register(CacheId(0), spec, views);
        self.worker().cache = Some(cache.unwrap());
    }

    pub(crate) fn close_cache(&mut self) {
        self.worker().cache.take().unwrap().close().unwrap();
    }

    pub(crate) fn link_cluster(&mut self, address: &str, timeout: Duration) -> Result<()> {
        Ok(self.worker().cluster.link(address, timeout).map(drop)?)
    }

    pub(crate) fn unlink_cluster(&mut self, peer: u64) {
        self.worker().cluster.force_unlink(ClusterId(peer)).unwrap();
    }

    pub(crate) fn is_linked(&mut self, peer: u64) -> bool {
        let link = self.worker().cluster.link_info(ClusterId(peer));
        link.is_ok_and(|link| !matches!(link.state, LinkState::Error | LinkState::Destroyed))
    }

    pub(crate) fn lease(
        &mut self,
        op: Op,
        key: u64,
        blocks: Vec<u32>,
        duration: Duration,
    ) -> Result<()> {
        let Worker { cluster, cache, leases, .. } = self.worker();
        let part = cache.as_ref().unwrap().blocks(blocks);
        let lease = match op {
            Op::Read => cluster.offer(Key::request(key), part, duration)?,
            Op::Write => cluster.reserve(Key::request(key), part, duration)?,
        };
        leases.insert(key, lease);
        Ok(())
    }

    pub(crate) fn lease_ends_within(&mut self, key: u64, timeout: Duration) -> bool {
        self.worker().leases[&key].wait(timeout).is_ok()
    }

    pub(crate) fn end_lease(&mut self, key: u64) -> Ending {
        match self.worker().leases.remove(&key).unwrap().withdraw().end {
            LeaseEnd::Released => Ending::Released,
            LeaseEnd::Filled => Ending::Filled,
            LeaseEnd::Expired => Ending::Expired,
            LeaseEnd::Withdrawn => Ending::Withdrawn,
            _ => Ending::Failed,
        }
    }

    pub(crate) fn churn_leases(&mut self, count: u64) {
        for key in (0..=u64::MAX).rev().take(count as usize) {
            self.lease(Op::Read, key, vec![0], Duration::MAX).unwrap();
            self.end_lease(key);
        }
    }

    pub(crate) fn release(&mut self, peer: u64, key: u64, timeout: Duration) -> Result<()> {
        Ok(self.worker().cluster.release(ClusterId(peer), &Key::request(key), timeout)?)
    }

    pub(crate) fn request(
        &mut self,
        op: Op,
        peer: u64,
        key: u64,
        blocks: Vec<u32>,
        timeout: Duration,
    ) -> Result<()> {
        let Worker { cluster, cache, requests, .. } = self.worker();
        let part = cache.as_ref().unwrap().blocks(blocks);
        let remote = Remote::key(ClusterId(peer), Key::request(key));
        let request = match op {
            Op::Read => cluster.pull(remote, part, timeout)?,
            Op::Write => cluster.push(part, remote, timeout)?,
        };
        requests.insert(key, request);
        Ok(())
    }

    pub(crate) fn cancel_request(&mut self, key: u64) {
        self.worker().requests[&key].cancel();
    }

    pub(crate) fn wait_for_request(&mut self, key: u64) -> Result<Path> {
        let receipt = self.worker().requests.remove(&key).unwrap().wait()?;
        Ok(receipt.path.expect("a request moves a block at least"))
    }

    fn worker(&mut self) -> &mut Worker {
        self.worker.as_mut().expect("the node has started a cluster")
    }
}

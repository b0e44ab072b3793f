//! Commands about regions, grants and their bytes.

use std::ops::{Deref, Range};
use std::sync::Arc;

use hixl_exec::{Access, HostMemory, Region, Registered, Result};

use super::Server;
use crate::pattern::{PERIOD, periods};
use crate::{Backing, KV, Pattern, Run};

pub(super) enum Provided {
    Region(Region),
    Buffer(Registered<Vec<u8>>),
}

impl Deref for Provided {
    type Target = Region;

    fn deref(&self) -> &Region {
        match self {
            Self::Region(region) => region,
            Self::Buffer(registered) => registered,
        }
    }
}

impl Server {
    pub(crate) fn provide(
        &mut self,
        name: &str,
        backing: Backing,
        size: u64,
        access: Access,
    ) -> Result<()> {
        let register = |memory| self.engine.register_memory(name, memory, access);
        let region = match backing {
            Backing::Buffer => return self.register(name, vec![0; size as usize], access),
            Backing::Pool => self.engine.alloc(name, size, access),
            Backing::HugePages => register(HostMemory::private(size)?),
            Backing::SparsePool => register(HostMemory::shared_sparse(size)?),
            Backing::SparseMapping => {
                let pool = HostMemory::shared_sparse(size)?;
                register(HostMemory::import_writable(pool.export().unwrap())?)
            }
        };
        region.map(|region| self.open(Provided::Region(region)))
    }

    pub(crate) fn view(&mut self, name: &str, range: Range<u64>, access: Access) -> Result<()> {
        self.kv().view(name, range, access).map(|view| self.open(Provided::Region(view)))
    }

    pub(crate) fn close(&mut self, name: &str) {
        self.close_for_buffer(name);
    }

    pub(crate) fn recycle(&mut self) {
        let size = self.kv().len();
        let registered = match self.close_for_buffer(KV) {
            Some(buffer) => self.register(KV, buffer, Access::READ_WRITE),
            None => self.provide(KV, Backing::Pool, size, Access::READ_WRITE),
        };
        registered.unwrap();
    }

    pub(crate) fn grant(&mut self, ranges: Vec<Range<u64>>, access: Access) -> Result<Vec<u8>> {
        let grant = self.kv().grant(ranges, access)?;
        Ok(self.grants.push_mut(grant).ticket())
    }

    pub(crate) fn revoke(&mut self) {
        self.grants.drain(..).for_each(|grant| grant.revoke().unwrap());
    }

    pub(crate) fn fill(&self, pattern: Pattern) {
        self.fill_range(pattern, 0..self.kv().len());
    }

    pub(crate) fn fill_range(&self, pattern: Pattern, range: Range<u64>) {
        let kv = self.kv();
        periods(range).for_each(|(at, len)| kv.write_at(at, pattern.bytes(at, len)).unwrap());
    }

    pub(crate) fn contains(&self, pattern: Pattern) -> bool {
        let (kv, mut found) = (self.kv(), [0; PERIOD]);
        periods(0..kv.len()).any(|(at, len)| {
            kv.read_at(at, &mut found[..len]).unwrap();
            pattern.occurs_in(&found[..len])
        })
    }

    pub(crate) fn mismatch(&self, pattern: Pattern, runs: Vec<Run>) -> Option<(u64, u8)> {
        let (kv, mut found) = (self.kv(), [0; PERIOD]);
        runs.into_iter().find_map(|Run { from, to, len }| {
            periods(0..len).find_map(|(at, len)| {
                let (found, expected) = (&mut found[..len], pattern.bytes(from + at, len));
                kv.read_at(to + at, found).unwrap();
                if found == expected {
                    return None;
                }
                let index = (0..len).find(|&index| found[index] != expected[index])?;
                Some((to + at + index as u64, found[index]))
            })
        })
    }

    fn kv(&self) -> &Region {
        &self.regions[KV]
    }

    fn register(&mut self, name: &str, buffer: Vec<u8>, access: Access) -> Result<()> {
        let registered = self.engine.register(name, buffer, access)?;
        self.open(Provided::Buffer(registered));
        Ok(())
    }

    fn open(&mut self, region: Provided) {
        self.regions.insert(region.name().into(), Arc::new(region));
    }

    fn close_for_buffer(&mut self, name: &str) -> Option<Vec<u8>> {
        let region = self.regions.remove(name).and_then(Arc::into_inner);
        match region.expect("the region is open, and no batch is using it") {
            Provided::Region(region) => region.close().map(|()| None).unwrap(),
            Provided::Buffer(registered) => Some(registered.close().unwrap()),
        }
    }
}

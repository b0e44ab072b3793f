//! Commands about regions and grants.

use std::ops::{Deref, Range};
use std::sync::Arc;

use hixl_exec::{Access, HostMemory, Region, Registered, Result};
use xlane_device::{DeviceId, MemoryKind};

use super::Server;
use crate::{Backing, KV, Unit};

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
        let Self { engine, devices, .. } = self;
        let register = |memory| engine.register_memory(name, memory, access);
        let region = match backing {
            Backing::Buffer => return self.register(name, vec![0; size as usize], access),
            Backing::Pool => engine.alloc(name, size, access),
            Backing::HugePages => register(HostMemory::private(size)?),
            Backing::SparsePool => register(HostMemory::shared_sparse(size)?),
            Backing::SparseMapping => {
                let pool = HostMemory::shared_sparse(size)?;
                register(HostMemory::import_writable(pool.export().unwrap())?)
            }
            Backing::Device(unit) => engine.alloc_on(&devices.open(unit)?, name, size, access),
            Backing::CallersDevice { made_by, registered_on } => {
                let memory = devices.open(made_by)?.alloc(MemoryKind::Device, size)?;
                engine.register_on(&devices.open(registered_on)?, name, memory, access)
            }
            Backing::Pinned | Backing::PinnedLater => {
                let device = devices.open(Unit::First)?;
                let memory = match backing {
                    Backing::Pinned => device.alloc(MemoryKind::Pinned, size),
                    _ => device.pin(Arc::new(HostMemory::private(size)?)),
                };
                engine.register_on(&device, name, memory?, access)
            }
        };
        region.map(|region| self.open(Provided::Region(region)))
    }

    pub(crate) fn view(&mut self, name: &str, range: Range<u64>, access: Access) -> Result<()> {
        self.kv().view(name, range, access).map(|view| self.open(Provided::Region(view)))
    }

    pub(crate) fn close(&mut self, name: &str) {
        self.try_close(name).unwrap();
    }

    pub(crate) fn try_close(&mut self, name: &str) -> Result<()> {
        self.close_for_buffer(name).map(drop)
    }

    pub(crate) fn recycle(&mut self) {
        let (size, is_on_host) = (self.kv().len(), self.kv().device() == DeviceId::HOST);
        let backing = if is_on_host { Backing::Pool } else { Backing::Device(Unit::First) };
        let registered = match self.close_for_buffer(KV).unwrap() {
            Some(buffer) => self.register(KV, buffer, Access::READ_WRITE),
            None => self.provide(KV, backing, size, Access::READ_WRITE),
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

    pub(crate) fn revoke_ticket(&mut self, ticket: &[u8]) {
        let index = self.grants.iter().position(|grant| grant.ticket() == ticket);
        self.grants.swap_remove(index.expect("the grant is this node's")).revoke().unwrap();
    }

    pub(super) fn kv(&self) -> &Region {
        &self.regions[&self.subject]
    }

    fn register(&mut self, name: &str, buffer: Vec<u8>, access: Access) -> Result<()> {
        let registered = self.engine.register(name, buffer, access)?;
        self.open(Provided::Buffer(registered));
        Ok(())
    }

    fn open(&mut self, region: Provided) {
        self.regions.insert(region.name().into(), Arc::new(region));
    }

    fn close_for_buffer(&mut self, name: &str) -> Result<Option<Vec<u8>>> {
        let region = self.regions.remove(name).and_then(Arc::into_inner);
        match region.expect("the region is open, and no batch is using it") {
            Provided::Region(region) => region.close().map(|()| None),
            Provided::Buffer(registered) => registered.close().map(Some),
        }
    }
}

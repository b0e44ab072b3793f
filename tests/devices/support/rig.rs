//! A device, with shorthand for what must succeed.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

#[derive(Clone)]
pub(crate) struct Rig(pub(crate) Arc<dyn Device>);

impl Rig {
    #[track_caller]
    pub(crate) fn open(id: DeviceId) -> Self {
        Self(open(id).unwrap())
    }

    pub(crate) fn has(&self, capability: Capabilities) -> bool {
        self.capabilities().contains(capability)
    }

    pub(crate) fn accelerator(&self) -> &Accelerator {
        Accelerator::of(&*self.0).unwrap()
    }

    #[track_caller]
    pub(crate) fn stream(&self) -> Arc<dyn Stream> {
        self.create_stream(Priority::Bulk).unwrap()
    }

    /// Memory of `kind` that holds `bytes`.
    #[track_caller]
    pub(crate) fn holding(&self, kind: MemoryKind, bytes: &[u8]) -> Arc<dyn Memory> {
        let memory = self.alloc(kind, bytes.len() as u64).unwrap();
        self.write(&memory, bytes).unwrap();
        memory
    }

    #[track_caller]
    pub(crate) fn upload(&self, bytes: &[u8]) -> Arc<dyn Memory> {
        self.holding(MemoryKind::Device, bytes)
    }

    /// Pins `memory`, unless this host is one on which the device cannot.
    pub(crate) fn try_pin(&self, memory: &Arc<dyn Memory>) -> Result<Option<Arc<dyn Memory>>> {
        match self.pin(memory.clone()) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                skip(error);
                Ok(None)
            }
            pinned => pinned.map(Some),
        }
    }

    pub(crate) fn write(&self, memory: &Arc<dyn Memory>, bytes: &[u8]) -> Result<()> {
        let src = pageable(bytes);
        self.copy(&src, memory, &whole(&src))
    }

    pub(crate) fn try_read(&self, memory: &Arc<dyn Memory>) -> Result<Vec<u8>> {
        let dst = pageable(&vec![0; memory.size() as usize]);
        self.copy(memory, &dst, &whole(memory)).map(|()| host_bytes(&dst))
    }

    #[track_caller]
    pub(crate) fn read(&self, memory: &Arc<dyn Memory>) -> Vec<u8> {
        self.try_read(memory).unwrap()
    }
}

impl Deref for Rig {
    type Target = dyn Device;

    fn deref(&self) -> &dyn Device {
        &*self.0
    }
}

/// Shows whether a stream got as far as a command.
#[derive(Default)]
pub(crate) struct Flag(Arc<AtomicBool>);

impl Flag {
    pub(crate) fn raise(&self) -> Command {
        let flag = self.0.clone();
        Command::host_function(move || flag.store(true, Ordering::SeqCst))
    }

    pub(crate) fn is_raised(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }
}

//! The objects that are loaded, by device and digest.

use std::sync::Arc;

use dashmap::DashMap;
use parking_lot::Mutex;
use xlane_core::{Device, DeviceId, Result};
use xlane_device::Accelerator;
use xlane_device::accelerator::Module;

use super::shared_object::SharedObject;
use super::{Code, Kernel, built_in};
use crate::{Bundle, Digest, Object, Target};

/// Loads each object once for each device, however many threads ask for it at once.
///
/// A load that fails leaves nothing behind, and the next call tries again. Dropping the registry
/// unloads each object, once the last of its kernels and launches has gone.
#[derive(Debug, Default)]
pub struct Registry {
    /// A slot is locked while its object loads, so no load holds up that of another.
    slots: DashMap<(DeviceId, Digest), Arc<Mutex<Option<Loaded>>>>,
}

#[derive(Clone, Debug)]
enum Loaded {
    Host(Arc<SharedObject>),
    Device(Module),
}

impl Registry {
    /// A registry with nothing loaded.
    pub fn new() -> Self {
        Self::default()
    }

    /// The kernel called `name`, from the object in `bundle` that suits `device`.
    ///
    /// # Safety
    /// On the host, loading an object runs its initialisers, and unloading it its finalisers. They
    /// must be sound, as those that rustc makes are.
    pub unsafe fn kernel(
        &self,
        device: &dyn Device,
        bundle: &Bundle,
        name: &str,
    ) -> Result<Kernel> {
        let object = bundle.object(Target::of(device.id())?)?;
        let info = object.kernel(name)?.clone();
        // SAFETY: the contract is the same.
        let code = match self.once(device, object, || unsafe { Loaded::new(device, object) })? {
            Loaded::Host(object) => Code::Host(Arc::new(object.function(&info)?)),
            Loaded::Device(module) => Code::Device(module.function(name)?),
        };
        Ok(Kernel { info, code })
    }

    /// One of the kernels that come with this crate, which need no file. On the host and on CUDA,
    /// `noop` does nothing, and `busy` takes a `u64` and runs for that many microseconds. `add_u32`
    /// takes three: the address of aligned `u32`s, their count, and what to add to each, wrapping.
    pub fn built_in(&self, device: &dyn Device, name: &str) -> Result<Kernel> {
        if device.id() == DeviceId::HOST {
            return built_in::host_kernel(name);
        }
        // SAFETY: nothing is loaded on the host.
        unsafe { self.kernel(device, built_in::bundle(), name) }
    }

    /// How many objects are loaded or loading, over all devices.
    pub fn loaded(&self) -> usize {
        self.slots.len()
    }

    fn once(
        &self,
        device: &dyn Device,
        object: &Object,
        load: impl FnOnce() -> Result<Loaded>,
    ) -> Result<Loaded> {
        let key = (device.id(), object.digest());
        let slot = self.slots.entry(key).or_default().clone();
        let loaded = match &mut *slot.lock() {
            Some(loaded) => Ok(loaded.clone()),
            empty => load().map(|loaded| empty.insert(loaded).clone()),
        };
        drop(slot);
        if loaded.is_err() {
            // A thread that still has the slot will try for itself, and then come here.
            let is_unwanted = |slot: &Arc<Mutex<Option<_>>>| {
                Arc::strong_count(slot) == 1 && slot.lock().is_none()
            };
            self.slots.remove_if(&key, |_, slot| is_unwanted(slot));
        }
        loaded
    }
}

impl Loaded {
    /// # Safety
    /// As for [`Registry::kernel`].
    unsafe fn new(device: &dyn Device, object: &Object) -> Result<Self> {
        if object.target() == Target::HOST {
            // SAFETY: the contract is the same.
            return unsafe { SharedObject::load(object.bytes()) }.map(Arc::new).map(Self::Host);
        }
        Accelerator::of(device)?.load_module(object.bytes()).map(Self::Device)
    }
}

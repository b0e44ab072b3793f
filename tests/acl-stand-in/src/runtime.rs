//! Everything that has a handle.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use device_sim::share::Key;
use parking_lot::{Mutex, MutexGuard};

use crate::prelude::*;
use crate::{context, event, ipc, kernel, notify, stream, virtual_memory};

#[derive(Default)]
pub(crate) struct Runtime {
    pub(crate) initialisations: Vec<Live>,
    pub(crate) open_devices: BTreeMap<Device, context::OpenDevice>,
    pub(crate) contexts: Table<context::Context>,
    pub(crate) streams: Table<stream::Stream>,
    pub(crate) events: Table<event::Event>,
    pub(crate) notifies: Table<notify::Notify>,
    pub(crate) keys: BTreeMap<Key, ipc::Shared>,
    pub(crate) physicals: Table<virtual_memory::Handle>,
    pub(crate) binaries: Table<kernel::Binary>,
    pub(crate) modules: Table<kernel::Module>,
    pub(crate) functions: Table<kernel::Function>,
}

/// Locks the runtime, which comes before the address space. Let go of it before any wait.
pub(crate) fn runtime() -> MutexGuard<'static, Runtime> {
    static RUNTIME: LazyLock<Mutex<Runtime>> = LazyLock::new(Mutex::default);
    RUNTIME.lock()
}

/// Objects of one kind. No handle is used twice, so a stale one is always caught.
pub(crate) struct Table<T>(pub(crate) BTreeMap<usize, T>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Table<T> {
    pub(crate) fn insert(&mut self, object: T) -> usize {
        // No process can map these addresses.
        static NEXT: AtomicUsize = AtomicUsize::new(0xAC1 << 52);
        let handle = NEXT.fetch_add(16, Ordering::Relaxed);
        self.0.insert(handle, object);
        handle
    }

    pub(crate) fn get(&self, handle: usize) -> Result<&T> {
        self.0.get(&handle).ok_or_else(|| Self::stale(handle))
    }

    pub(crate) fn get_mut(&mut self, handle: usize) -> Result<&mut T> {
        self.0.get_mut(&handle).ok_or_else(|| Self::stale(handle))
    }

    pub(crate) fn remove(&mut self, handle: usize) -> Result<T> {
        self.0.remove(&handle).ok_or_else(|| Self::stale(handle))
    }

    pub(crate) fn any(&self, test: impl Fn(&T) -> bool) -> bool {
        self.0.values().any(test)
    }

    fn stale(handle: usize) -> Failure {
        let kind = std::any::type_name::<T>().rsplit("::").next().unwrap_or_default();
        let message = format_args!("{handle:#x} is no live {}", kind.to_lowercase());
        Failure::mistake(ACL_ERROR_RT_INVALID_HANDLE, message)
    }
}

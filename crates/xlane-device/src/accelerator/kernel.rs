//! Kernels: loading them onto a device, and making commands of them.

use std::any::Any;
use std::ffi::CString;
use std::fmt;
use std::sync::Arc;

use xlane_core::{Command, Device, DeviceId, Launch, Memory, Result};

use super::copy::Place;
use super::driver::{Raw, Resource};
use super::handle::Handle;
use super::{Accelerator, LaunchConfig, invalid};

/// Kernels that are loaded on one device, until this and all its functions and launches are gone.
#[derive(Clone)]
pub struct Module {
    raw: Raw,
    device: Arc<Accelerator>,
    _handle: Arc<Handle>,
}

/// One kernel of a [`Module`].
#[derive(Clone, Debug)]
pub struct Function {
    pub(super) raw: Raw,
    name: Arc<str>,
    module: Module,
}

/// A kernel with its arguments.
pub(super) struct KernelLaunch {
    pub(super) function: Function,
    pub(super) config: LaunchConfig,
    pub(super) arguments: Box<[u8]>,
    _memory: Vec<Arc<dyn Memory>>,
}

impl Accelerator {
    /// Loads the kernels in `image`: an ELF object for Ascend, or PTX for CUDA.
    pub fn load_module(&self, image: impl Into<Vec<u8>>) -> Result<Module> {
        let image: Vec<u8> = image.into();
        if image.is_empty() {
            return Err(invalid("a kernel image cannot be empty"));
        }
        // SAFETY: the handle keeps the image, whose bytes do not move with it, until the unload.
        let (raw, handle) = unsafe {
            let loaded = self.driver()?.load_module(&image);
            let raw = loaded.map_err(|error| error.context("cannot load kernels"))?;
            (raw, Handle::new(self, Resource::Module(raw), image))
        };
        Ok(Module { raw, device: self.shared(), _handle: Arc::new(handle) })
    }
}

impl Module {
    /// The kernel whose symbol is `name`.
    pub fn function(&self, name: &str) -> Result<Function> {
        let symbol = CString::new(name)
            .map_err(|_| invalid(format_args!("{name:?} is not the name of a kernel")))?;
        // SAFETY: the module is loaded, and the function keeps it so.
        let found = unsafe { self.device.driver()?.find_function(self.raw, &symbol) };
        let raw =
            found.map_err(|error| error.context(format_args!("cannot find kernel {name:?}")))?;
        Ok(Function { raw, name: name.into(), module: self.clone() })
    }
}

impl Function {
    /// A command, for a stream of the module's device, that runs the kernel with a copy of
    /// `arguments`. It holds `memory` until it has ended.
    ///
    /// # Safety
    /// Nothing checks what a kernel does. `arguments` must be laid out as it expects, and it must
    /// touch only what is in `memory` or otherwise outlives the command, within bounds.
    pub unsafe fn launch(
        &self,
        config: &LaunchConfig,
        arguments: &[u8],
        memory: Vec<Arc<dyn Memory>>,
    ) -> Result<Command> {
        let device = &self.module.device;
        config.check()?;
        device.driver()?.check_launch(config)?;
        for memory in &memory {
            if let Place::Device(memory) = Place::of(&**memory)? {
                device.reach_memory(memory)?;
            }
        }
        let (function, config, arguments) = (self.clone(), config.clone(), arguments.into());
        Ok(Command::launch(KernelLaunch { function, config, arguments, _memory: memory }))
    }
}

impl KernelLaunch {
    /// `launch` as what it is, if `device` can run it. A driver would not notice that it cannot.
    pub(super) fn on<'a>(device: &Accelerator, launch: &'a dyn Launch) -> Result<&'a Self> {
        let ours = (launch as &dyn Any).downcast_ref::<Self>();
        ours.filter(|launch| launch.function.module.device.is(device)).ok_or_else(|| {
            let (id, theirs) = (device.id(), launch.device());
            invalid(format_args!("{id} cannot run {launch:?}, which was loaded on {theirs}"))
        })
    }
}

impl Launch for KernelLaunch {
    fn device(&self) -> DeviceId {
        self.function.module.device.id()
    }
}

impl fmt::Debug for KernelLaunch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Launch({} in {} blocks)", self.function.name, self.config.blocks)
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Module(on {})", self.device.id())
    }
}

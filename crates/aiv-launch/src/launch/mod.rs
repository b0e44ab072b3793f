//! Loading objects onto devices, and making commands of their kernels.

mod built_in;
mod registry;
mod shared_object;

use std::sync::Arc;

pub use registry::Registry;
use shared_object::HostFunction;
use xlane_core::{Command, Memory, Result};
use xlane_device::accelerator::Function;
use xlane_device::host::HostMemory;

use crate::{Cores, EngineKind, KernelInfo, LaunchConfig, invalid};

/// A kernel that is loaded on one device. It and its launches keep its object loaded.
#[derive(Clone, Debug)]
pub struct Kernel {
    info: KernelInfo,
    code: Code,
}

#[derive(Clone, Debug)]
enum Code {
    Host(Arc<HostFunction>),
    Device(Function),
}

impl Kernel {
    /// What its object says of it.
    pub fn info(&self) -> &KernelInfo {
        &self.info
    }

    /// A command, for a stream of the kernel's device, that runs it with a copy of `arguments`. It
    /// holds `memory` until it has ended.
    ///
    /// # Safety
    /// Only the size of `arguments` is checked. They must be laid out as the kernel expects, and it
    /// must touch only what is in `memory` or otherwise outlives the command, within bounds.
    pub unsafe fn launch(
        &self,
        config: &LaunchConfig,
        arguments: &[u8],
        memory: Vec<Arc<dyn Memory>>,
    ) -> Result<Command> {
        let KernelInfo { name, cores, .. } = &self.info;
        self.info.check_arguments(arguments.len())?;
        if let (Cores::Cube, Some(engine @ EngineKind::Vector))
        | (Cores::Vector, Some(engine @ EngineKind::Cube)) = (cores, config.engine)
        {
            return Err(invalid(format_args!(
                "kernel {name:?} was compiled for the {cores} cores, and cannot run on {engine:?}"
            )));
        }
        match &self.code {
            Code::Host(function) => {
                memory.iter().try_for_each(|memory| HostMemory::of(&**memory).map(drop))?;
                // SAFETY: the size of the arguments is the kernel's, and the caller vouches for more.
                unsafe { function.clone().launch(config, arguments, memory) }
            }
            // SAFETY: the contract is the same.
            Code::Device(function) => unsafe { function.launch(config, arguments, memory) },
        }
    }
}

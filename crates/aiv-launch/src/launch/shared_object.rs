//! Loading host kernels from memory, and calling them.

use std::error::Error as _;
use std::ffi::c_void;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use rustix::fs::{MemfdFlags, memfd_create};
use xlane_core::{Command, Error, ErrorKind, Memory, Result, YieldPoint};
use xlane_device::host::{self, Host};

use crate::host::{Block, Export, INTERFACE, INTERRUPTED, PANICKED};
use crate::object::HOST_SYMBOL_PREFIX;
use crate::{KernelInfo, LaunchConfig, invalid};

#[derive(Debug)]
pub(super) struct SharedObject(Library);

/// A kernel on the host.
#[derive(Debug)]
pub(super) struct HostFunction {
    pub(super) name: String,
    pub(super) export: Export,
    /// Keeps the code mapped, unless it is linked in.
    pub(super) _object: Option<Arc<SharedObject>>,
}

impl SharedObject {
    /// # Safety
    /// The object's initialisers and finalisers are sound.
    pub(super) unsafe fn load(bytes: &[u8]) -> Result<Self> {
        let failed = |cause: std::io::Error| Error::io("cannot load host kernels", cause);
        let file = memfd_create("xlane-kernels", MemfdFlags::CLOEXEC);
        let mut file = File::from(file.map_err(|cause| failed(cause.into()))?);
        file.write_all(bytes).map_err(failed)?;
        // SAFETY: the contract is the same.
        let library = unsafe { Library::open(Some(unique_path(&file)), RTLD_NOW | RTLD_LOCAL) };
        library.map(Self).map_err(|error| linker_error("cannot load host kernels", &error))
    }

    pub(super) fn function(self: Arc<Self>, info: &KernelInfo) -> Result<HostFunction> {
        let name = info.name.clone();
        // SAFETY: the object was seen to have this symbol, as an export of our version.
        let export = unsafe {
            let symbol = self.0.get::<*const Export>(format!("{HOST_SYMBOL_PREFIX}{name}"));
            symbol.map_err(|error| linker_error("cannot find a kernel", &error))?.read()
        };
        if (export.interface, Some(export.argument_size)) != (INTERFACE, info.argument_size) {
            return Err(invalid(format_args!("kernel {name:?} is not what its object describes")));
        }
        Ok(HostFunction { name, export, _object: Some(self) })
    }
}

/// A path to `file` that no earlier call gave. The dynamic linker answers a path that it knows with
/// the object that it has, although the descriptor is by now another file's.
fn unique_path(file: &File) -> String {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    let number = format!("{:b}", CALLS.fetch_add(1, Ordering::Relaxed));
    let detour = number.replace('0', "/").replace('1', "./");
    format!("/proc/self/fd/{detour}{}", file.as_raw_fd())
}

fn linker_error(doing: &str, error: &libloading::Error) -> Error {
    let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
    Error::new(ErrorKind::Device, format_args!("{doing}: {cause}"))
}

impl HostFunction {
    /// # Safety
    /// As for [`Kernel::launch`](super::Kernel::launch), and `arguments` have the kernel's size.
    pub(super) unsafe fn launch(
        self: Arc<Self>,
        config: &LaunchConfig,
        arguments: &[u8],
        memory: Vec<Arc<dyn Memory>>,
    ) -> Result<Command> {
        let arguments = Box::<[u8]>::from(arguments);
        Host::new().launch(config, move |block| {
            let _held = &memory;
            // SAFETY: the caller vouched for the arguments, and the memory is held.
            unsafe { self.call(block, &arguments) }
        })
    }

    /// # Safety
    /// The kernel may be called with `arguments`.
    unsafe fn call(&self, block: &host::Block<'_>, arguments: &[u8]) -> Result<()> {
        let (index, count, context) = (block.index(), block.count(), ptr::from_ref(block).cast());
        // SAFETY: the context outlives the call, and the caller vouches for the rest.
        let status = unsafe {
            (self.export.entry)(&Block { index, count, pass, context }, arguments.as_ptr())
        };
        let what = match status {
            0 => return Ok(()),
            // What stopped the block is still so, and the yield point will name it.
            INTERRUPTED => block.pass().map(|()| "stopped for no cause".into())?,
            PANICKED => "panicked".into(),
            code => format!("failed with code {code}"),
        };
        let message = format_args!("block {index} of kernel {:?} {what}", self.name);
        Err(Error::new(ErrorKind::Device, message))
    }
}

/// # Safety
/// `context` points to a [`host::Block`].
unsafe extern "C" fn pass(context: *const c_void) -> bool {
    // SAFETY: the contract is the same.
    unsafe { &*context.cast::<host::Block<'_>>() }.pass().is_ok()
}

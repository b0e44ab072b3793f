//! Loading kernels.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::ptr;
use std::sync::Arc;

use crate::argument::{In, Optional};
use crate::call::call;
use crate::elf;
use crate::prelude::*;

const INVALID: aclError = ACL_ERROR_RT_PARAM_INVALID;

/// The caller's bytes, and what they were when it lent them.
#[derive(Clone)]
struct Image {
    address: usize,
    bytes: Vec<u8>,
}

pub(crate) struct Binary {
    image: Image,
    _live: Live,
}

pub(crate) struct Module {
    pub(crate) context: usize,
    pub(crate) device: Device,
    /// Shared with each pending launch.
    pub(crate) launches: Arc<()>,
    image: Image,
    functions: BTreeMap<String, usize>,
    _live: Live,
}

pub(crate) struct Function {
    pub(crate) module: usize,
    pub(crate) name: String,
}

impl Image {
    /// # Safety
    /// `len` bytes can be read at `data`.
    unsafe fn borrow(data: ConstPointer, len: usize) -> Result<Self> {
        require!(len > 0, ACL_ERROR_INVALID_PARAM, "the image is empty");
        // SAFETY: the contract is the same.
        let bytes = unsafe { Array(data.cast_mut().cast()).read(len) }?;
        Ok(Self { address: data.addr(), bytes })
    }

    /// The bytes may have been freed, so the kernel reads them, if it lets this process ask.
    fn check_intact(&self) -> Result {
        let Ok(memory) = File::open("/proc/self/mem") else { return Ok(()) };
        let mut now = vec![0; self.bytes.len()];
        let is_intact = memory.read_exact_at(&mut now, self.address as u64).is_ok();
        require!(is_intact && now == self.bytes, INVALID, "the image was freed or changed");
        Ok(())
    }
}

impl Runtime {
    /// An image comes from the caller's user, so a bad one is not the caller's mistake.
    fn load(&mut self, image: Image) -> Result<usize> {
        let (context, device) = (self.context()?, self.device()?);
        let names =
            elf::kernel_names(&image.bytes).map_err(|cause| Failure::new(INVALID, cause))?;
        let (launches, functions, _live) = (Arc::default(), BTreeMap::new(), Live::new("module"));
        let module =
            self.modules.insert(Module { context, device, launches, image, functions, _live });
        for name in names {
            let function = Function { module, name: name.clone() };
            let functions = &mut self.modules.get_mut(module)?.functions;
            functions.entry(name).or_insert_with(|| self.functions.insert(function));
        }
        Ok(module)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn aclrtCreateBinary(data: ConstPointer, len: usize) -> aclrtBinary {
    let mut handle = 0;
    call("aclrtCreateBinary", || {
        // SAFETY: the caller gave the length.
        let image = unsafe { Image::borrow(data, len) }?;
        handle = runtime().binaries.insert(Binary { image, _live: Live::new("binary") });
        Ok(())
    });
    ptr::without_provenance_mut(handle)
}

const _: signature::aclrtCreateBinary = aclrtCreateBinary;

#[apply(export)]
fn aclrtDestroyBinary(binary: Pointer) -> Result {
    runtime().binaries.remove(binary.addr()).map(drop)
}

#[apply(export)]
fn aclrtBinaryLoad(binary: Pointer, module: Out<Pointer>) -> Result {
    let mut runtime = runtime();
    let image = runtime.binaries.get(binary.addr())?.image.clone();
    image.check_intact()?;
    module.set_address(runtime.load(image)?)
}

#[apply(export)]
fn aclrtBinaryLoadFromData(
    data: ConstPointer,
    len: usize,
    options: Optional<In<aclrtBinaryLoadOptions>>,
    module: Out<Pointer>,
) -> Result {
    let list = options.0.map(|list| list.0).unwrap_or_default();
    // SAFETY: the caller gave the count and the length.
    let (options, image) =
        unsafe { (Array(list.options).read(list.numOpt)?, Image::borrow(data, len)?) };
    let are_known = options.iter().all(|option| (1..=3).contains(&option.r#type.0));
    require!(are_known, INVALID, "an option is unknown");
    module.set_address(runtime().load(image)?)
}

#[apply(export)]
fn aclrtBinaryUnLoad(module: Pointer) -> Result {
    let (mut runtime, handle) = (runtime(), module.addr());
    let (context, module) = (runtime.context()?, runtime.modules.get(handle)?);
    require!(module.context == context, INVALID, "the binary was loaded in another context");
    let is_idle = Arc::strong_count(&module.launches) == 1;
    require!(is_idle, ACL_ERROR_RELATIVE_RESOURCE_NOT_CLEARED, "a launch is pending");
    runtime.functions.0.retain(|_, function| function.module != handle);
    runtime.modules.remove(handle)?.image.check_intact()
}

#[apply(export)]
fn aclrtBinaryGetFunction(module: Pointer, name: &CStr, function: Out<Pointer>) -> Result {
    let runtime = runtime();
    runtime.context()?;
    let found = runtime.modules.get(module.addr())?.functions.get(&*name.to_string_lossy());
    let unknown = || Failure::new(INVALID, format_args!("there is no kernel {name:?}"));
    function.set_address(*found.ok_or_else(unknown)?)
}

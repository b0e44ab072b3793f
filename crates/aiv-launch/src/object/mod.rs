//! A compiled object, and what can be learned from it without a driver.

mod elf;
mod ptx;
mod rustc;

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xlane_core::{DeviceId, Error, ErrorKind, Result};

pub(crate) use self::elf::HOST_SYMBOL_PREFIX;
use crate::{invalid, limits};

/// What an object runs on.
// Targets and cores are in a bundle by position: append, never reorder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Target {
    /// A shared object for an x86-64 host.
    HostX86_64,
    /// A shared object for an aarch64 host.
    HostAarch64,
    /// An ELF object for an Ascend NPU.
    Ascend,
    /// PTX, for an NVIDIA GPU.
    Cuda,
}

/// Which engine of an Ascend device a kernel was compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Cores {
    /// The object does not say, or the target has one kind of core.
    Any,
    /// The matrix cores (AIC).
    Cube,
    /// The vector cores (AIV).
    Vector,
    /// Both at once.
    Mixed,
}

/// A BLAKE3 hash. It displays in hexadecimal, cut to the precision if one is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Digest(pub [u8; 32]);

/// One kernel of an [`Object`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KernelInfo {
    /// What it is found by.
    pub name: String,
    /// Where it runs.
    pub cores: Cores,
    /// The bytes of its arguments. An Ascend kernel has this only once it is
    /// [declared](Object::declare_arguments).
    pub argument_size: Option<u32>,
}

/// The code of some kernels, for one target. It is whole, and has at least one kernel.
#[derive(Clone, PartialEq, Eq)]
pub struct Object {
    target: Target,
    /// In the order of their names.
    kernels: Vec<KernelInfo>,
    digest: Digest,
    bytes: Arc<[u8]>,
}

impl Object {
    /// Examines a shared object for the host, an ELF object for Ascend, or PTX. Nothing is run.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        limits::FILE_BYTES.check(bytes.len() as u64)?;
        let (target, mut kernels) = match bytes {
            [] => return Err(invalid("the file is empty")),
            [0x7f, ..] => elf::inspect(bytes)?,
            _ => (Target::Cuda, ptx::inspect(bytes)?),
        };
        if kernels.is_empty() {
            return Err(invalid(format_args!("the object for {target} has no kernel")));
        }
        kernels.sort_by(|a, b| a.name.cmp(&b.name));
        if let Some([twin, _]) = kernels.windows(2).find(|pair| pair[0].name == pair[1].name) {
            return Err(invalid(format_args!("two kernels are named {:?}", twin.name)));
        }
        Ok(Self { target, kernels, digest: Digest::of(bytes), bytes: bytes.into() })
    }

    /// What it runs on.
    pub fn target(&self) -> Target {
        self.target
    }

    /// Its kernels, in the order of their names.
    pub fn kernels(&self) -> &[KernelInfo] {
        &self.kernels
    }

    /// The kernel called `name`.
    pub fn kernel(&self, name: &str) -> Result<&KernelInfo> {
        self.position(name).map(|index| &self.kernels[index])
    }

    /// The hash of its bytes.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// What a driver is given.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// States that the kernel called `name` takes `size` bytes of arguments, so that its launches
    /// are checked. It is an error if the object says otherwise.
    pub fn declare_arguments(&mut self, name: &str, size: u32) -> Result<()> {
        let index = self.position(name)?;
        self.kernels[index].check_arguments(size as usize)?;
        self.kernels[index].argument_size = Some(size);
        Ok(())
    }

    fn position(&self, name: &str) -> Result<usize> {
        let found = self.kernels.binary_search_by(|kernel| kernel.name.as_str().cmp(name));
        let names = self.kernels.iter().map(|kernel| kernel.name.as_str());
        found.map_err(|_| unknown_kernel(self.target, name, names))
    }
}

pub(crate) fn unknown_kernel<'a>(
    target: Target,
    name: &str,
    mut known: impl Iterator<Item = &'a str>,
) -> Error {
    let some = Vec::from_iter(known.by_ref().take(8)).join(", ");
    let more = if known.next().is_some() { " and more" } else { "" };
    let message = format_args!("there is no kernel {name:?} for {target}, only {some}{more}");
    Error::new(ErrorKind::NotFound, message)
}

/// Adds a kernel to those `found` in an object, if that keeps within the limits.
fn add(found: &mut Vec<KernelInfo>, name: &str, cores: Cores, size: Option<u64>) -> Result<()> {
    limits::KERNELS.check(found.len() as u64 + 1)?;
    xlane_core::limits::NAME_BYTES.check(name.len() as u64)?;
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(invalid(format_args!("{name:?} is not the name of a kernel")));
    }
    limits::ARGUMENT_BYTES.check(size.unwrap_or(0)).map_err(|error| error.context(name))?;
    let argument_size = size.map(|size| size as u32);
    found.push(KernelInfo { name: name.into(), cores, argument_size });
    Ok(())
}

impl KernelInfo {
    pub(crate) fn check_arguments(&self, given: usize) -> Result<()> {
        match self.argument_size {
            Some(size) if size as usize != given => Err(invalid(format_args!(
                "kernel {:?} takes {size} bytes of arguments, not {given}",
                self.name
            ))),
            _ => limits::ARGUMENT_BYTES.check(given as u64),
        }
    }
}

impl Target {
    /// The host that this program was built for.
    pub const HOST: Self =
        if cfg!(target_arch = "aarch64") { Self::HostAarch64 } else { Self::HostX86_64 };

    /// The target whose objects `device` runs.
    pub fn of(device: DeviceId) -> Result<Self> {
        match device.backend {
            "host" => Ok(Self::HOST),
            "ascend" => Ok(Self::Ascend),
            "cuda" => Ok(Self::Cuda),
            _ => Err(Error::new(ErrorKind::Unsupported, format_args!("{device} runs no kernels"))),
        }
    }
}

impl Digest {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes).into())
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::HostX86_64 => "host-x86_64",
            Self::HostAarch64 => "host-aarch64",
            Self::Ascend => "ascend",
            Self::Cuda => "cuda",
        })
    }
}

impl fmt::Display for Cores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Any => "any",
            Self::Cube => "cube",
            Self::Vector => "vector",
            Self::Mixed => "mixed",
        })
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&blake3::Hash::from(self.0).to_hex())
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Object({} kernels for {}, {:.16})", self.kernels.len(), self.target, self.digest)
    }
}

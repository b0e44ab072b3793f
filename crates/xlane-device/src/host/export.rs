//! Shared memory named by bytes alone, for callers with no socket to pass its descriptor on.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::process;

use rustix::fs::{self, Mode, OFlags};
use serde::{Deserialize, Serialize};
use xlane_core::{DeviceId, Error, ErrorKind, Importer, Result};

use super::HostMemory;

#[derive(Serialize, Deserialize)]
pub(crate) struct Export {
    owner: u32,
    descriptor: RawFd,
    /// Tells the file from a later one with the same descriptor.
    identity: (u64, u64),
    importer: Importer,
}

pub(super) fn export(memory: &HostMemory, importer: Importer) -> Result<Vec<u8>> {
    let file = memory.export().ok_or_else(|| {
        Error::new(ErrorKind::InvalidArgument, "only shared host memory can be exported")
    })?;
    let (owner, descriptor) = (process::id(), file.as_raw_fd());
    let export = Export { owner, descriptor, identity: identity(file)?, importer };
    Ok(crate::export::encode(DeviceId::HOST.backend, &export))
}

pub(super) fn import(exported: &[u8]) -> Result<HostMemory> {
    let export: Export = crate::export::decode(DeviceId::HOST.backend, exported)?;
    let Export { owner, descriptor, importer: Importer(importer), .. } = export;
    if importer != u64::from(process::id()) {
        let message = format_args!("the memory was exported to process {importer}, not this one");
        return Err(Error::new(ErrorKind::PermissionDenied, message));
    }
    // The descriptor may name anything by now, so it is looked at before it is really opened.
    let open = |path: String, flags| {
        let opened = fs::open(path, flags | OFlags::CLOEXEC, Mode::empty());
        opened.map_err(|cause| Error::io(format_args!("cannot import from process {owner}"), cause))
    };
    let found = open(format!("/proc/{owner}/fd/{descriptor}"), OFlags::PATH)?;
    if identity(found.as_fd())? != export.identity {
        return Err(Error::new(ErrorKind::Stale, "the exported memory has been released"));
    }
    let file = open(format!("/proc/self/fd/{}", found.as_raw_fd()), OFlags::RDWR)?;
    HostMemory::import_writable(file.as_fd())
}

fn identity(file: BorrowedFd<'_>) -> Result<(u64, u64)> {
    let stat = fs::fstat(file).map_err(|cause| Error::io("cannot examine shared memory", cause))?;
    Ok((stat.st_dev, stat.st_ino))
}

use std::os::fd::BorrowedFd;

use xlane_core::{Error, ErrorKind, Result, limits};

use super::HostMemory;
use super::mapping::Mapping;

/// Addresses of this process, with no memory behind them yet.
#[derive(Debug)]
pub struct Reservation(pub(super) Mapping);

impl Reservation {
    /// Reserves `len` addresses, the first of which is a multiple of `align`.
    pub fn new(len: u64, align: u64) -> Result<Self> {
        if len == 0 {
            return Err(Error::new(ErrorKind::InvalidArgument, "cannot allocate 0 bytes"));
        }
        limits::REGION_BYTES.check(len.max(align))?;
        if !align.is_power_of_two() {
            let message = format_args!("an alignment of {align} is not a power of two");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let reserved = Mapping::reserve(len as usize, align as usize);
        reserved.map(Self).map_err(|e| Error::io(format_args!("cannot reserve {len} bytes"), e))
    }

    /// Like [`HostMemory::shared_sparse`], at these addresses.
    pub fn shared_sparse(self) -> Result<HostMemory> {
        HostMemory::allocate_in(self, true)
    }

    /// Like [`HostMemory::import_writable`], at these addresses, which `file` must just fill.
    pub fn import_writable(self, file: BorrowedFd<'_>) -> Result<HostMemory> {
        HostMemory::map_foreign(file, true, Some(self))
    }
}

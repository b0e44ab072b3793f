//! Moves a segment onto shared memory and back, at the same address and with the same contents.
//!
//! Every copy is a raw system call, since a sanitizer would report `memcpy` for reading the gaps
//! that it keeps between variables. Zero pages are never copied, so a large array costs nothing
//! until it is used.

use std::ffi::c_void;
use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::{ptr, slice};

use rustix::fs::{MemfdFlags, SealFlags, SeekFrom, fcntl_add_seals, ftruncate, memfd_create, seek};
use rustix::io::{Errno, Result, pread, pwrite};
use rustix::mm::{MapFlags, MremapFlags, ProtFlags, mmap, mmap_anonymous, mremap_fixed, munmap};
use rustix::param::page_size;

use super::segments::Segment;

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// A segment that lies in a memfd.
pub(crate) struct Shared {
    pages: Range<usize>,
    memfd: OwnedFd,
}

impl Shared {
    /// # Safety
    ///
    /// No other thread writes to `segment` meanwhile.
    pub(super) unsafe fn new(segment: &Segment) -> Result<Self> {
        let (pages, page) = (segment.pages.clone(), page_size());
        let memfd = memfd_create("xlane-globals", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        ftruncate(&memfd, pages.len() as u64)?;
        fcntl_add_seals(&memfd, SealFlags::SHRINK)?;

        for (address, touched) in pages.clone().step_by(page).zip(touched(&pages)) {
            if address >= segment.zeroed_from && !touched {
                continue;
            }
            // SAFETY: the page is mapped, and nobody changes it.
            let bytes = unsafe { slice::from_raw_parts(pointer(address).cast::<u8>(), page) };
            let is_zero = bytes.iter().fold(0, |any, byte| any | byte) == 0;
            if !is_zero && pwrite(&memfd, bytes, (address - pages.start) as u64)? < page {
                return Err(Errno::NOMEM);
            }
        }
        let flags = MapFlags::SHARED | MapFlags::FIXED;
        // SAFETY: this replaces the pages with ones that hold the same bytes.
        unsafe { mmap(pointer(pages.start), pages.len(), READ_WRITE, flags, &memfd, 0) }?;
        Ok(Self { pages, memfd })
    }

    pub(crate) fn addresses(&self) -> Range<usize> {
        self.pages.clone()
    }

    pub(crate) fn memfd(&self) -> BorrowedFd<'_> {
        self.memfd.as_fd()
    }

    pub(super) fn snapshot(&self) -> Result<Snapshot> {
        let (len, flags) = (self.pages.len(), MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the kernel chooses a free address.
        let copy = unsafe { mmap_anonymous(ptr::null_mut(), len, READ_WRITE, flags) }?;
        let snapshot = Snapshot { copy, of: self.addresses() };
        // SAFETY: the mapping is this long, and nothing else knows of it.
        let bytes = unsafe { slice::from_raw_parts_mut(copy.cast::<u8>(), len) };

        let mut offset = 0;
        loop {
            offset = match seek(&self.memfd, SeekFrom::Data(offset)) {
                Err(Errno::NXIO) => return Ok(snapshot),
                found => found?,
            };
            let hole = seek(&self.memfd, SeekFrom::Hole(offset))?;
            let data = bytes.get_mut(offset as usize..hole as usize).ok_or(Errno::BADF)?;
            offset += pread(&self.memfd, data, offset)? as u64;
        }
    }
}

/// A private copy of a segment.
pub(super) struct Snapshot {
    copy: *mut c_void,
    of: Range<usize>,
}

impl Snapshot {
    /// Puts the copy in the segment's place.
    ///
    /// # Safety
    ///
    /// This process has not written to the segment since the snapshot was taken.
    pub(super) unsafe fn restore(self) -> Result<()> {
        let (len, to) = (self.of.len(), pointer(self.of.start));
        // SAFETY: both ranges are this long, and the program finds its variables as it left them.
        unsafe { mremap_fixed(self.copy, len, len, MremapFlags::MAYMOVE, to) }?;
        std::mem::forget(self);
        Ok(())
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        // SAFETY: the mapping is this snapshot's own.
        let _ = unsafe { munmap(self.copy, self.of.len()) };
    }
}

fn pointer(address: usize) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address)
}

/// For each page, whether it may ever have been touched. Asking is far quicker than looking.
fn touched(pages: &Range<usize>) -> impl Iterator<Item = bool> {
    const PRESENT_OR_SWAPPED: u64 = 0b11 << 62;
    let mut entries = vec![[u8::MAX; 8]; pages.len() / page_size()];
    if let Ok(pagemap) = File::open("/proc/self/pagemap") {
        let first = (pages.start / page_size() * size_of::<u64>()) as u64;
        // What could not be read stays marked as touched.
        let _ = pread(pagemap, entries.as_flattened_mut(), first);
    }
    entries.into_iter().map(|entry| u64::from_ne_bytes(entry) & PRESENT_OR_SWAPPED != 0)
}

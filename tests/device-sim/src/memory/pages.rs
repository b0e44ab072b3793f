//! Mappings, and the raw bytes of the simulation.

use std::fs::File;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::mm::{self, MapFlags, MsyncFlags, ProtFlags};

use crate::{Error, Result};

/// What every byte of fresh memory reads as.
///
/// A device's bytes are stored XORed with this, so pages that nobody has touched read as garbage
/// and cost nothing.
pub const GARBAGE: u8 = 0xD3;

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// A mapping, which is undone when this is dropped.
#[derive(Debug)]
pub(crate) struct Pages {
    pub(crate) address: usize,
    len: usize,
}

impl Pages {
    /// Addresses that fault when they are touched, at `wanted` if that is not 0 and is free.
    pub(crate) fn forbidden(wanted: usize, len: usize) -> Result<Self> {
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        let hint = ptr::without_provenance_mut(wanted);
        // SAFETY: without `FIXED`, nothing is replaced.
        Self::new(unsafe { mm::mmap_anonymous(hint, len, ProtFlags::empty(), flags) }, len)
    }

    fn new(mapped: rustix::io::Result<*mut std::ffi::c_void>, len: usize) -> Result<Self> {
        Ok(Self { address: mapped.map_err(Error::exhausted)?.expose_provenance(), len })
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this owns the mapping, and whatever uses its bytes keeps this alive.
        unsafe { mm::munmap(ptr::with_exposed_provenance_mut(self.address), self.len) }
            .expect("a whole mapping can be undone");
    }
}

/// Whether all of a range that starts on a page is mapped in this process.
pub(crate) fn is_mapped(address: usize, len: usize) -> bool {
    // SAFETY: Linux only checks the range of an asynchronous `msync`.
    unsafe { mm::msync(ptr::without_provenance_mut(address), len, MsyncFlags::ASYNC) }.is_ok()
}

/// Bytes that other threads and processes may change at any time. Every access is bounds-checked.
#[derive(Debug)]
pub(crate) struct Bytes {
    address: usize,
    len: usize,
    /// What is stored is the true value XORed with this.
    mask: u8,
    _pages: Option<Pages>,
}

impl Bytes {
    /// A device's bytes, which `file` holds. It is `len` bytes long, and never shrinks.
    pub(crate) fn in_file(file: &File, len: usize) -> Result<Self> {
        // SAFETY: without `FIXED`, nothing is replaced.
        let mapped =
            unsafe { mm::mmap(ptr::null_mut(), len, READ_WRITE, MapFlags::SHARED, file, 0) };
        let pages = Pages::new(mapped, len)?;
        Ok(Self { address: pages.address, len, mask: GARBAGE, _pages: Some(pages) })
    }

    /// Fresh host memory.
    pub(crate) fn on_host(len: usize) -> Result<Self> {
        // SAFETY: without `FIXED`, nothing is replaced.
        let mapped =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), len, READ_WRITE, MapFlags::PRIVATE) };
        let pages = Pages::new(mapped, len)?;
        let bytes = Self { address: pages.address, len, mask: 0, _pages: Some(pages) };
        bytes.fill(0, len, GARBAGE);
        Ok(bytes)
    }

    /// # Safety
    /// The range stays valid for whatever is done with it through the result.
    pub(crate) unsafe fn borrowed(address: usize, len: usize) -> Self {
        Self { address, len, mask: 0, _pages: None }
    }

    pub(crate) fn address(&self) -> usize {
        self.address
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    fn at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset <= self.len && len <= self.len - offset);
        ptr::with_exposed_provenance_mut(self.address + offset)
    }

    pub(crate) fn fill(&self, offset: usize, len: usize, byte: u8) {
        // SAFETY: the range is in bounds.
        unsafe { self.at(offset, len).write_bytes(byte ^ self.mask, len) };
    }

    pub(crate) fn copy_from(&self, offset: usize, source: &Self, source_offset: usize, len: usize) {
        let (to, from) = (self.at(offset, len), source.at(source_offset, len));
        // SAFETY: both ranges are in bounds.
        unsafe { copy(to, from, len, self.mask ^ source.mask) };
    }

    pub(crate) fn read(&self, offset: usize, to: &mut [u8]) {
        // SAFETY: both ranges are in bounds.
        unsafe { copy(to.as_mut_ptr(), self.at(offset, to.len()), to.len(), self.mask) };
    }

    pub(crate) fn write(&self, offset: usize, from: &[u8]) {
        // SAFETY: both ranges are in bounds.
        unsafe { copy(self.at(offset, from.len()), from.as_ptr(), from.len(), self.mask) };
    }

    /// Atomically replaces an aligned word if `change` gives a new value, and gives the old one.
    pub(crate) fn update(&self, offset: usize, change: impl Fn(u64) -> Option<u64>) -> u64 {
        let word = self.at(offset, 8).cast::<u64>();
        assert!(word.is_aligned());
        let mask = u64::from_ne_bytes([self.mask; 8]);
        let change = |stored| change(stored ^ mask).map(|value| value ^ mask);
        // SAFETY: the word is aligned and in bounds.
        let word = unsafe { AtomicU64::from_ptr(word) };
        let (Ok(stored) | Err(stored)) =
            word.try_update(Ordering::SeqCst, Ordering::SeqCst, change);
        stored ^ mask
    }
}

/// # Safety
/// `len` bytes can be read at `from` and written at `to`.
unsafe fn copy(to: *mut u8, from: *const u8, len: usize, mask: u8) {
    type Block = [u64; 8];
    let wide_mask = u64::from_ne_bytes([mask; 8]);
    let blocks = len / size_of::<Block>();
    // SAFETY: every access is within the first `len` bytes, and none needs alignment.
    unsafe {
        if mask == 0 {
            return to.copy_from(from, len);
        }
        for index in 0..blocks {
            let block = from.cast::<Block>().add(index).read_unaligned();
            to.cast::<Block>().add(index).write_unaligned(block.map(|word| word ^ wide_mask));
        }
        for index in blocks * size_of::<Block>()..len {
            to.add(index).write(from.add(index).read() ^ mask);
        }
    }
}

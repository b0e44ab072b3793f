//! Address space: mapping it, faulting it in, and giving it back.

use std::ffi::c_void;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use rustix::io::{Errno, Result};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

const HUGE_PAGE: usize = 2 << 20;
const PRIVATE: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);
/// `MADV_COLLAPSE`, which only some C libraries name.
const COLLAPSE: i32 = 25;

/// A mapping, removed on drop. A large one starts on a huge page, so that it can use them.
#[derive(Debug)]
pub(super) struct Mapping {
    reserved: *mut c_void,
    reserved_len: usize,
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping belongs to the process, and this type only names and removes it.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Reserves `len` addresses, from a multiple of `align`, with nothing behind them yet.
    pub(super) fn reserve(len: usize, align: usize) -> Result<Self> {
        let align = if len >= HUGE_PAGE { align.max(HUGE_PAGE) } else { align };
        let reserved_len = len + align - 1;
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let reserved = unsafe {
            mm::mmap_anonymous(ptr::null_mut(), reserved_len, ProtFlags::empty(), PRIVATE)
        }?;
        let at = reserved.map_addr(|address| address.next_multiple_of(align));
        let start = NonNull::new(at.cast()).ok_or(Errno::NOMEM)?;
        Ok(Self { reserved, reserved_len, start, len })
    }

    /// Puts `file`, or fresh private memory, behind the addresses.
    pub(super) fn back(self, file: Option<BorrowedFd<'_>>, writable: bool) -> Result<Self> {
        let (at, len) = (self.start.as_ptr().cast(), self.len);
        let access = if writable { ProtFlags::READ | ProtFlags::WRITE } else { ProtFlags::READ };
        // SAFETY: this replaces only part of our reservation, which no view can be borrowing, as
        // it was passed by value.
        unsafe {
            match file {
                Some(file) => {
                    mm::mmap(at, len, access, MapFlags::SHARED | MapFlags::FIXED, file, 0)
                }
                None => mm::mmap_anonymous(at, len, access, PRIVATE | MapFlags::FIXED),
            }
        }?;
        Ok(self)
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// Gives the `len` bytes at `offset` their pages now, huge ones where the kernel does. No
    /// byte changes.
    ///
    /// # Safety
    /// The range must start on a page, and be a writable part of the mapping.
    pub(super) unsafe fn fault_in(&self, offset: usize, len: usize, shared: bool) -> Result<()> {
        // SAFETY: the caller vouches for the range.
        let start = unsafe { self.start.add(offset) };
        let (at, huge_len) = (start.as_ptr().cast(), len / HUGE_PAGE * HUGE_PAGE);
        let touch = |len: usize, step: usize| {
            for offset in (0..len).step_by(step) {
                // SAFETY: the byte is in the mapping and writable.
                let byte = unsafe { AtomicU8::from_ptr(start.add(offset).as_ptr()) };
                // A write that changes nothing, whoever else is writing.
                let _ = byte.compare_exchange(0, 0, Relaxed, Relaxed);
            }
        };
        // SAFETY: the range is this mapping's, and none of this advice changes its contents.
        // Huge pages are only faster, so a refusal of them is ignored.
        let populated = unsafe {
            let _ = mm::madvise(at, len, Advice::LinuxHugepage);
            if shared {
                // Most systems deny shared memory huge pages on a fault, but give them on
                // request, to each stretch that has a page in it.
                touch(huge_len, HUGE_PAGE);
                libc::madvise(at, huge_len, COLLAPSE);
            }
            mm::madvise(at, len, Advice::LinuxPopulateWrite)
        };
        if populated == Err(Errno::INVAL) {
            // Kernels before 5.14 lack that advice.
            touch(len, rustix::param::page_size());
            return Ok(());
        }
        populated
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the reservation is ours, and views of it cannot outlive its owner.
        let _ = unsafe { mm::munmap(self.reserved, self.reserved_len) };
    }
}

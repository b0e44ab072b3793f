//! Address space: mapping it, faulting it in, and giving it back.

use std::ffi::c_void;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};

use rustix::io::{Errno, Result};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

const HUGE_PAGE: usize = 2 << 20;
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

impl Mapping {
    /// Maps `len` bytes of `file`, or of fresh private memory.
    pub(super) fn new(file: Option<BorrowedFd<'_>>, len: usize, writable: bool) -> Result<Self> {
        let align = if len >= HUGE_PAGE { HUGE_PAGE } else { 1 };
        let reserved_len = len + align - 1;
        let private = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let reserved = unsafe {
            mm::mmap_anonymous(ptr::null_mut(), reserved_len, ProtFlags::empty(), private)
        }?;
        let at = reserved.map_addr(|address| address.next_multiple_of(align));
        let start = NonNull::new(at.cast()).ok_or(Errno::NOMEM)?;
        let mapping = Self { reserved, reserved_len, start, len };

        let access = if writable { ProtFlags::READ | ProtFlags::WRITE } else { ProtFlags::READ };
        // SAFETY: this replaces only part of the reservation above, which nothing uses yet.
        unsafe {
            match file {
                Some(file) => {
                    mm::mmap(at, len, access, MapFlags::SHARED | MapFlags::FIXED, file, 0)
                }
                None => mm::mmap_anonymous(at, len, access, private | MapFlags::FIXED),
            }
        }?;
        Ok(mapping)
    }

    pub(super) fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// Backs the whole mapping now, with huge pages where the kernel gives them.
    ///
    /// # Safety
    /// The mapping must be writable, all zeros, and not yet in use.
    pub(super) unsafe fn fault_in(&self, shared: bool) -> Result<()> {
        let (at, huge_len) = (self.start.as_ptr().cast(), self.len / HUGE_PAGE * HUGE_PAGE);
        let touch = |len: usize, step: usize| {
            for offset in (0..len).step_by(step) {
                // SAFETY: the byte is in the mapping, writable, unused and already zero.
                unsafe { self.start.add(offset).write_volatile(0) }
            }
        };
        // SAFETY: the range is this mapping's, and none of this advice changes its contents.
        // Huge pages are only faster, so a refusal of them is ignored.
        let populated = unsafe {
            let _ = mm::madvise(at, self.len, Advice::LinuxHugepage);
            if shared {
                // Most systems deny shared memory huge pages on a fault, but give them on
                // request, to each stretch that has a page in it.
                touch(huge_len, HUGE_PAGE);
                libc::madvise(at, huge_len, COLLAPSE);
            }
            mm::madvise(at, self.len, Advice::LinuxPopulateWrite)
        };
        if populated == Err(Errno::INVAL) {
            // Kernels before 5.14 lack that advice.
            touch(self.len, rustix::param::page_size());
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

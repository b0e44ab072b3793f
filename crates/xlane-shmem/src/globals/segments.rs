//! Where the executable keeps its global and static variables.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::slice;

use libc::{PF_W, PT_GNU_RELRO, PT_LOAD, dl_phdr_info};
use rustix::param::page_size;

#[derive(Default)]
pub(super) struct Segments {
    pub(super) variables: Vec<Segment>,
    /// What stays read-only once the program is loaded.
    pub(super) constants: Vec<Range<usize>>,
}

/// Whole pages of writable data.
#[derive(Clone)]
pub(super) struct Segment {
    pub(super) pages: Range<usize>,
    /// From here on nothing came from the file, so a page that was never touched is zero.
    pub(super) zeroed_from: usize,
}

impl Segments {
    pub(super) fn of_executable() -> Self {
        unsafe extern "C" fn first(object: *mut dl_phdr_info, _: usize, to: *mut c_void) -> c_int {
            // SAFETY: the loader lends a valid description, and `to` is the `Segments` below.
            unsafe { *to.cast::<Segments>() = Segments::read(&*object) };
            1
        }

        let mut segments = Self::default();
        // SAFETY: `first` gets the pointer that it expects. The executable is always listed first.
        unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut segments).cast()) };
        segments
    }

    /// # Safety
    ///
    /// `object` comes from the loader.
    unsafe fn read(object: &dl_phdr_info) -> Self {
        // SAFETY: the loader keeps this many headers mapped there.
        let headers = unsafe { slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
        let span = |header: &libc::Elf64_Phdr| {
            let start = object.dlpi_addr.wrapping_add(header.p_vaddr) as usize;
            start..start + header.p_memsz as usize
        };
        let page = page_size();
        let relro = headers.iter().find(|header| header.p_type == PT_GNU_RELRO).map(span);

        let mut segments = Self::default();
        segments.constants.extend(relro.clone());
        for header in headers.iter().filter(|header| header.p_type == PT_LOAD) {
            let Range { start, end } = span(header);
            if header.p_flags & PF_W == 0 {
                segments.constants.push(start..end);
                continue;
            }
            // The loader has made the head of this segment read-only, and so it must stay.
            let relro = relro.as_ref().filter(|relro| (start..end).contains(&relro.start));
            let writable = relro.map_or(start, |relro| relro.end);
            if writable < end {
                segments.variables.push(Segment {
                    pages: writable / page * page..end.next_multiple_of(page),
                    zeroed_from: (start + header.p_filesz as usize).next_multiple_of(page),
                });
            }
        }
        segments
    }
}

//! Who owns a run of host memory, and how it is shared.

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

use rustix::fs::{self, MemfdFlags, SealFlags};
use xlane_core::{DeviceId, Error, ErrorKind, Memory, Result};

use super::mapping::Mapping;
use super::{Reservation, View, ViewMut, available_memory};

/// A run of host memory, together with whatever keeps it alive.
pub struct HostMemory {
    start: NonNull<u8>,
    len: usize,
    writable: bool,
    owner: Owner,
}

enum Owner {
    Mapped { mapping: Mapping, file: Option<OwnedFd> },
    Buffer(Parked),
    Pinned { backend: &'static str, _pin: Box<dyn Any + Send + Sync> },
    Caller,
}

/// A boxed buffer, held by pointer because moving a `Box` would invalidate pointers into it.
struct Parked(NonNull<dyn Any + Send>);

// SAFETY: the bytes are reached only through views and atomics, which any thread may use. A parked
// buffer is `Send`, and is not touched through a shared reference.
unsafe impl Send for HostMemory {}
// SAFETY: as for `Send`.
unsafe impl Sync for HostMemory {}

impl HostMemory {
    /// Zeroed memory of this process alone, faulted in, on huge pages where possible.
    pub fn private(len: u64) -> Result<Self> {
        Self::allocate(len, false, true)
    }

    /// Zeroed memory that can be [exported](crate::Device::export), faulted in, on huge pages
    /// where possible. It has no name, so it vanishes with the last process that maps it.
    pub fn shared(len: u64) -> Result<Self> {
        Self::allocate(len, true, true)
    }

    /// Like [`shared`](Self::shared), but a page takes memory only once it is used.
    #[doc(hidden)]
    pub fn shared_sparse(len: u64) -> Result<Self> {
        Self::allocate(len, true, false)
    }

    /// Maps, for reading only, memory that another process exported.
    #[doc(hidden)]
    pub fn import(file: BorrowedFd<'_>) -> Result<Self> {
        Self::map_foreign(file, false, None)
    }

    /// Maps, for reading and writing, memory that another process exported.
    #[doc(hidden)]
    pub fn import_writable(file: BorrowedFd<'_>) -> Result<Self> {
        Self::map_foreign(file, true, None)
    }

    /// Takes over `buffer`, without copying its bytes if they are on the heap.
    pub fn from_buffer<B: AsMut<[u8]> + Send + 'static>(buffer: B) -> Self {
        let mut parked = NonNull::from(Box::leak(Box::new(buffer)));
        // SAFETY: the box is ours alone. This borrow of it is the only one until it is unparked.
        let bytes = unsafe { parked.as_mut() }.as_mut();
        let (len, owner) = (bytes.len(), Owner::Buffer(Parked(parked)));
        Self { start: NonNull::from(bytes).cast(), len, writable: true, owner }
    }

    /// Gives back the buffer passed to [`from_buffer`](Self::from_buffer), if that was a `B`.
    pub fn into_buffer<B: 'static>(self) -> Option<B> {
        let Owner::Buffer(parked) = self.owner else { return None };
        let parked = std::mem::ManuallyDrop::new(parked);
        // SAFETY: the pointer came from a box, which `Parked` will now not free. No view is left,
        // since `self` was passed by value.
        unsafe { Box::from_raw(parked.0.as_ptr()) }.downcast().ok().map(|buffer| *buffer)
    }

    /// Borrows memory that the caller owns.
    ///
    /// # Safety
    /// Until the result is dropped, the `len` bytes at `start` must stay initialised and readable,
    /// and writable unless nothing writes through it. No Rust reference may cover a byte while it is
    /// written through the result, and no mutable one while it is read.
    pub unsafe fn from_raw_parts(start: NonNull<u8>, len: usize) -> Self {
        Self { start, len, writable: true, owner: Owner::Caller }
    }

    /// Memory that `backend` has pinned, and unpins when `pin` is dropped.
    ///
    /// # Safety
    /// As for [`from_raw_parts`](Self::from_raw_parts), for as long as `pin` lives. The bytes need
    /// be writable only if `writable` says so.
    pub(crate) unsafe fn pinned(
        start: NonNull<u8>,
        len: usize,
        writable: bool,
        backend: &'static str,
        pin: impl Any + Send + Sync,
    ) -> Self {
        Self { start, len, writable, owner: Owner::Pinned { backend, _pin: Box::new(pin) } }
    }

    /// Whether the back end called `name` allocated or pinned this memory.
    #[doc(hidden)]
    pub fn is_pinned_by(&self, name: &str) -> bool {
        matches!(self.owner, Owner::Pinned { backend, .. } if backend == name)
    }

    /// `memory` as what it is, if it is on the host: pinned memory is.
    pub fn of(memory: &dyn Memory) -> Result<&Self> {
        (memory as &dyn Any).downcast_ref().ok_or_else(|| {
            let message = format!("the host cannot reach memory on {}", memory.device());
            Error::new(ErrorKind::InvalidArgument, message)
        })
    }

    /// The descriptor by which another process can import this memory, if it was made shared.
    #[doc(hidden)]
    pub fn export(&self) -> Option<BorrowedFd<'_>> {
        match &self.owner {
            Owner::Mapped { file, .. } => file.as_ref().map(AsFd::as_fd),
            _ => None,
        }
    }

    /// All the bytes, for reading.
    #[inline]
    pub fn view(&self) -> View<'_> {
        // SAFETY: the owner keeps the bytes mapped and initialised while `self` lives.
        unsafe { View::new(self.start, self.len) }
    }

    /// All the bytes, for writing, unless they were imported for reading only.
    #[inline]
    pub fn view_mut(&self) -> Option<ViewMut<'_>> {
        // SAFETY: the bytes are writable, and this type makes no reference to them but atomics.
        self.writable.then(|| unsafe { ViewMut::new(self.view()) })
    }

    /// Like [`view_mut`](Self::view_mut), for the destination of a command.
    pub(crate) fn destination(&self) -> Result<ViewMut<'_>> {
        let read_only = || Error::new(ErrorKind::InvalidArgument, "the destination is read-only");
        self.view_mut().ok_or_else(read_only)
    }

    /// The word at byte `offset`, if it is aligned, in bounds and writable.
    #[inline]
    #[doc(hidden)]
    pub fn atomic(&self, offset: u64) -> Option<&AtomicU64> {
        self.word(offset).filter(|_| self.writable)
    }

    /// A relaxed load of the word at byte `offset`, if it is aligned and in bounds. Unlike other
    /// atomic operations, this one is allowed on memory that is mapped for reading only.
    #[inline]
    #[doc(hidden)]
    pub fn load(&self, offset: u64) -> Option<u64> {
        self.word(offset).map(|word| word.load(std::sync::atomic::Ordering::Relaxed))
    }

    #[inline]
    fn word(&self, offset: u64) -> Option<&AtomicU64> {
        xlane_core::span(offset, 8, self.len as u64).ok()?;
        let word = self.start.as_ptr().wrapping_add(offset as usize).cast::<AtomicU64>();
        // SAFETY: the word is in bounds and aligned, lives as long as `self`, and any bits are valid.
        word.is_aligned().then(|| unsafe { &*word })
    }

    /// Gives `range` of [sparse](Self::shared_sparse) memory its pages now, as far as it has none.
    /// Without this, running out of memory kills a process instead of being an error.
    #[doc(hidden)]
    pub fn fault_in(&self, range: Range<u64>) -> Result<()> {
        let Range { start, end } =
            xlane_core::span(range.start, range.end.wrapping_sub(range.start), self.size())?;
        let (Owner::Mapped { mapping, file }, true) = (&self.owner, self.writable) else {
            return Ok(());
        };
        let start = start - start % rustix::param::page_size() as u64;
        check_available(end - start)?;
        // SAFETY: the range starts on a page, and is in this writable mapping.
        unsafe { mapping.fault_in(start as usize, (end - start) as usize, file.is_some()) }
            .map_err(|cause| cannot_allocate(end - start, cause))
    }

    fn allocate(len: u64, shared: bool, fault_in: bool) -> Result<Self> {
        let memory = Self::allocate_in(Reservation::new(len, 1)?, shared)?;
        if fault_in {
            memory.fault_in(0..len)?;
        }
        Ok(memory)
    }

    pub(super) fn allocate_in(Reservation(place): Reservation, shared: bool) -> Result<Self> {
        let len = place.len() as u64;
        let failed = |cause| cannot_allocate(len, cause);
        let file = shared.then(|| sealed_file(len)).transpose().map_err(failed)?;
        let mapping = place.back(file.as_ref().map(AsFd::as_fd), true).map_err(failed)?;
        Ok(Self::mapped(mapping, true, file))
    }

    /// Maps all of `file`, in `place` or else anywhere.
    pub(super) fn map_foreign(
        file: BorrowedFd<'_>,
        writable: bool,
        place: Option<Reservation>,
    ) -> Result<Self> {
        let failed = |cause| Error::io("cannot map a peer's memory", cause);
        // A file that shrank would turn our next access into a fatal signal.
        if !fs::fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK)) {
            let message = "a peer's memory is not sealed against shrinking";
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let len = fs::fstat(file).map_err(failed)?.st_size as u64;
        let Reservation(place) = place.map_or_else(|| Reservation::new(len, 1), Ok)?;
        if place.len() as u64 != len {
            let message = format!("a peer's memory has {len} bytes, not {}", place.len());
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        Ok(Self::mapped(place.back(Some(file), writable).map_err(failed)?, writable, None))
    }

    fn mapped(mapping: Mapping, writable: bool, file: Option<OwnedFd>) -> Self {
        let (start, len) = (mapping.start(), mapping.len());
        Self { start, len, writable, owner: Owner::Mapped { mapping, file } }
    }
}

fn cannot_allocate(len: u64, cause: rustix::io::Errno) -> Error {
    Error::io(format_args!("cannot allocate {len} bytes"), cause)
}

fn sealed_file(len: u64) -> rustix::io::Result<OwnedFd> {
    let file = fs::memfd_create("xlane", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fs::ftruncate(&file, len)?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

pub(crate) fn check_available(len: u64) -> Result<()> {
    // Asking costs more than a small allocation does.
    match (len >= 16 << 20).then(available_memory).flatten() {
        Some(free) if len > free => {
            let message = format_args!("cannot allocate {len} bytes: only {free} are available");
            Err(Error::new(ErrorKind::OutOfMemory, message))
        }
        _ => Ok(()),
    }
}

impl Drop for Parked {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a box, and no view outlives the memory being dropped.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

impl Memory for HostMemory {
    fn device(&self) -> DeviceId {
        DeviceId::HOST
    }

    #[inline]
    fn size(&self) -> u64 {
        self.len as u64
    }

    fn address(&self) -> u64 {
        self.start.expose_provenance().get() as u64
    }
}

impl fmt::Debug for HostMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HostMemory({} bytes at {:p})", self.len, self.start)
    }
}
